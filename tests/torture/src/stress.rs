// SPDX-License-Identifier: GPL-2.0
//! Runs everything at once, then checks the account.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use fastrand::Rng;
use ustack_ktap::{ensure, ensure_eq, Context, Failure, Outcome};
use ustack_selftest::stack::End;
use ustack_selftest::stats::Stats;
use ustack_selftest::sysctl;

use crate::account::{self, Requester, RENEWED_TRACERS};
use crate::immediate::Interrupter;
use crate::tracers::{self, pause};
use crate::{frames, machine, victims::Victims};

pub const CPUS: i32 = 4;
/// How long a slow machine may go on, to do everything once and to make enough requests.
const OVERTIME: Duration = Duration::from_secs(900);
/// The forged stacks and tables must bring about each of these.
const ENDS_TO_SEE: [End; 3] = [End::NoRule, End::BadTable, End::Unreadable];
const PROGRESS_EVERY: Duration = Duration::from_secs(30);

pub struct Plan {
    pub seed: u64,
    pub time: Duration,
    pub requests: u64,
}

type Round<'a> = Box<dyn Fn(&mut Rng) -> Outcome<u64> + Sync + 'a>;

/// A thread that does one thing over and over.
struct Lane<'a> {
    name: &'static str,
    /// Returns how much it achieved: the stacks that a tracer got, or else 1.
    round: Round<'a>,
    rounds: AtomicU64,
    achieved: AtomicU64,
}

impl<'a> Lane<'a> {
    fn new(name: &'static str, round: impl Fn(&mut Rng) -> Outcome<u64> + Sync + 'a) -> Self {
        Self {
            name,
            round: Box::new(round),
            rounds: 0.into(),
            achieved: 0.into(),
        }
    }

    fn run(&self, mut random: Rng, stop: &AtomicBool) {
        while !stop.load(Ordering::Relaxed) {
            match (self.round)(&mut random) {
                Ok(count) => self.achieved.fetch_add(count, Ordering::Relaxed),
                Err(failure) => abandon(self.name, &failure),
            };
            self.rounds.fetch_add(1, Ordering::Relaxed);
        }
    }
}

/// After a failure other lanes may hang, so nothing waits for them.
fn abandon(who: &str, failure: &Failure) -> ! {
    eprintln!("FAILED: {who}: {failure}");
    std::process::exit(1)
}

fn lanes<'a>(plan: &'a Plan, requester: &'a Requester, victims: &'a Victims) -> Vec<Lane<'a>> {
    let cancelling = |parity| {
        Lane::new("cancels", move |random| {
            let mine: Vec<_> = RENEWED_TRACERS
                .filter(|tracer| tracer % 2 == parity)
                .collect();
            requester.renew(mine[random.usize(..mine.len())])?;
            pause(random, 1000);
            Ok(1)
        })
    };
    let mut lanes = vec![
        Lane::new("perf", tracers::perf),
        Lane::new("perf in NMIs", tracers::perf_in_nmis),
        Lane::new("ftrace", tracers::ftrace),
        Lane::new("ftrace in NMIs", tracers::ftrace_in_nmis),
        Lane::new("frames of perf and ftrace", frames::round),
        Lane::new("C module", tracers::module_in_c),
        Lane::new("Rust module", tracers::module_in_rust),
        cancelling(0),
        cancelling(1),
        Lane::new("caches", |random| {
            pause(random, 10_000);
            machine::drop_caches()?;
            // A change empties every rule cache. Both settings give the victims whole stacks.
            let methods = ["sframe eh_frame fp", "eh_frame fp"][random.usize(..2)];
            sysctl::write(sysctl::METHODS, methods)?;
            Ok(1)
        }),
    ];
    let programs = || Lane::new("programs", |_| victims.run_next(plan.seed).map(|()| 1));
    lanes.extend((0..CPUS).map(|_| programs()));
    lanes
}

/// Returns once the time is up and nothing is left to do.
fn supervise(plan: &Plan, requester: &Requester, victims: &Victims, lanes: &[Lane]) -> Outcome {
    let (start, before) = (Instant::now(), Stats::read()?);
    let mut next_report = PROGRESS_EVERY;
    loop {
        std::thread::sleep(Duration::from_secs(1));
        let account = requester.account()?;
        account::check_no_fault(&account)?;
        // Refusals are too easy to count.
        let requests = account.sum(&["queued", "repeated"])?;
        let idle_lane = lanes
            .iter()
            .find(|lane| lane.achieved.load(Ordering::Relaxed) == 0);
        let walks = before.growth()?;
        let unseen_end = ENDS_TO_SEE
            .into_iter()
            .find(|end| !walks.ended(*end).is_ok_and(|count| count > 0));
        let awaited = (!victims.all_have_run())
            .then_some("every scenario")
            .or(idle_lane.map(|lane| lane.name))
            .or(account::missing(&account))
            .or(unseen_end.map(End::name))
            .or((requests < plan.requests).then_some("enough requests"));
        let elapsed = start.elapsed();
        let awaited = match awaited {
            _ if elapsed < plan.time => "the time",
            Some(awaited) => awaited,
            None => return Ok(()),
        };
        ensure!(
            elapsed < plan.time + OVERTIME,
            "out of time, waiting for {awaited}"
        );
        if elapsed >= next_report {
            println!(
                "{} s: {requests} requests; waiting for {awaited}",
                elapsed.as_secs()
            );
            next_report += PROGRESS_EVERY;
        }
    }
}

fn run_lanes(plan: &Plan, requester: &Requester, victims: &Victims) {
    let (lanes, stop) = (lanes(plan, requester, victims), AtomicBool::new(false));
    let mut random = Rng::with_seed(plan.seed);
    std::thread::scope(|scope| {
        for lane in &lanes {
            let (random, stop) = (random.fork(), &stop);
            scope.spawn(move || lane.run(random, stop));
        }
        if let Err(failure) = supervise(plan, requester, victims, &lanes) {
            abandon("the account", &failure);
        }
        stop.store(true, Ordering::Relaxed);
    });
    for same in lanes.chunk_by(|one, next| one.name == next.name) {
        let rounds: u64 = same
            .iter()
            .map(|lane| lane.rounds.load(Ordering::Relaxed))
            .sum();
        let achieved: u64 = same
            .iter()
            .map(|lane| lane.achieved.load(Ordering::Relaxed))
            .sum();
        match achieved == rounds {
            true => println!("{}: {rounds} rounds", same[0].name),
            false => println!("{}: {rounds} rounds, {achieved} stacks", same[0].name),
        }
    }
}

fn check_walks(growth: &Stats) -> Outcome {
    let mut ended = 0;
    for end in End::of_walks() {
        println!("walks ended {}: {}", end.name(), growth.ended(end)?);
        ended += growth.ended(end)?;
    }
    ensure_eq!(ended, growth.get("unwinds")?, "walks with a reason");
    Ok(())
}

pub fn run(plan: &Plan) -> Outcome {
    let start = Instant::now();
    println!("seed {}", plan.seed);
    machine::prepare_for_stress()?;
    let _fast = sysctl::allow_fast_sampling()?;
    let (victims, before) = (Victims::new()?, Stats::read()?);
    let requester = Requester::start(plan.seed)?;
    let interrupter = Interrupter::start()?;
    run_lanes(plan, &requester, &victims);
    interrupter.account()?;
    drop(interrupter);

    let account = requester.stop()?;
    let stopped = Instant::now();
    for (name, count) in &account.counters {
        println!("{name:>20} {count}");
    }
    account::check_balance(&account).context("the account")?;
    check_walks(&before.growth()?)?;
    machine::check_pressure()?;

    tracers::none_during(|| victims.compare_with_untraced(plan.time / 20))?;
    drop(victims);
    machine::check_for_leaks(stopped.elapsed())?;
    machine::check_lockdep_is_on()?;
    println!(
        "PASSED in {} s with seed {}",
        start.elapsed().as_secs(),
        plan.seed
    );
    Ok(())
}
