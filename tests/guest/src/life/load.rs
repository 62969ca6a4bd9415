// SPDX-License-Identifier: GPL-2.0
//! Timer samples in the kernel, which land before, during and after the delivery.

use std::collections::BTreeMap;

use ustack_ktap::{ensure, ensure_eq, Context, Kernel, Outcome, Test};
use ustack_selftest::chain::{describe, Chain};
use ustack_selftest::perf::{Record, Sample};
use ustack_selftest::sysctl;
use ustack_selftest::tracefs::{Event, Probe};

use super::builds;
use super::probes::{arm, probes, NOPS};
use crate::expect::test;

const HERTZ: u32 = 10_000;
/// With fewer, 99.9% would not tell one lost stack from none.
const LEAST_SAMPLES: usize = 1000;

pub fn tests() -> Vec<Test> {
    vec![
        test!("life", signal_load)
            .fails_on_c("under 99.9%")
            .limit_seconds(300),
        test!("life", uprobe_load).rust_only().limit_seconds(300),
    ]
}

fn signal_load() -> Outcome {
    let right = ["enter? load", "enter? handler? libc enter load"];
    check_load("life", &right)
}

/// A stepped probe, one that calls a trampoline, and a return probe.
fn uprobe_load() -> Outcome {
    let mut all = probes(Probe::user, &["probed_store"])?;
    all.extend(probes(Probe::user, &NOPS)?);
    all.extend(probes(Probe::user_return, &["stores"])?);
    let _armed = arm(&all)?;
    check_load("probed", &["stores? load", "callee? has_nop load"])
}

/// Samples the scenario `load` between its two marks.
fn check_load(program: &str, right: &[&str]) -> Outcome {
    let _fast = sysctl::allow_fast_sampling()?;
    let right: Vec<Chain> = right.iter().copied().map(Chain::from_main).collect();
    let timer = Event::new(&format!("cpu-clock/period={}/k", 1_000_000_000 / HERTZ), "");
    let record = Record::new(&[Event::mark(), timer]).without_ends();
    for build in builds(program) {
        let samples = record.run(&[&build, "load"])?.samples()?;
        let parts: Vec<&[Sample]> = samples
            .split(|s| !s.event.starts_with("cpu-clock"))
            .collect();
        ensure_eq!(parts.len(), 3, "parts around the two marks");
        check_share(&build, parts[1], &right).context(&build)?;
    }
    Ok(())
}

/// On the `c` kernel a stack only has to be there, as frame pointers skip interrupted callers.
fn check_share(build: &str, samples: &[Sample], right: &[Chain]) -> Outcome {
    let has_stack = |sample: &Sample| match Kernel::running() {
        Kernel::C => sample.stack.frames.len() > 1,
        Kernel::Rust => right.iter().any(|chain| chain.has_frames_of(&sample.stack)),
    };
    let mut wrong: BTreeMap<String, usize> = BTreeMap::new();
    for sample in samples.iter().filter(|sample| !has_stack(sample)) {
        *wrong.entry(describe(&sample.stack)).or_default() += 1;
    }
    for (frames, count) in wrong.iter().take(5) {
        println!("{count} with [{frames}]");
    }
    let good = samples.len() - wrong.values().sum::<usize>();
    println!(
        "{build}: {good} of {} samples have their stack",
        samples.len()
    );
    ensure!(samples.len() >= LEAST_SAMPLES, "too few samples");
    ensure!(good * 1000 >= samples.len() * 999, "under 99.9%");
    Ok(())
}
