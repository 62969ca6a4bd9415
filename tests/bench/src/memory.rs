// SPDX-License-Identifier: GPL-2.0
//! The kernel memory that the unwinder charges to a task's cgroup.

use std::sync::{Arc, Barrier};

use ustack_ktap::{ensure_eq, Outcome};
use ustack_selftest::cgroup::Cgroup;
use ustack_selftest::ladder::{Ladder, EVENT};
use ustack_selftest::perf::{tracepoint_attribute, Ring, RingRecord};
use ustack_selftest::sysctl::Guard;

use crate::figures::{emit, Figures};
use crate::table::{Table, Target};

/// Enough that what the allocator charges ahead is lost in the mean.
const TASKS: usize = 128;
const KIB: f64 = 1024.0;

fn settled_bytes(cgroup: &Cgroup) -> Outcome<f64> {
    // The kernel gathers small changes every two seconds, but not on a CPU that stays idle.
    for _ in 0..25 {
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    Ok(cgroup.kernel_bytes()? as f64)
}

/// Emits what each task takes from before `start` makes it, then while the event is on but not hit,
/// and when it is first hit. `start` returns a function by which each task makes so many calls.
fn measure_growth<Calls: FnMut(usize) -> Outcome>(
    name: &str,
    ring: &mut Ring,
    start: impl FnOnce() -> Outcome<Calls>,
) -> Outcome {
    ring.drain()?;
    let cgroup = Cgroup::join(name)?;
    let mut before = settled_bytes(&cgroup)?;
    let mut make_calls = start()?;
    for (calls, what) in [(0, "new"), (0, "untraced"), (1, "traced")] {
        make_calls(calls)?;
        let after = settled_bytes(&cgroup)?;
        let growth = (after - before) / TASKS as f64;
        emit(format_args!("{what} {name}"), growth);
        before = after;
        let is_stack = |record: &RingRecord| matches!(record, RingRecord::Deferred { .. });
        let stacks = ring.drain()?.into_iter().filter(is_stack).count();
        ensure_eq!(stacks, calls * TASKS);
    }
    Ok(())
}

pub fn measure() -> Outcome {
    // Or a process would have more page tables in one kernel than in the other.
    let _same_addresses = Guard::set("kernel.randomize_va_space", "0")?;
    // On the CPU and not on the tasks, so that perf itself keeps nothing for each.
    let mut ring = Ring::open(tracepoint_attribute(EVENT)?, -1, 0)?;
    for build in ["ladder", "ladder-static"] {
        // Reading its files is no cost of a process.
        Ladder::start(build)?;
        measure_growth(build, &mut ring, || {
            let ladders = (0..TASKS).map(|_| Ladder::start(build));
            let mut ladders = ladders.collect::<Outcome<Vec<_>>>()?;
            Cgroup::join("bench")?;
            Ok(move |calls| {
                let mut ladders = ladders.iter_mut();
                ladders.try_for_each(|ladder| ladder.climb(100, calls).map(drop))
            })
        })?;
    }

    // The process is traced first, which leaves only what a thread adds.
    let _ = rustix::process::getppid();
    measure_growth("thread", &mut ring, || {
        let turn = Arc::new(Barrier::new(TASKS + 1));
        for turn in vec![turn.clone(); TASKS] {
            std::thread::spawn(move || {
                for calls in [0, 0, 1].into_iter().cycle() {
                    turn.wait();
                    (0..calls).for_each(|_| _ = rustix::process::getppid());
                    turn.wait();
                }
            });
        }
        Ok(move |_| {
            turn.wait();
            turn.wait();
            Ok(())
        })
    })
}

pub fn report(rust: &Figures, c: &Figures) -> Outcome<Vec<Table>> {
    // The unwinder's fields in the task and its address space, and the error of the statistics.
    let near_c = Target::MoreBy(256.0);
    let nothing = Target::AtMost(0.0);
    // With the slab allocator's note of its owner.
    let page = Target::AtMost(4.0 * KIB + 64.0);
    let cache = Target::AtMost(16.0 * KIB);
    let indexed = "a traced static program, with its index";
    let rows = [
        ("new thread", "all of a new thread", near_c),
        ("new ladder", "all of a new process", near_c),
        ("untraced thread", "an untraced thread", nothing),
        ("untraced ladder", "an untraced process", nothing),
        ("traced thread", "each further traced thread", page),
        ("traced ladder", "a traced process", cache),
        ("traced ladder-static", indexed, Target::None),
    ];
    let mut table = Table::comparing("Kernel bytes charged to the cgroup", "rust", "c");
    for (figure, label, target) in rows {
        table.compare(label, rust.get(figure)?, Some(c.get(figure)?), target);
    }
    Ok(vec![table])
}
