// SPDX-License-Identifier: GPL-2.0
//! Timer samples in the kernel, which land before, during and after the delivery.

use ustack_ktap::{ensure, ensure_eq, Context, Outcome, Test};
use ustack_selftest::chain::{describe, Chain};
use ustack_selftest::perf::{Record, Sample};
use ustack_selftest::sysctl;
use ustack_selftest::tracefs::Event;

use super::builds;
use crate::expect::test;

const HERTZ: u32 = 10_000;
const MILLISECONDS: u32 = 1500;
/// With fewer, 99.9% would not tell one lost stack from none.
const LEAST_SAMPLES: usize = 1000;

pub fn tests() -> Vec<Test> {
    vec![test!("life", signal_load).fails_on_c().limit_seconds(300)]
}

fn signal_load() -> Outcome {
    let _fast = sysctl::allow_fast_sampling()?;
    let mark = Event::mark();
    let marks = [
        "-e",
        &format!("{}/period=1/", mark.name),
        "--filter",
        &mark.filter,
    ];
    for build in builds("life") {
        let record = Record::sampling("cpu-clock:k", HERTZ).options(&marks);
        let samples = record
            .run(&[&build, &format!("load={MILLISECONDS}")])?
            .samples()?;
        let parts: Vec<&[Sample]> = samples.split(|s| s.event.starts_with(&mark.name)).collect();
        ensure_eq!(parts.len(), 3, "parts around the two marks");
        check_share(&build, parts[1]).context(&build)?;
    }
    Ok(())
}

/// On the `c` kernel a stack only has to be there, as frame pointers skip interrupted callers.
fn check_share(build: &str, samples: &[Sample]) -> Outcome {
    let right = [
        "enter? load",
        "enter? milliseconds_used load",
        "enter? handler? libc enter load",
    ]
    .map(Chain::from_main);
    let has_stack = |sample: &Sample| match ustack_ktap::Kernel::running() {
        ustack_ktap::Kernel::C => sample.stack.frames.len() > 1,
        ustack_ktap::Kernel::Rust => right.iter().any(|chain| chain.has_frames_of(&sample.stack)),
    };
    let wrong: Vec<&Sample> = samples.iter().filter(|sample| !has_stack(sample)).collect();
    for sample in wrong.iter().take(3) {
        println!("without its stack: [{}]", describe(&sample.stack));
    }
    println!(
        "{build}: {} of {} samples have their stack",
        samples.len() - wrong.len(),
        samples.len()
    );
    ensure!(samples.len() >= LEAST_SAMPLES, "too few samples");
    ensure!(wrong.len() * 1000 <= samples.len(), "under 99.9%");
    Ok(())
}
