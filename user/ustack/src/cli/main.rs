// SPDX-License-Identifier: MIT
//! The `ustack` command.

mod args;
mod lock;
mod results;
mod screen;
mod source;
mod top;
mod trace;

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser};
use ustack::{Key, Mode, Namer, Session};

use args::{Cli, Command};
use results::Results;
use source::Recording;

fn main() -> ExitCode {
    match run(Cli::parse().command) {
        Ok(code) => code,
        // The reader, such as `head`, has seen enough.
        Err(error) if is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            tell(&format!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

/// Prints a line for the user. Unlike `eprintln!`, it survives a closed terminal.
fn tell(line: &str) {
    _ = writeln!(
        io::stderr(),
        "ustack: {}",
        ustack::text::printable(line.as_bytes())
    );
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Record(args) => record(&args),
        Command::Report(args) => report(&args),
        Command::Top(args) => top::run(&args),
        Command::Trace(args) => trace::run(&args),
        Command::Lock(args) => lock::run(&args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "ustack", &mut script);
            io::stdout().write_all(&script)?;
            Ok(ExitCode::SUCCESS)
        }
        Command::Man { directory } => write_manual(&directory),
    }
}

fn sampling_session(off_cpu: bool) -> Session {
    Session::new(if off_cpu { Mode::OffCpu } else { Mode::Count })
}

fn record(args: &args::Record) -> Result<ExitCode> {
    let results = Results::of_view(&args.view, &args.files, source::title(&args.watch))?;
    let mut session = sampling_session(args.sampling.off_cpu);
    let plan = source::plan(
        source::sampled_events(&args.sampling)?,
        &args.watch,
        args.view.sort.contains(&Key::Cgroup),
    );
    let outcome = Recording::start(plan, &args.watch, &mut session)?.run_to_end(&mut session)?;
    results.conclude(
        &session,
        &mut Namer::default(),
        outcome.needing_samples(&session),
    )
}

fn report(args: &args::Report) -> Result<ExitCode> {
    let results = Results::of_view(&args.view, &args.files, source::file_title(&args.input))?;
    let mut session = sampling_session(args.off_cpu);
    let by_cgroup = args.view.sort.contains(&Key::Cgroup);
    let outcome = source::read_file(
        &args.input,
        args.kallsyms.as_deref(),
        &args.cgroups,
        by_cgroup,
        &mut session,
    )?;
    results.conclude(
        &session,
        &mut Namer::default(),
        outcome.needing_samples(&session),
    )
}

fn write_manual(directory: &Path) -> Result<ExitCode> {
    std::fs::create_dir_all(directory)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), directory))
        .with_context(|| format!("cannot write to {}", directory.display()))?;
    Ok(ExitCode::SUCCESS)
}
