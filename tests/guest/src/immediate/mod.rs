// SPDX-License-Identifier: GPL-2.0
//! Suite `immediate`: stacks that are taken at once are the same as deferred ones.

mod clients;
mod contexts;

use ustack_ktap::{Outcome, Test};
use ustack_selftest::{mode, programs};

/// The tests of other suites that run in this mode too, by the start of their names, and how often
/// their marks are rehearsed. Most need none, so they also show that a first walk is whole.
const SAME_FRAMES: &[(&str, u32)] = &[
    ("walk.callback_and_thread", 0),
    ("walk.signal_handlers", 0),
    ("walk.edges_of_functions", 0),
    ("walk.vdso", 0),
    ("walk.large_and_realigned_frames", 0),
    ("walk.deep_stacks", 6),
    ("walk.makecontext", 0),
    ("walk.system_call_of_32_bit_libc", 0),
    ("walk.each_instruction.", 0),
    ("walk.linkers_and_layouts", 0),
    ("walk.static_programs", 10),
    ("walk.no_header_or_search_table", 0),
    ("walk.library_at_a_reused_address", 2),
    ("walk.cache_holds_many_", 0),
    ("walk.deleted_and_replaced_files", 0),
    ("walk.overlayfs_and_mount_namespace", 0),
    ("walk.frame_pointers", 6),
    ("walk.jit_", 0),
    ("walk.go", 0),
    ("walk.cgo", 0),
    ("walk.untabled.", 0),
    ("walk.tables_not_in_page_cache", 20),
    ("walk.corrupted_tables", 0),
    ("storage.program_on_fuse", 0),
    ("storage.corrupted_table", 0),
    ("storage.endless_table", 0),
    ("life.exec_from_thread.perf", 0),
    ("life.exit.perf", 0),
    ("life.crash.perf", 0),
    ("life.vfork.perf", 0),
    ("life.wild_frame_pointer_into_userfaultfd.perf", 0),
    ("life.uprobe_at_entry.perf", 0),
    ("life.uprobe_being_stepped.perf", 0),
    ("life.uretprobes_in_the_middle.perf", 0),
    ("life.uretprobe_hit.perf", 0),
    ("life.uretprobe_in_a_new_child.perf", 0),
    ("life.steps_through_probes.perf", 0),
    ("life.sample_max_stack", 0),
    ("real.", 0),
];

/// Puts the tables of the test programs into memory.
fn read_tables() -> Outcome {
    let files = "$USTACK_PROGRAMS/* /usr/lib*/libc.so.6 /usr/lib/*/libc.so.6 /usr/lib*/ld-linux*";
    programs::shell(&format!("cat {files} >/dev/null")).map(drop)
}

pub fn tests<const N: usize>(suites: [Vec<Test>; N]) -> Vec<Test> {
    let again = suites.into_iter().flatten().filter_map(|test| {
        let known = SAME_FRAMES
            .iter()
            .find(|(name, _)| test.name().starts_with(name));
        known.map(|(_, rehearsals)| (test, *rehearsals))
    });
    let own = [contexts::tests(), clients::tests()].into_iter().flatten();
    let at_once = |(test, rehearsals): (Test, u32)| {
        let is_cold = test.name().starts_with("real.");
        test.rust_only().variant("immediate", move || {
            mode::take_at_once(rehearsals);
            if is_cold {
                Ok(())
            } else {
                read_tables()
            }
        })
    };
    own.map(|test| (test, 0))
        .chain(again)
        .map(at_once)
        .collect()
}
