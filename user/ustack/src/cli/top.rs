// SPDX-License-Identifier: MIT
//! `ustack top`.

use std::io::{self, IsTerminal, Write};
use std::process::{ExitCode, Stdio};
use std::time::{Duration, Instant};

use anyhow::Result;
use ustack::summary::Summary;
use ustack::{Key, Namer, Session};

use crate::args::{Format, Top};
use crate::results::{Results, Text, SCREEN_ROWS};
use crate::source::{self, Recording};

pub fn run(args: &Top) -> Result<ExitCode> {
    let mut results = Results::of_view(&args.view, &args.files, source::title(&args.watch))?;
    results.text = Text::of_view(&args.view, SCREEN_ROWS);
    let has_terminal = io::stdout().is_terminal() && io::stdin().is_terminal();
    let is_interactive =
        has_terminal && !args.stdio && matches!(results.text, Text::Functions { .. });

    let mut session = source::sampling_session(args.sampling.off_cpu, false);
    results.prepare(&mut session, true)?;
    session.narrow = args.view.narrow();
    results.selection.sums_idle = true;
    let events = source::sampled_events(&args.sampling)?;
    let mut plan = source::plan(events, &args.watch, args.view.keys().contains(&Key::Cgroup));
    if let Some(command) = plan.command.as_mut().filter(|_| is_interactive) {
        command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
    }
    let mut recording = Recording::start(plan, &args.watch, &mut session)?;
    let mut namer = args.view.namer();
    let shown = match is_interactive {
        true => crate::screen::show(
            &mut recording,
            &mut session,
            &mut namer,
            &results.selection,
            args.delay,
        ),
        false => print_snapshots(
            &results,
            &mut recording,
            &mut session,
            &mut namer,
            args.delay,
        ),
    };
    let mut outcome = recording.finish(&mut session)?.needing_samples(&session);
    if let Some(error) = shown
        .err()
        .filter(|error| error.kind() != io::ErrorKind::BrokenPipe)
    {
        outcome.problem = Some(format!("cannot show snapshots: {error}; try --stdio"));
    }
    results.conclude(&session, &mut namer, outcome)
}

fn print_snapshots(
    results: &Results,
    recording: &mut Recording,
    session: &mut Session,
    namer: &mut Namer,
    delay: Duration,
) -> io::Result<()> {
    let mut last = Instant::now();
    while recording.pump(session) {
        if last.elapsed() < delay {
            continue;
        }
        namer.refresh(&session.tables);
        results.print(Format::Text, session, namer)?;
        writeln!(io::stdout(), "# {}\n", Summary::of(session, namer))?;
        last = Instant::now();
    }
    Ok(())
}
