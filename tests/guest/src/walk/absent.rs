// SPDX-License-Identifier: GPL-2.0
//! Stacks and tables that are not in memory: fetched where the kernel can do that by itself, and
//! never waited for where a process would have to.

use std::path::Path;

use ustack_ktap::{ensure, ensure_eq, fail, Outcome, Test};
use ustack_selftest::chain::{check_all, Chain};
use ustack_selftest::fuse::Mount;
use ustack_selftest::perf::{tracepoint_attribute, Record, Ring, RingRecord};
use ustack_selftest::programs::{self, MARK_SYSCALL};
use ustack_selftest::stack::End;
use ustack_selftest::swap::Swap;
use ustack_selftest::tracefs::Event;
use ustack_selftest::userfault::Unserved;

use crate::expect::{script, test};

const PLUGIN: &str = "plugin-small.so";

pub fn tests() -> Vec<Test> {
    vec![
        test!("walk", swapped_out_stack_and_tables).rust_only(),
        test!("walk", tables_not_in_page_cache).rust_only(),
        test!("walk", tables_behind_userfaultfd).rust_only(),
        test!("walk", stack_behind_userfaultfd).rust_only(),
        test!("walk", stalled_fuse_server).rust_only(),
    ]
}

fn evicted() -> Chain {
    Chain::from_main("leaf evicting plugin_call evicted_tables")
}

fn swapped_out_stack_and_tables() -> Outcome {
    let _swap = Swap::on("/dev/ram0")?;
    let on_tmpfs = programs::copy_here(PLUGIN)?;
    script(
        "absent swapped_stack",
        [Chain::from_main("leaf swap_out padded swapped_stack")],
    )
    .line(
        format!("absent evicted_tables={}", on_tmpfs.display()),
        [evicted()],
    )
    .check_marks()
}

fn tables_not_in_page_cache() -> Outcome {
    script(
        format!("absent evicted_tables=$USTACK_PROGRAMS/{PLUGIN}"),
        [evicted()],
    )
    .check_marks()
}

/// The tables come from the file, so it does not matter that their mapping would block.
fn tables_behind_userfaultfd() -> Outcome {
    let scenario = format!("unserved_tables={}", programs::copy_here(PLUGIN)?.display());
    let recording = Record::new(&[Event::mark()]).run(&["absent", &scenario])?;
    ensure_eq!(recording.output, "");
    check_all(
        &recording.stacks()?,
        &[Chain::from_main("leaf plugin_call unserved_tables")],
    )
}

/// Nobody watches the region, so a walk that waits is a time-out.
fn stack_behind_userfaultfd() -> Outcome {
    const BYTES: usize = 1 << 20;
    let region = Unserved::new(BYTES)?;
    let mut ring = Ring::open(tracepoint_attribute("raw_syscalls:sys_enter")?, 0, -1)?;
    ring.filter(&Event::mark().filter)?;
    // SAFETY: the stack pointer is put back, and nothing uses it in between: the call does not
    // exist, and this process has no handler for an asynchronous signal.
    unsafe {
        std::arch::asm!(
            "xchg rsp, {stack}",
            "syscall",
            "xchg rsp, {stack}",
            stack = inout(reg) region.start() + BYTES / 2 => _,
            inout("rax") u64::from(MARK_SYSCALL) => _,
            out("rcx") _,
            out("r11") _,
        );
    }
    ensure!(!region.has_new_waiter()?, "the walk faulted on the region");
    match ring.drain()?.as_slice() {
        [RingRecord::Sample { cookie: asked, .. }, RingRecord::Deferred { cookie, frames, .. }] => {
            ensure_eq!(*asked, Some(*cookie));
            ensure_eq!(frames.len(), 1, "frames in {frames:x?}");
            Ok(())
        }
        records => fail!("expected a sample and its stack, got {records:x?}"),
    }
}

/// The second stack shows that the failure was not cached.
fn stalled_fuse_server() -> Outcome {
    let contents = std::fs::read(programs::path(PLUGIN)?)?;
    let mount = Mount::serve(Path::new("fuse"), PLUGIN, contents)?;
    let unreadable = |frames| Chain::ending(frames, &[End::Unreadable]);
    script(
        format!("absent stalled_stack=fuse/{PLUGIN}"),
        [unreadable("mark_on_stack")],
    )
    .line(
        format!("absent stalled_tables=fuse/{PLUGIN}"),
        [
            unreadable("leaf stalling plugin_call"),
            Chain::from_main("leaf stalling plugin_call stalled_tables"),
        ],
    )
    .check_marks()?;
    ensure_eq!(mount.stalled_reads(), 0);
    Ok(())
}
