// SPDX-License-Identifier: GPL-2.0
//! Kernel entries that end in another program, in death, or after their stack was delivered.

use std::convert::identity;
use std::path::Path;

use ustack_ktap::{ensure, ensure_eq, skip, Kernel, Outcome, Test};
use ustack_selftest::chain::{check_all, Chain};
use ustack_selftest::programs::MARK_SYSCALL;
use ustack_selftest::stack::End;
use ustack_selftest::stats::Stats;
use ustack_selftest::tracefs::{has_field, Event, Probe};

use super::{builds, check, fails, with_both_tracers};
use crate::expect::{Script, Tracer};

const PAUSE: u32 = 34;
const VFORK: u32 = 58;
const EXECVE: u32 = 59;
const EXIT_GROUP: u32 = 231;
const IO_URING_ENTER: u32 = 426;
// Where perf finds no stack, it leaves the cookie as the only frame.
const FIRST_LOST: &str = "stack 1 of...got [0x?],";
const SECOND_LOST: &str = "stack 2 of...got [0x?],";

pub fn tests() -> Vec<Test> {
    let rows = [
        with_both_tracers("exec", exec, fails("stack 1 of...got [ld-linux")),
        with_both_tracers("exec_from_thread", exec_from_thread, fails(FIRST_LOST)),
        with_both_tracers("exec_fails", exec_fails, identity),
        with_both_tracers("exec_completes", exec_completes, Test::rust_only),
        with_both_tracers("exit", exit, fails(FIRST_LOST)),
        with_both_tracers("signal_delivery", signal_delivery, fails(SECOND_LOST)),
        with_both_tracers("io_uring", io_uring, fails(SECOND_LOST)),
        with_both_tracers("kvm", kvm, fails(SECOND_LOST)),
        with_both_tracers(
            "ptrace_stops",
            ptrace_stops,
            fails("stack 4 of...got [0x?],"),
        ),
        with_both_tracers("crash", crash, fails(SECOND_LOST)),
        with_both_tracers("kill", kill, identity),
        with_both_tracers(
            "wild_frame_pointer_into_userfaultfd",
            wild_frame_pointer,
            fails("the walk waited"),
        ),
        with_both_tracers("vfork", vfork, Test::rust_only),
    ];
    rows.into_iter().flatten().collect()
}

/// A late event of a task that ends, and the probe that it needs. In Linux 6.12 the tracepoint has
/// no `group_dead` and comes after the task's memory has gone, where no unwinder has a stack.
fn process_exit() -> Outcome<(Event, Option<Probe>)> {
    const TRACEPOINT: &str = "sched:sched_process_exit";
    if has_field(TRACEPOINT, "group_dead")? {
        return Ok((Event::new(TRACEPOINT, ""), None));
    }
    let probe = Probe::kernel("taskstats_exit")?;
    Ok((probe.event(), Some(probe)))
}

fn exec_events() -> [Event; 2] {
    [
        Event::entering(EXECVE),
        Event::new("sched:sched_prepare_exec", ""),
    ]
}

fn exec(tracer: Tracer) -> Outcome {
    check(
        tracer,
        &exec_events(),
        "life execs",
        &vec![Chain::from_main("enter execs"); 2],
    )
}

/// The thread takes over its leader's id on the way.
fn exec_from_thread(tracer: Tracer) -> Outcome {
    let chains = vec![Chain::from_thread("enter execs thread_main"); 2];
    check(tracer, &exec_events(), "life thread_execs", &chains)
}

fn exec_fails(tracer: Tracer) -> Outcome {
    let events = [
        Event::entering(EXECVE),
        Event::leaving(EXECVE).and("ret < 0"),
    ];
    check(
        tracer,
        &events,
        "life failed_exec",
        &vec![Chain::from_main("enter failed_exec"); 2],
    )
}

/// Once the old address space is gone, the same system call has the new program's stack.
fn exec_completes(tracer: Tracer) -> Outcome {
    let events = [
        Event::entering(EXECVE).and("comm ~ \"life*\""),
        Event::new("sched:sched_process_exec", "filename == \"/bin/true\""),
    ];
    let chains = [Chain::from_main("enter execs"), Chain::whole("ld.so")];
    Script::default()
        .each(&["life-fp", "life"], "execs", &chains)
        .check(tracer, &events)
}

fn exit(tracer: Tracer) -> Outcome {
    let (exit, _probe) = process_exit()?;
    let events = [Event::entering(EXIT_GROUP), exit];
    check(
        tracer,
        &events,
        "life exits",
        &vec![Chain::from_main("enter exits"); 2],
    )
}

/// The last event comes after the delivery. All must have the stack, and from one walk.
fn check_one_walk(tracer: Tracer, events: &[Event], command: &str, frames: &str) -> Outcome {
    let chains = vec![Chain::from_main(frames); events.len()];
    if Kernel::running() == Kernel::C {
        return check(tracer, events, command, &chains);
    }
    let before = Stats::read()?;
    check(tracer, events, command, &chains)?;
    ensure_eq!(
        before.growth()?.get("unwinds")?,
        builds(command).len() as u64,
        "walks"
    );
    Ok(())
}

fn signal_delivery(tracer: Tracer) -> Outcome {
    let events = [
        Event::new("syscalls:sys_enter_kill", ""),
        Event::new("signal:signal_deliver", "sig == 10"),
    ];
    check_one_walk(tracer, &events, "life signalled", "enter signalled")
}

fn io_uring(tracer: Tracer) -> Outcome {
    let events = [
        Event::entering(IO_URING_ENTER),
        Event::leaving(IO_URING_ENTER),
    ];
    check_one_walk(tracer, &events, "task_work uring", "submit_and_wait uring")
}

fn kvm(tracer: Tracer) -> Outcome {
    if !Path::new("/dev/kvm").exists() {
        skip!("no /dev/kvm");
    }
    const KVM_RUN: u32 = 0xae80;
    let events = [
        Event::new("syscalls:sys_enter_ioctl", &format!("cmd == {KVM_RUN}")),
        Event::new("kvm:kvm_userspace_exit", ""),
    ];
    check_one_walk(tracer, &events, "task_work kvm", "run_guest kvm")
}

fn ptrace_stops(tracer: Tracer) -> Outcome {
    const TRACED: u32 = 8;
    let events = [
        Event::new("sched:sched_switch", &format!("prev_state == {TRACED}")),
        Event::entering(MARK_SYSCALL),
    ];
    let mut chains = vec![Chain::from_main("enter in_child is_traced"); 4];
    chains[0] = Chain::from_main("enter is_traced");
    check(tracer, &events, "life is_traced", &chains)
}

/// Here and below the parent ends with an exec, so that its exit does not pass the filter.
fn crash(tracer: Tracer) -> Outcome {
    let (exit, _probe) = process_exit()?;
    let events = [
        Event::new("exceptions:page_fault_user", "address == 0x1000"),
        Event::new("signal:signal_deliver", "sig == 11"),
        exit,
    ];
    check(
        tracer,
        &events,
        "life crashes execs",
        &vec![Chain::from_main("stores crashes"); 3],
    )
}

fn kill(tracer: Tracer) -> Outcome {
    let (exit, _probe) = process_exit()?;
    let events = [Event::entering(PAUSE), exit];
    check(
        tracer,
        &events,
        "life is_killed execs",
        &vec![Chain::from_main("enter is_killed"); 2],
    )
}

/// By the time of the parent's walk, the child has overwritten the return address on the stack.
fn vfork(tracer: Tracer) -> Outcome {
    let chains = ["vfork vforks", "enter in_child vforks"].map(Chain::from_main);
    let either = Event::new(
        "raw_syscalls:sys_enter",
        &format!("id == {VFORK} || id == {MARK_SYSCALL}"),
    );
    check(tracer, &[either], "life vforks", &chains)
}

fn wild_frame_pointer(tracer: Tracer) -> Outcome {
    let builds = builds("absent");
    let script: String = builds
        .iter()
        .map(|build| format!("{build} unserved_frame_pointer >>said\n"))
        .collect();
    let stacks = tracer.stacks(&[Event::mark()], &script);
    ensure!(
        std::fs::read("said")?.is_empty(),
        "the walk waited on the region"
    );
    let stops = Chain::ending("leaf with_frame_pointer", &[End::Unreadable]);
    check_all(&stacks?, &vec![stops; builds.len()])
}
