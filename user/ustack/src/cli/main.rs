// SPDX-License-Identifier: MIT
//! The `ustack` command.

mod args;
mod diff;
mod doctor;
mod dump;
mod habits;
mod lock;
mod options;
mod results;
mod screen;
mod source;
mod top;
mod trace;

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{anyhow, ensure, Context, Result};
use clap::{CommandFactory, Parser};
use clap_complete::{Generator, Shell};
use ustack::live::events::EventSpec;
use ustack::Key;

use args::{Cli, Command};
use results::Results;
use source::{sampling_session, tell, Recording};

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

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

fn run(mut command: Command) -> Result<ExitCode> {
    habits::accommodate(&mut command)?;
    match command {
        Command::Record(args) => record(&args),
        Command::Report(args) => report(&args),
        Command::Annotate(args) => annotate(&args),
        Command::Diff(args) => diff::run(&args),
        Command::Dump(args) => dump::run(&args),
        Command::Top(args) => top::run(&args),
        Command::Trace(args) => trace::run(&args),
        Command::Lock(args) => lock::run(&args),
        Command::List { pattern } => trace::list_events(pattern.as_deref()),
        Command::Doctor => doctor::run(),
        Command::Generate { directory } => generate(&directory),
        Command::Completions { shell } => {
            io::stdout().write_all(&completions(shell))?;
            Ok(ExitCode::SUCCESS)
        }
        Command::Man { directory } => write_manual(&directory),
    }
}

fn record(args: &args::Record) -> Result<ExitCode> {
    let mut results = Results::of_view(&args.view, &args.files, source::title(&args.watch))?;
    results.selection.sums_idle = true;
    let mut session = sampling_session(args.sampling.off_cpu, args.wall);
    results.prepare(&mut session, true)?;
    session.narrow = args.view.narrow();
    let mut events = source::sampled_events(&args.sampling)?;
    if args.wall {
        events.extend(EventSpec::parse("context-switches", None)?);
    }
    let plan = source::plan(events, &args.watch, args.view.keys().contains(&Key::Cgroup));
    let outcome = Recording::start(plan, &args.watch, &mut session)?.run_to_end(&mut session)?;
    let outcome = outcome.needing_samples(&session);
    results.conclude(&session, &mut args.view.namer(), outcome)
}

fn report(args: &args::Report) -> Result<ExitCode> {
    let results = Results::of_view(&args.view, &args.files, source::file_title(&args.input))?;
    let mut session = sampling_session(args.off_cpu, args.wall);
    results.prepare(&mut session, false)?;
    session.narrow = args.view.narrow();
    session.narrow.times.clone_from(&args.time);
    let by_cgroup = args.view.keys().contains(&Key::Cgroup);
    let outcome = source::read_file(
        &args.input,
        args.kallsyms.as_deref(),
        &args.cgroups,
        by_cgroup,
        &mut session,
    )?;
    let outcome = outcome.needing_samples(&session);
    results.conclude(&session, &mut args.view.namer(), outcome)
}

fn annotate(args: &args::Annotate) -> Result<ExitCode> {
    let mut session = sampling_session(false, false);
    let outcome = source::read_file(&args.input, None, &[], false, &mut session)?;
    let mut out = io::BufWriter::new(io::stdout().lock());
    let is_found = ustack::annotate::write(&session, &args.function, args.no_source, &mut out)?;
    out.flush()?;
    ensure!(is_found, "no sampled address is in {}; see the functions with `ustack report`, and annotate from a perf.data", args.function);
    outcome
        .problem
        .map_or(Ok(ExitCode::SUCCESS), |problem| Err(anyhow!(problem)))
}

fn generate(directory: &Path) -> Result<ExitCode> {
    let code = write_manual(&directory.join("man"))?;
    for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
        let path = directory.join(shell.file_name("ustack"));
        std::fs::write(&path, completions(shell))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(code)
}

fn completions(shell: Shell) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "ustack", &mut script);
    script
}

fn write_manual(directory: &Path) -> Result<ExitCode> {
    std::fs::create_dir_all(directory)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), directory))
        .with_context(|| format!("cannot write to {}", directory.display()))?;
    Ok(ExitCode::SUCCESS)
}
