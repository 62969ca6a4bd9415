// SPDX-License-Identifier: GPL-2.0
//! The kernel memory that tracing charges to a task's cgroup.

use std::sync::{Arc, Barrier};

use ustack_ktap::{ensure_eq, Outcome};
use ustack_selftest::perf::{tracepoint_attribute, Ring, RingRecord};

use crate::cgroup::Cgroup;
use crate::figures::{emit, Figures};
use crate::ladder::{Ladder, EVENT};
use crate::table::{Table, Target};

/// Enough that what the allocator charges ahead is lost in the mean.
const TASKS: usize = 128;
const KIB: f64 = 1024.0;

/// Emits the growth of each task while the event is on but not hit, and when it is first hit.
fn measure_growth(
    name: &str,
    cgroup: &Cgroup,
    ring: &mut Ring,
    mut make_calls: impl FnMut(usize) -> Outcome,
) -> Outcome {
    ring.drain()?;
    let mut before = cgroup.kernel_bytes()?;
    for (calls, what) in [(0, "untraced"), (1, "traced")] {
        make_calls(calls)?;
        let after = cgroup.kernel_bytes()?;
        emit(
            format_args!("{what} {name}"),
            (after - before) / TASKS as f64,
        );
        before = after;
        let is_stack = |record: &RingRecord| matches!(record, RingRecord::Deferred { .. });
        ensure_eq!(
            ring.drain()?.into_iter().filter(is_stack).count(),
            calls * TASKS
        );
    }
    Ok(())
}

pub fn measure() -> Outcome {
    Cgroup::account_memory()?;
    // On the CPU and not on the tasks, so that perf itself keeps nothing for each.
    let mut ring = Ring::open(tracepoint_attribute(EVENT)?, -1, 0)?;
    for build in ["ladder", "ladder-static"] {
        let cgroup = Cgroup::join(build)?;
        let ladders = (0..TASKS).map(|_| Ladder::start(build));
        let mut ladders = ladders.collect::<Outcome<Vec<_>>>()?;
        Cgroup::join("bench")?;
        measure_growth(build, &cgroup, &mut ring, |calls| {
            let mut ladders = ladders.iter_mut();
            ladders.try_for_each(|ladder| ladder.climb(100, calls).map(drop))
        })?;
    }

    // The process is traced first, which leaves only what a thread adds.
    let _ = rustix::process::getppid();
    let cgroup = Cgroup::join("threads")?;
    let turn = Arc::new(Barrier::new(TASKS + 1));
    for turn in vec![turn.clone(); TASKS] {
        std::thread::spawn(move || {
            turn.wait();
            for calls in 0..=u32::MAX {
                turn.wait();
                (0..calls).for_each(|_| _ = rustix::process::getppid());
                turn.wait();
            }
        });
    }
    turn.wait();
    measure_growth("thread", &cgroup, &mut ring, |_| {
        turn.wait();
        turn.wait();
        Ok(())
    })
}

pub fn report(rust: &Figures, c: &Figures) -> Outcome<Vec<Table>> {
    let rows = [
        ("untraced thread", "an untraced thread", Target::AtMost(0.0)),
        (
            "untraced ladder",
            "an untraced process",
            Target::AtMost(0.0),
        ),
        // A page, and the slab allocator's note of its owner.
        (
            "traced thread",
            "each further traced thread",
            Target::AtMost(4.0 * KIB + 64.0),
        ),
        (
            "traced ladder",
            "a traced process",
            Target::AtMost(128.0 * KIB),
        ),
        (
            "traced ladder-static",
            "a traced static program, with its index",
            Target::None,
        ),
    ];
    let mut table = Table::comparing("Kernel bytes charged to the cgroup", "rust", "c");
    for (figure, label, target) in rows {
        table.compare(label, rust.get(figure)?, Some(c.get(figure)?), target);
    }
    Ok(vec![table])
}
