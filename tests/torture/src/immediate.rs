// SPDX-License-Identifier: GPL-2.0
//! Immediate walks in the worst places, by `ustack_interrupter.ko`.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use ustack_ktap::{ensure, ensure_eq, Outcome};
use ustack_selftest::api::module::Module;
use ustack_selftest::programs;
use ustack_selftest::stats::Stats;

use crate::machine;

const SOURCES: [&str; 5] = ["in_nmi", "in_switch", "in_lock", "in_page_cache", "in_mmap"];
const LIMIT: Duration = Duration::from_secs(1500);

/// The module, loaded and taking stacks.
pub struct Interrupter(Module);

impl Interrupter {
    pub fn start() -> Outcome<Self> {
        Module::load("ustack_interrupter", "").map(Self)
    }

    /// Fails if a stack was wrong.
    pub fn account(&self) -> Outcome<Stats> {
        let account = Stats::of(self.0.file("account"))?;
        let first =
            std::fs::read_to_string("/sys/module/ustack_interrupter/parameters/first_fault")?;
        ensure_eq!(account.get("faults")?, 0, "wrong stacks, first {first}");
        Ok(account)
    }
}

/// Runs until that many walks were made, and that many stacks checked.
pub fn run(seed: u64, walks: u64) -> Outcome {
    let (start, before, interrupter) = (Instant::now(), Stats::read()?, Interrupter::start()?);
    let (victim, stop) = (programs::path("victim")?, AtomicBool::new(false));
    let run_victims = |lane: u64| -> Outcome {
        let seeds = (seed ^ lane << 32..).take_while(|_| !stop.load(Ordering::Relaxed));
        for seed in seeds {
            programs::shell(&format!("{} held {seed}", victim.display()))?;
        }
        Ok(())
    };
    let supervise = |is_running: &dyn Fn() -> bool| -> Outcome {
        let mut next_word = Duration::from_secs(30);
        while is_running() {
            std::thread::sleep(Duration::from_secs(3));
            machine::drop_caches()?;
            let account = interrupter.account()?;
            let made = before
                .growth()?
                .get("immediate_unwinds")?
                .min(account.sum(&SOURCES)?);
            if start.elapsed() > next_word {
                println!("{made} stacks checked");
                next_word += Duration::from_secs(30);
            }
            if made >= walks
                && SOURCES
                    .iter()
                    .all(|it| account.get(it).is_ok_and(|n| n > 0))
            {
                break;
            }
            ensure!(start.elapsed() < LIMIT, "out of time: {account:?}");
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let lanes = [0, 1].map(|lane| scope.spawn(move || run_victims(lane)));
        let outcome = supervise(&|| lanes.iter().all(|lane| !lane.is_finished()));
        stop.store(true, Ordering::Relaxed);
        let ended = lanes.map(|lane| lane.join().expect("no panic"));
        ended.into_iter().fold(outcome, Result::and)
    })?;

    let (account, growth) = (interrupter.account()?, before.growth()?);
    let immediate = growth
        .counters
        .iter()
        .filter(|(name, _)| name.starts_with("immediate_"));
    for (name, count) in account.counters.iter().chain(immediate) {
        println!("{name:>28} {count}");
    }
    ensure!(
        account.get("whole")? > account.get("cut")?,
        "most stacks were cut"
    );
    println!("immediate walks PASSED in {} s", start.elapsed().as_secs());
    Ok(())
}
