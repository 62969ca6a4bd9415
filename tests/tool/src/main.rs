// SPDX-License-Identifier: GPL-2.0
//! Runs the installed `ustack` against the booted kernel, as a user would.

mod folded;
mod lock;
mod names;
mod record;
mod report;
mod shell;
mod top;
mod trace;

fn main() -> std::process::ExitCode {
    let suites = [
        record::tests(),
        top::tests(),
        names::tests(),
        report::tests(),
        trace::tests(),
        lock::tests(),
    ];
    ustack_ktap::main(suites.into_iter().flatten().collect())
}
