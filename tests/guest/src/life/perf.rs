// SPDX-License-Identifier: GPL-2.0
//! Limits, CPUs and tasks that concern perf alone.

use std::io::{Read, Write};

use rustix::process::Pid;
use rustix::thread::{sched_setaffinity, CpuSet};
use ustack_ktap::{ensure, ensure_eq, fail, skip, Context, Outcome, Test};
use ustack_selftest::api::script::eventually;
use ustack_selftest::chain::{describe, Chain};
use ustack_selftest::perf::{tracepoint_attribute, Record, Ring, RingRecord};
use ustack_selftest::stats::Stats;
use ustack_selftest::sysctl;
use ustack_selftest::tracefs::Event;

use super::builds;
use crate::expect::{recursion, script, test, Script, Tracer};

const SCHED_SETAFFINITY: u32 = 203;
const NO_STACK: &str = "and its stack, got [Sample {...frames: [] }]";

pub fn tests() -> Vec<Test> {
    vec![
        test!("life", sample_max_stack).fails_on_c("(54 frames)]"),
        test!("life", sample_max_stack_after_delivery).rust_only(),
        test!("life", records_across_pages),
        test!("life", migration_under_stock_perf),
        test!("life", migration_out_of_the_only_ring).fails_on_c(NO_STACK),
        test!("life", migration_through_many_rings).fails_on_c(NO_STACK),
        test!("life", migration_spares_other_cpus).rust_only(),
        test!("life", migration_after_lost_records).rust_only(),
        test!("life", event_closed_during_a_sleep).rust_only(),
        test!("life", io_uring_worker),
    ]
}

fn sample_max_stack() -> Outcome {
    let mark = Event::mark();
    let limited = Event::new(&format!("{}/max-stack=16/", mark.name), &mark.filter);
    // The reason is the walk's, which the limit does not shorten.
    let top = Chain::whole(recursion(50)[..16].join(" "));
    let add = |script: Script, build| script.line(format!("{build} recurse=50"), [top.clone()]);
    builds("calls")
        .into_iter()
        .fold(Script::default(), add)
        .check(Tracer::Perf, &[limited])
}

/// The second sample comes after the delivery, so its frames are inline.
fn sample_max_stack_after_delivery() -> Outcome {
    let events = ["syscalls:sys_enter_kill", "signal:signal_deliver"]
        .map(|name| Event::new(&format!("{name}/max-stack=2/"), "sig == 10"));
    super::check(
        Tracer::Perf,
        &events,
        "life signalled",
        &vec![Chain::whole("enter signalled"); 2],
    )
}

/// Each record fills most of a page, so some straddle two, which one copy must allow for.
fn records_across_pages() -> Outcome {
    let _deep = sysctl::allow_deep_stacks()?;
    let whole = Chain::from_main(&format!("{} recurse", recursion(400).join(" ")));
    let line = format!("calls-fp{}", " recurse=400".repeat(4));
    script(line, vec![whole; 4]).check_marks()
}

fn move_to(cpu: usize) -> Outcome {
    move_task(None, cpu)
}

fn move_task(task: Option<Pid>, cpu: usize) -> Outcome {
    let mut only = CpuSet::new();
    only.set(cpu);
    if sched_setaffinity(task, &only).is_err() {
        skip!("no CPU {cpu}");
    }
    Ok(())
}

/// perf follows side-band records on every CPU, which is how it gets this stack on `c` too.
fn migration_under_stock_perf() -> Outcome {
    move_to(1)?;
    move_to(0)?;
    let builds = builds("life");
    let script: String = builds
        .iter()
        .map(|build| format!("{build} migrates\n"))
        .collect();
    let event = Event::entering(SCHED_SETAFFINITY).and("comm ~ \"life*\"");
    let stacks = Record::new(&[event])
        .options(&["-C", "0"])
        .shell(&script)?
        .stacks()?;
    ensure_eq!(stacks.len(), builds.len());
    // The end reason is traced on the other CPU, which is not recorded.
    let chain = Chain::from_main("enter move_to migrates");
    stacks
        .iter()
        .try_for_each(|stack| chain.check_frames(stack))
}

fn migration_out_of_the_only_ring() -> Outcome {
    move_to(1)?;
    for task in [-1, 0] {
        move_to(0)?;
        let mut ring = Ring::open(
            tracepoint_attribute("syscalls:sys_enter_sched_setaffinity")?,
            task,
            0,
        )?;
        move_to(1)?;
        check_sample_and_stack(&ring.drain()?)?;
    }
    Ok(())
}

fn check_sample_and_stack(records: &[RingRecord]) -> Outcome {
    match records {
        [RingRecord::Sample {
            tid, cookie: asked, ..
        }, RingRecord::Deferred {
            tid: walked,
            cookie,
            frames,
        }] => {
            ensure_eq!((tid, *asked), (walked, Some(*cookie)));
            ensure!(!frames.is_empty(), "the stack is empty");
            Ok(())
        }
        _ => fail!("expected a sample and its stack, got {records:x?}"),
    }
}

/// One write sleeps on each CPU in turn: on as many as an entry has room to list, if there are.
fn migration_through_many_rings() -> Outcome {
    const PIPE_BYTES: usize = 1 << 16;
    let cpus = std::thread::available_parallelism()?.get().min(8);
    move_to(1)?;
    move_to(0)?;
    let me = rustix::thread::gettid();
    let switches = tracepoint_attribute("sched:sched_switch")?;
    let rings = (0..cpus).map(|cpu| Ring::open(switches, 0, cpu as i32));
    let mut rings = rings.collect::<Outcome<Vec<_>>>()?;
    let (mut input, mut output) = std::io::pipe()?;
    let mover = std::thread::spawn(move || -> Outcome<_> {
        for cpu in (1..cpus).chain([0]) {
            await_sleep(me, "pipe_write")?;
            move_task(Some(me), cpu)?;
            input.read_exact(&mut [0; PIPE_BYTES])?;
        }
        Ok(input)
    });
    output.write_all(&vec![0; cpus * PIPE_BYTES + 1])?;
    mover.join().ok().context("the other thread")??;

    let cookie_of = |record: &RingRecord| match *record {
        RingRecord::Sample { cookie, .. } => cookie,
        RingRecord::Deferred { cookie, .. } => Some(cookie),
        RingRecord::Lost { .. } => None,
    };
    // Nothing but the write ran on the last CPU.
    let rings = rings.iter_mut().map(Ring::drain);
    let mut rings = rings.collect::<Outcome<Vec<_>>>()?;
    let cookie = rings[cpus - 1].iter().find_map(cookie_of);
    ensure!(cookie.is_some(), "the write was not sampled");
    for (cpu, records) in rings.iter_mut().enumerate() {
        records.retain(|record| cookie_of(record) == cookie);
        // It may have been preempted too.
        records
            .dedup_by(|later, first| later == first && matches!(first, RingRecord::Sample { .. }));
        check_sample_and_stack(records).context(format_args!("CPU {cpu}"))?;
    }
    Ok(())
}

/// These pairs would share a bit in a mask of one word.
fn migration_spares_other_cpus() -> Outcome {
    for (sampled, other) in [(1, 64), (0, 63)] {
        move_to(other)?;
        move_to(sampled)?;
        let moves = tracepoint_attribute("syscalls:sys_enter_sched_setaffinity")?;
        let mut ring = Ring::open(moves, 0, sampled as i32)?;
        let mut spared = Ring::open(moves, 0, other as i32)?;
        move_to(1 - sampled)?;
        check_sample_and_stack(&ring.drain()?)?;
        ensure_eq!(spared.drain()?, [], "records of CPU {other}");
    }
    Ok(())
}

fn await_sleep(thread: Pid, function: &str) -> Outcome {
    let place = format!("/proc/{}/wchan", thread.as_raw_nonzero());
    let sleeps = || Ok(std::fs::read_to_string(&place)?.contains(function));
    ensure!(eventually(sleeps)?, "no sleep in {function}");
    Ok(())
}

/// The stack is written in an interrupt of some other task, which the ring must not learn of.
fn migration_after_lost_records() -> Outcome {
    const MORE_THAN_FIT: usize = 15_000;
    move_to(1)?;
    move_to(0)?;
    let me = rustix::thread::gettid();
    let mut ring = Ring::open(tracepoint_attribute("syscalls:sys_enter_read")?, 0, 0)?;
    let (input, mut output) = std::io::pipe()?;
    let read = |bytes: &mut [u8]| rustix::io::read(&input, bytes);
    (0..MORE_THAN_FIT).try_for_each(|_| read(&mut []).map(drop))?;

    // The sample is lost, but there is room for its stack.
    let mover = std::thread::spawn(move || -> Outcome<Ring> {
        await_sleep(me, "pipe_read")?;
        ring.drain()?;
        move_task(Some(me), 1)?;
        output.write_all(b"x")?;
        Ok(ring)
    });
    read(&mut [0])?;
    let mut ring = mover.join().ok().context("the other thread")??;
    move_to(0)?;
    read(&mut [])?;

    let records = ring.drain()?;
    let own = |tid: &u32| *tid as i32 == me.as_raw_nonzero().get();
    ensure!(
        matches!(
            records.as_slice(),
            [RingRecord::Deferred { tid: walked, .. }, RingRecord::Lost { tid, records: 1.. }, ..]
                if own(walked) && own(tid)
        ),
        "expected a stack and then the loss, both of {me:?}, got {records:x?}"
    );
    Ok(())
}

/// perf is one tracer for all its events, so the request outlives the event, for that entry only.
fn event_closed_during_a_sleep() -> Outcome {
    let me = rustix::thread::gettid();
    let (input, mut output) = std::io::pipe()?;
    let ring = Ring::open(tracepoint_attribute("syscalls:sys_enter_read")?, 0, -1)?;
    let closer = std::thread::spawn(move || -> Outcome<Stats> {
        await_sleep(me, "pipe_read")?;
        drop(ring);
        let closed = Stats::read()?;
        output.write_all(b"x")?;
        Ok(closed)
    });
    rustix::io::read(&input, &mut [0])?;
    let closed = closer.join().ok().context("the other thread")??;
    let growth = closed.growth()?;
    ensure_eq!((growth.get("requests")?, growth.get("unwinds")?), (0, 1));
    Ok(())
}

/// A worker has its creator's registers, but no user stack, and never returns to user space.
fn io_uring_worker() -> Outcome {
    let event = Event::new("sched:sched_switch", "prev_comm ~ \"iou-wrk*\"");
    for stack in Record::new(&[event])
        .run(&["task_work", "uring=worker"])?
        .stacks()?
    {
        ensure!(
            stack.frames.is_empty(),
            "a worker has the stack [{}]",
            describe(&stack)
        );
    }
    Ok(())
}
