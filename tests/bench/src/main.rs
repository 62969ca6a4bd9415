// SPDX-License-Identifier: GPL-2.0
//! The benchmarks that need a booted kernel. `tests/bench/run` has each section measured in both
//! kernels under `--icount`, where a nanosecond is an instruction, and then reported. The tool's
//! section is timed on the host.

mod cliffs;
mod cost;
mod figures;
mod ftrace;
mod memory;
mod module;
mod overhead;
mod runtimes;
mod sample;
mod stacks;
mod table;
mod tool;
mod tracers;
mod work;

use std::process::ExitCode;

use ustack_ktap::{Context, Failure, Outcome};

use figures::Figures;
use table::Table;

const USAGE: &str = "usage: ustack-guest-bench measure SECTION | report SECTION RUST_FILE C_FILE \
    | tool DIRECTORY | collapse";

struct Section {
    /// Prints the running kernel's figures.
    measure: fn() -> Outcome,
    /// Compares the figures of two kernels: mostly `rust`, then `c`.
    report: fn(&Figures, &Figures) -> Outcome<Vec<Table>>,
}

fn section(name: &str) -> Option<Section> {
    let section = |measure, report| Some(Section { measure, report });
    match name {
        "sample" => section(sample::measure, sample::report),
        "cliffs" => section(cliffs::measure, cliffs::report),
        "cost" => section(cost::measure, cost::report),
        "fixes" => section(cost::measure, cost::report_fixes),
        "tracers" => section(tracers::measure, tracers::report),
        "ftrace" => section(ftrace::measure, ftrace::report),
        "memory" => section(memory::measure, memory::report),
        "module" => section(module::measure, module::report),
        "overhead" => section(overhead::measure, overhead::report),
        "runtimes" => section(runtimes::measure, runtimes::report),
        "stacks" => section(stacks::measure, stacks::report),
        _ => None,
    }
}

/// Whether every target was met.
fn run(arguments: &[&str]) -> Outcome<bool> {
    let section = |name| section(name).context(format_args!("section {name}"));
    let tables = match *arguments {
        ["measure", name] => return (section(name)?.measure)().map(|()| true),
        ["collapse"] => return tool::collapse().map(|()| true),
        ["report", name, rust, c] => {
            (section(name)?.report)(&Figures::read(rust)?, &Figures::read(c)?)?
        }
        ["tool", directory] => tool::report(directory)?,
        _ => return Err(Failure::Broken(USAGE.into())),
    };
    tables.iter().for_each(|table| println!("{table}"));
    Ok(tables.iter().all(Table::is_met))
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
