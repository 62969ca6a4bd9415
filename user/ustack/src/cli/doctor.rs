// SPDX-License-Identifier: MIT
//! `ustack doctor`.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use ustack::doctor::{Machine, Proof};

pub fn run() -> Result<ExitCode> {
    let proof = Proof::take();
    let defers = proof.as_ref().ok().map(|proof| proof.is_deferred);
    let machine = Machine::read("/".as_ref(), defers);
    let mut lines = vec![
        format!("unwinder: {}", machine.unwinder.name()),
        format!("kernel: {}", machine.release),
    ];
    lines.extend(
        machine
            .methods
            .iter()
            .map(|methods| format!("methods: {methods}")),
    );
    lines.push(match &proof {
        Ok(Proof { whole, samples, .. }) => {
            format!("stacks: {whole} of {samples} whole, in code without frame pointers")
        }
        Err(error) => format!("stacks: not tested: {error:#}"),
    });
    lines.push(format!("next: {}", machine.next_step(proof.as_ref().ok())));
    // The status is the answer, also for a reader that takes the first line only.
    _ = writeln!(io::stdout(), "{}", lines.join("\n"));
    Ok(match proof.is_ok_and(|proof| proof.is_whole()) {
        true => ExitCode::SUCCESS,
        false => ExitCode::FAILURE,
    })
}
