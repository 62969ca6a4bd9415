// SPDX-License-Identifier: GPL-2.0
//! Runs the installed `ustack` against the booted kernel, as a user would.

mod doctor;
mod dump;
mod folded;
mod lock;
mod machines;
mod names;
mod record;
mod report;
mod shell;
mod top;
mod trace;

fn main() -> std::process::ExitCode {
    let suites = [
        doctor::tests(),
        record::tests(),
        machines::tests(),
        dump::tests(),
        top::tests(),
        names::tests(),
        report::tests(),
        trace::tests(),
        lock::tests(),
    ];
    ustack_ktap::main(suites.into_iter().flatten().collect())
}
