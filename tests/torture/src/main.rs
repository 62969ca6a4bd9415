// SPDX-License-Identifier: GPL-2.0
//! The guest's end of `tests/torture/run`. See docs/torture.md.

mod account;
mod frames;
mod immediate;
mod machine;
mod stress;
mod tracers;
mod victims;
mod worst;

use std::process::ExitCode;
use std::time::Duration;

use ustack_ktap::{Context, Failure, Outcome};

const USAGE: &str =
    "usage: ustack-torture stress SEED SECONDS REQUESTS | immediate SEED WALKS | worst
It changes the whole machine: run it with tests/torture/run, which boots a guest for it.";

fn run(arguments: &[&str]) -> Outcome {
    match arguments {
        ["stress", seed, seconds, requests] => stress::run(&stress::Plan {
            seed: seed.parse().context("SEED")?,
            time: Duration::from_secs(seconds.parse::<u32>().context("SECONDS")?.into()),
            requests: requests.parse().context("REQUESTS")?,
        }),
        ["immediate", seed, walks] => immediate::run(
            seed.parse().context("SEED")?,
            walks.parse().context("WALKS")?,
        ),
        ["worst"] => worst::run(),
        _ => Err(Failure::Broken(USAGE.into())),
    }
}

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let Err(failure) = run(&arguments.iter().map(String::as_str).collect::<Vec<_>>()) else {
        return ExitCode::SUCCESS;
    };
    eprintln!("FAILED: {failure}");
    ExitCode::FAILURE
}
