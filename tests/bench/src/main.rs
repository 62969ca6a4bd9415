// SPDX-License-Identifier: GPL-2.0
//! The benchmarks that need a booted kernel. `tests/bench/run` has each section measured in both
//! kernels under `--icount`, where a nanosecond is an instruction, and then reported.

mod cgroup;
mod cost;
mod figures;
mod ftrace;
mod ladder;
mod memory;
mod overhead;
mod stacks;
mod table;
mod tracers;
mod work;

use std::process::ExitCode;

use ustack_ktap::{Context, Failure, Outcome};

use figures::Figures;
use table::Table;

const USAGE: &str = "usage: ustack-guest-bench measure SECTION | report SECTION RUST_FILE C_FILE";

struct Section {
    /// Prints the running kernel's figures.
    measure: fn() -> Outcome,
    /// Compares the `rust` kernel's figures with the `c` kernel's.
    report: fn(&Figures, &Figures) -> Outcome<Vec<Table>>,
}

fn section(name: &str) -> Option<Section> {
    let section = |measure, report| Some(Section { measure, report });
    match name {
        "cost" => section(cost::measure, cost::report),
        "tracers" => section(tracers::measure, tracers::report),
        "ftrace" => section(ftrace::measure, ftrace::report),
        "memory" => section(memory::measure, memory::report),
        "overhead" => section(overhead::measure, overhead::report),
        "stacks" => section(stacks::measure, stacks::report),
        _ => None,
    }
}

/// Whether every target was met.
fn run(arguments: &[&str]) -> Outcome<bool> {
    let section = |name| section(name).context(format_args!("section {name}"));
    match *arguments {
        ["measure", name] => (section(name)?.measure)().map(|()| true),
        ["report", name, rust, c] => {
            let tables = (section(name)?.report)(&Figures::read(rust)?, &Figures::read(c)?)?;
            tables.iter().for_each(|table| println!("{table}"));
            Ok(tables.iter().all(Table::is_met))
        }
        _ => Err(Failure::Broken(USAGE.into())),
    }
}

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match run(&arguments.iter().map(String::as_str).collect::<Vec<_>>()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(failure) => {
            eprintln!("ustack-guest-bench: {failure}");
            ExitCode::from(2)
        }
    }
}
