// SPDX-License-Identifier: GPL-2.0
//! One stack and one cookie for each kernel entry.

use std::collections::HashSet;

use rustix::io::Errno;
use ustack_ktap::{ensure, ensure_eq, fail, Outcome, Test};

use super::cancel::FREE_SLOTS;
use super::script::{for_each, Caller, Tracers};
use super::{counting, joined};
use crate::perf::{tracepoint_attribute, Ring, RingRecord};
use crate::stack::End;
use crate::stats::Stats;

pub(super) fn tests() -> Vec<Test> {
    vec![
        Test::new("api.three_tracers_share_one_walk", || {
            one_walk(&Tracers::in_c(3)?)
        }),
        Test::new("api.callers_get_their_own_stacks", || {
            own_stacks(&Tracers::in_c(1)?)
        }),
        Test::new("api.only_askers_are_called", only_askers_are_called),
        Test::new(
            "api.every_slot_returns_0_then_1",
            every_slot_returns_0_then_1,
        ),
        Test::new("api.cookies_never_repeat", cookies_never_repeat),
        Test::new("api.late_asker_gets_the_cached_stack", late_asker),
        Test::new("api.faultable_fills_the_cache", faultable_fills_the_cache),
        Test::new("api.faultable_reads_the_cache", faultable_reads_the_cache),
        Test::new(
            "api.faultable_cache_ends_with_the_entry",
            faultable_cache_ends,
        ),
        Test::new("api.direct_walk_passes_the_cache", direct_walk),
        Test::new("api.perf_shares_the_walk", perf_shares_the_walk),
        Test::new("api.stats_count_rules_and_ends", stats_count_rules_and_ends).rust_only(),
    ]
}

/// Needs three registered tracers.
pub(super) fn one_walk(tracers: &Tracers) -> Outcome {
    let script = vec![for_each("request", 3); 20].join(";");
    let counts = [
        ("requests", 60),
        ("unwinds", 1),
        ("callbacks", 3),
        ("reuses", 2),
    ];
    let log = counting(&counts, || tracers.entry(&script))?;
    ensure_eq!(log.results("request"), [vec![0; 3], vec![1; 57]].concat());
    ensure_eq!(log.called(), [0, 1, 2]);
    log.cookie()?;
    Caller::First.check(log.stack()?)
}

pub(super) fn own_stacks(tracers: &Tracers) -> Outcome {
    let mut cookies = HashSet::new();
    for caller in [Caller::First, Caller::Second, Caller::Second, Caller::First] {
        let log = counting(&[("unwinds", 1), ("reuses", 0)], || {
            tracers.entry_from(caller, "request 0")
        })?;
        ensure_eq!(log.results("request"), [0]);
        caller.check(&log.only("callback")?.stack)?;
        ensure!(cookies.insert(log.cookie()?), "an old cookie");
    }
    Ok(())
}

fn only_askers_are_called() -> Outcome {
    let tracers = Tracers::in_c(3)?;
    ensure_eq!(tracers.entry("request 0; request 2")?.called(), [0, 2]);
    ensure_eq!(tracers.entry("request 1")?.called(), [1]);
    ensure_eq!(tracers.take_log()?.called(), [0; 0]);
    Ok(())
}

fn every_slot_returns_0_then_1() -> Outcome {
    let tracers = Tracers::in_c(FREE_SLOTS)?;
    let all = for_each("request", FREE_SLOTS);
    let log = tracers.entry(&format!("{all}; {all}; later; {all}"))?;
    let expected = [[0; FREE_SLOTS], [1; FREE_SLOTS], [1; FREE_SLOTS]];
    ensure_eq!(log.results("request"), expected.concat());
    ensure_eq!(log.called(), Vec::from_iter(0..FREE_SLOTS));
    log.cookie()?;
    Caller::First.check(log.stack()?)
}

fn cookies_never_repeat() -> Outcome {
    const THREADS: usize = 4;
    const ENTRIES: usize = 200;
    let tracers = Tracers::in_c(1)?;
    let ask = || (0..ENTRIES).try_for_each(|_| tracers.run("request 0"));
    std::thread::scope(|scope| {
        [(); THREADS]
            .map(|()| scope.spawn(ask))
            .into_iter()
            .try_for_each(joined)
    })?;
    let log = tracers.take_log()?;
    let entries = |what| log.all(what).map(|event| (event.cookie, event.tid));
    let cookies: HashSet<_> = entries("request").map(|(cookie, _)| cookie).collect();
    ensure_eq!(cookies.len(), THREADS * ENTRIES);
    ensure_eq!(log.called().len(), THREADS * ENTRIES);
    ensure!(HashSet::<_>::from_iter(entries("request")) == entries("callback").collect());
    Ok(())
}

// In the next three, a second walk would start one byte further on.

fn late_asker() -> Outcome {
    let tracers = Tracers::in_c(2)?;
    let log = counting(&[("unwinds", 1), ("callbacks", 2), ("reuses", 1)], || {
        tracers.entry("request 0; later; skip 0 1; request 0; request 1")
    })?;
    let order: Vec<_> = log
        .0
        .iter()
        .map(|event| (event.what.as_str(), event.tracer))
        .collect();
    let (request, callback) = ("request", "callback");
    ensure_eq!(
        order,
        [
            (request, 0),
            (callback, 0),
            (request, 0),
            (request, 1),
            (callback, 1)
        ]
    );
    ensure_eq!(log.results("request"), [0, 1, 0]);
    log.cookie()?;
    Caller::First.check(log.stack()?)
}

fn faultable_fills_the_cache() -> Outcome {
    shares_the_cache("faultable; skip 0 1; faultable; request 0")
}

fn faultable_reads_the_cache() -> Outcome {
    shares_the_cache("request 0; later; skip 0 1; faultable; faultable")
}

fn shares_the_cache(script: &str) -> Outcome {
    let tracers = Tracers::in_c(1)?;
    let log = counting(&[("unwinds", 1), ("reuses", 2)], || tracers.entry(script))?;
    ensure_eq!(log.results("faultable"), [0, 0]);
    ensure_eq!(log.called(), [0]);
    log.cookie()?;
    Caller::First.check(log.stack()?)
}

fn faultable_cache_ends() -> Outcome {
    let tracers = Tracers::in_c(0)?;
    for caller in [Caller::First, Caller::Second] {
        caller.check(tracers.entry_from(caller, "faultable")?.stack()?)?;
    }
    Ok(())
}

fn direct_walk() -> Outcome {
    let tracers = Tracers::in_c(0)?;
    let log = tracers.entry("faultable; skip 0 1; direct 0 2; direct 0 1; direct 0 0")?;
    ensure_eq!(
        log.results("direct"),
        [0, 0, -i64::from(Errno::INVAL.raw_os_error())]
    );
    let [top, caller] = Caller::First.frames();
    let stacks: Vec<_> = log
        .all("direct")
        .map(|event| event.stack.frames.clone())
        .collect();
    ensure_eq!(stacks, [vec![top + 1, caller], vec![top + 1], vec![]]);
    Ok(())
}

fn perf_shares_the_walk() -> Outcome {
    let tracers = Tracers::in_c(1)?;
    let mut ring = Ring::open(tracepoint_attribute("syscalls:sys_enter_write")?, 0, -1)?;
    counting(&[("unwinds", 1), ("callbacks", 2)], || {
        tracers.run("request 0")
    })?;
    let records = ring.drain()?;
    let log = tracers.take_log()?;
    let [RingRecord::Sample { .. }, RingRecord::Deferred { cookie, frames, .. }] = &records[..]
    else {
        fail!("perf recorded {records:?}");
    };
    ensure_eq!(*cookie, log.cookie()?);
    ensure_eq!(frames.len(), log.stack()?.depth);
    ensure!(frames.starts_with(&log.stack()?.frames));
    Caller::First.check(log.stack()?)
}

fn stats_count_rules_and_ends() -> Outcome {
    let tracers = Tracers::in_c(1)?;
    let mut lookups = Vec::new();
    let mut depth = 0;
    for _ in 0..2 {
        let before = Stats::read()?;
        depth = tracers.entry("request 0")?.stack()?.depth as u64;
        let growth = before.growth()?;
        for end in End::of_walks() {
            ensure_eq!(
                growth.ended(end)?,
                u64::from(end == End::Outermost),
                "{end:?}"
            );
        }
        lookups.push((growth.get("cache_hits")?, growth.get("cache_misses")?));
    }
    let (hits, misses) = lookups[0];
    ensure!(
        misses > 2 && hits + misses == depth,
        "cold: {lookups:?} for {depth} frames"
    );
    ensure_eq!(lookups[1], (depth, 0), "warm hits and misses");
    Ok(())
}
