// SPDX-License-Identifier: GPL-2.0
//! The rule cache grows with the hot code, in its cgroup, and gives its memory back.

use std::time::Duration;

use ustack_ktap::{ensure, fail, Outcome, Test};
use ustack_selftest::api::let_any_allocation_fail;
use ustack_selftest::cgroup::Cgroup;
use ustack_selftest::crowd::{Crowd, Shape, CALLS, FRAMES};
use ustack_selftest::ladder::Output;
use ustack_selftest::mode;
use ustack_selftest::stats::Stats;

use crate::expect::test;

const KIB: u64 = 1024;

pub fn tests() -> Vec<Test> {
    let tests = [
        test!("walk", cache_holds_many_functions),
        test!("walk", cache_holds_many_libraries),
        test!("walk", cache_is_charged_and_reclaimed),
        test!("walk", no_memory_to_grow),
    ];
    Vec::from(tests.map(|test| test.rust_only().limit_seconds(300)))
}

fn traced(shape: Shape) -> Outcome<Crowd> {
    let mut crowd = Crowd::start(shape)?;
    crowd.trace(match mode::is_immediate() {
        true => Output::Immediate,
        false => Output::SampleAndStack,
    })?;
    Ok(crowd)
}

/// Until hardly a frame is looked up, after which every stack must be whole.
fn warm(crowd: &mut Crowd) -> Outcome {
    const ROUNDS: usize = 20;
    for _ in 0..ROUNDS {
        let before = Stats::read()?;
        crowd.round()?;
        let counters = ["cache_misses", "immediate_cache_misses"];
        if before.growth()?.sum(&counters)? < (CALLS * FRAMES / 100) as u64 {
            return crowd.whole_round().map(drop);
        }
    }
    fail!("the cache is still cold after {ROUNDS} rounds");
}

fn cache_holds_many_functions() -> Outcome {
    warm(&mut traced(Shape::WIDE)?)
}

fn cache_holds_many_libraries() -> Outcome {
    warm(&mut traced(Shape::SCATTERED)?)
}

/// The kernel gathers small changes every two seconds, and frees a cache's room later.
fn await_bytes(cgroup: &Cgroup, is_right: impl Fn(u64) -> bool) -> Outcome {
    for _ in 0..200 {
        if is_right(cgroup.get("memory.stat", "vmalloc")?) {
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    fail!("{} bytes", cgroup.get("memory.stat", "vmalloc")?);
}

fn cache_is_charged_and_reclaimed() -> Outcome {
    let cgroup = Cgroup::join("crowd")?;
    let crowd = Crowd::start(Shape::WIDE);
    Cgroup::join("")?;
    let mut crowd = crowd?;
    crowd.trace(Output::SampleAndStack)?;
    for _ in 0..2 {
        warm(&mut crowd)?;
        // Eight bytes for each of 20,000 rules, in a room that is at most half full.
        await_bytes(&cgroup, |bytes| (512 * KIB..600 * KIB).contains(&bytes))?;
        // It fails, as not that much is there.
        let _ = cgroup.write("memory.reclaim", "100M");
        await_bytes(&cgroup, |bytes| bytes < 64 * KIB)?;
    }
    Ok(())
}

fn no_memory_to_grow() -> Outcome {
    const FAILURES: &str = "/sys/kernel/debug/failslab/times";
    const MANY: usize = 1_000_000;
    let mut crowd = traced(Shape::WIDE)?;
    crowd.call_once()?;
    let_any_allocation_fail()?;
    std::fs::write(FAILURES, MANY.to_string())?;
    let switch = format!("/proc/{}/make-it-fail", crowd.pid());
    std::fs::write(&switch, "1")?;
    let starved = crowd.whole_round();
    std::fs::write(&switch, "0")?;
    let failures = MANY - std::fs::read_to_string(FAILURES)?.trim().parse::<usize>()?;
    let_any_allocation_fail()?;
    starved?;
    ensure!((1..CALLS / 10).contains(&failures), "{failures} failures");
    // The pause that followed the last of them ends.
    std::thread::sleep(Duration::from_secs(4));
    warm(&mut crowd)
}
