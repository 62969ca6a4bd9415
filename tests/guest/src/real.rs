// SPDX-License-Identifier: GPL-2.0
//! Suite `real`: timer samples of the distribution's own programs have whole stacks.

use std::collections::BTreeMap;

use ustack_ktap::{ensure, fail, Outcome, Test};
use ustack_selftest::chain::describe;
use ustack_selftest::perf::{Record, Recording};
use ustack_selftest::stack::Stack;
use ustack_selftest::{sysctl, workloads};

const HERTZ: u32 = 999;
const LEAST_SAMPLES: usize = 300;
const MOST_BYTES_A_SAMPLE: u64 = 400;
/// The others are deep by nature.
const COMPACT: [&str; 4] = ["python3", "sqlite3", "git", "openssl"];

pub fn tests() -> Vec<Test> {
    let test = |name: &'static str| {
        let test = Test::new(format!("real.{name}"), move || check(name)).limit_seconds(300);
        match name {
            "sqlite3" => test.fails_on_c(),
            _ => test.rust_only(),
        }
    };
    workloads::NAMES.into_iter().map(test).collect()
}

/// The shortest run is enough under emulation, but not on a real processor.
fn record_enough(name: &str) -> Outcome<(Recording, Vec<Stack>)> {
    for scale in [1, 8, 64] {
        let command = workloads::prepare(name, scale)?;
        let recording = Record::sampling("cpu-clock:u", HERTZ).run(&command)?;
        let stacks = recording.stacks()?;
        if stacks.len() >= LEAST_SAMPLES {
            return Ok((recording, stacks));
        }
    }
    fail!("under {LEAST_SAMPLES} samples even in the longest run");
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
        bytes < MOST_BYTES_A_SAMPLE || !COMPACT.contains(&name),
        "the samples are too large"
    );
    Ok(())
}
