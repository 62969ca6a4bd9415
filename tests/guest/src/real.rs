// SPDX-License-Identifier: GPL-2.0
//! Suite `real`: timer samples of the distribution's own programs have whole stacks.

use std::collections::BTreeMap;

use ustack_ktap::{ensure, Outcome, Test};
use ustack_selftest::chain::describe;
use ustack_selftest::perf::{Record, Recording};
use ustack_selftest::stack::Stack;
use ustack_selftest::{mode, sysctl, workloads};

/// The rate, and the fewest samples. A cold start must not be most of what is measured.
fn sampling() -> (u32, usize) {
    match mode::is_immediate() {
        true => (299, 600),
        false => (999, 300),
    }
}

pub fn tests() -> Vec<Test> {
    let test = |name: &'static str| {
        let test = Test::new(format!("real.{name}"), move || check(name)).limit_seconds(300);
        match name {
            "sqlite3" => test.fails_on_c("under 99% are whole"),
            _ => test.rust_only(),
        }
    };
    workloads::NAMES
        .into_iter()
        .chain(["build", "python3-perf"])
        .map(test)
        .collect()
}

/// The shortest run is enough under emulation, but not on a real processor.
fn record_enough(name: &str) -> Outcome<(Recording, Vec<Stack>)> {
    let (hertz, least) = sampling();
    let mut scale = 1;
    loop {
        let command = workloads::prepare(name, scale)?;
        // Immediate walks cannot wait for the tables, so they are shown from a cold page cache.
        if mode::is_immediate() {
            sysctl::write("vm.drop_caches", "1")?;
        }
        let recording = Record::sampling("cpu-clock:u", hertz).run(&command)?;
        let samples = recording.count_samples()? as usize;
        if samples >= least {
            let stacks = recording.stacks()?;
            return Ok((recording, stacks));
        }
        ensure!(scale < 200, "under {least} samples even in the longest run");
        scale = (scale as usize * least * 3 / 2).div_ceil(samples) as u32;
    }
}

fn check(name: &str) -> Outcome {
    let _deep = sysctl::allow_deep_stacks()?;
    let _fast = sysctl::allow_fast_sampling()?;
    let (recording, stacks) = record_enough(name)?;

    let mut cut_at: BTreeMap<String, usize> = BTreeMap::new();
    for stack in stacks.iter().filter(|stack| !workloads::is_whole(stack)) {
        let outer = stack.frames[stack.frames.len().saturating_sub(2)..].to_vec();
        *cut_at
            .entry(describe(&Stack {
                frames: outer,
                end: None,
            }))
            .or_default() += 1;
    }
    for (frames, count) in cut_at.iter().take(10) {
        println!("{count} cut after [{frames}]");
    }
    let whole = stacks.len() - cut_at.values().sum::<usize>();
    let bytes = recording.data_bytes()? / stacks.len() as u64;
    println!(
        "{whole} of {} stacks are whole, at {bytes} bytes a sample",
        stacks.len()
    );
    ensure!(whole * 100 >= stacks.len() * 99, "under 99% are whole");
    ensure!(
        bytes < workloads::SAMPLE_BYTES || !workloads::COMPACT.contains(&name),
        "the samples are too large"
    );
    Ok(())
}
