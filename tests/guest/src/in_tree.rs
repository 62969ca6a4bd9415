// SPDX-License-Identifier: GPL-2.0
//! The tests that `ustack.ko` on a distribution's kernel cannot pass, and what each of them needs.

use std::path::Path;

use ustack_ktap::Kernel;

/// A name that starts or ends with a dot stands for all that end or start like that.
const NEEDS: &[(&str, &[&str])] = &[
    ("needs the tracer API", &["api."]),
    (
        "needs the entry's cache",
        &["immediate.one_walk_for_an_entry"],
    ),
    (
        "needs userstacktrace_delay",
        &[
            "ftrace.",
            ".ftrace",
            "storage.dax_build_id",
            "storage.dax_dying_task",
            "storage.slow_device",
            "walk.killed_between_two_waits",
            "walk.killed_while_waiting_for_swap",
            "walk.others_go_on_while_one_waits_for_swap",
        ],
    ),
    (
        "needs fault injection",
        &[
            "walk.no_memory_for_cache_or_index",
            "walk.no_memory_for_tables",
            "walk.no_memory_to_grow",
        ],
    ),
    (
        "needs the task-life fixes",
        &[
            "life.exec.perf",
            "life.exec_from_thread.perf",
            "life.exec_completes.perf",
            "life.exit.perf",
            "life.kill.perf",
            "life.crash.perf",
            "life.uprobe_at_entry.perf",
            "life.uprobe_on_call.perf",
            "life.uprobe_on_nop.perf",
            "life.uprobe_load",
        ],
    ),
    (
        "needs the perf fixes",
        &[
            "life.signal_delivery.perf",
            "life.io_uring.perf",
            "life.kvm.perf",
            "life.ptrace_stops.perf",
            "life.signal_load",
            "life.sample_max_stack",
            "life.sample_max_stack_after_delivery",
            "life.migration_out_of_the_only_ring",
            "life.migration_through_many_rings",
            "life.migration_after_lost_records",
            "life.migration_spares_other_cpus",
        ],
    ),
];

/// Why the named test is skipped on the running kernel.
pub fn reason_to_skip(test: &str) -> Option<&'static str> {
    let matches = |name: &&str| match (name.strip_prefix('.'), name.strip_suffix('.')) {
        (Some(_), _) => test.ends_with(name),
        (_, Some(_)) => test.starts_with(name),
        _ => test == *name,
    };
    if test.starts_with("immediate.bpftrace") && !Path::new("/sys/kernel/btf/vmlinux").exists() {
        return Some("needs BTF");
    }
    let need = NEEDS.iter().find(|(_, names)| names.iter().any(matches));
    need.filter(|_| Kernel::is_module()).map(|need| need.0)
}
