// SPDX-License-Identifier: MIT
//! `ustack diff`.

use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{bail, ensure, Context, Result};
use ustack::diff::{self, Change};
use ustack::output::{self, diff::write_graph, diff::write_table};
use ustack::snapshot::Section;
use ustack::{Key, Namer, Session, Snapshot};

use crate::args::Diff;
use crate::results::{cannot_write, row_limit};
use crate::source::{self, file_title};

pub fn run(args: &Diff) -> Result<ExitCode> {
    ensure!(
        !args.sort.iter().any(|key| key.is_stack()),
        "a table cannot compare stacks; draw them with -o FILE.svg"
    );
    if let Some(path) = &args.output {
        ensure!(
            path.extension().is_some_and(|end| end == "svg"),
            "the graph is an SVG file; end its name in .svg"
        );
        output::check_writable(path).map_err(|error| cannot_write(path, &error))?;
    }
    let sessions = [read(&args.before, args)?, read(&args.after, args)?];
    let mut out = BufWriter::new(io::stdout().lock());
    let titles: Vec<_> = args.sort.iter().map(|key| key.title()).collect();
    let events = compare(&sessions, &args.sort)?;
    if let Some(path) = &args.output {
        let title = format!(
            "{} to {}: {}",
            file_title(&args.before),
            file_title(&args.after),
            events[0].0
        );
        let changes = compare(&sessions, &[Key::Comm, Key::Stack])?
            .swap_remove(0)
            .1;
        output::replace(path, |out| write_graph(&changes, &title, out))
            .map_err(|error| cannot_write(path, &error))?;
    }
    for (heading, changes) in &events {
        let real = changes.iter().filter(|change| !change.is_noise).count();
        writeln!(out, "# {heading}; {real} changed beyond sampling noise")?;
        write_table(changes, &titles, row_limit(args.entries), &mut out)?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

fn read(path: &Path, args: &Diff) -> Result<Session> {
    let mut session = source::sampling_session(args.off_cpu, false);
    let outcome = source::read_file(
        path,
        None,
        &[],
        args.sort.contains(&Key::Cgroup),
        &mut session,
    )?;
    if let Some(problem) = outcome.problem {
        bail!(problem);
    }
    ensure!(
        session.taken != 0,
        "{} has no samples; record for longer",
        path.display()
    );
    Ok(session)
}

/// A heading and the changes for each event that both have. There is at least one.
fn compare(sessions: &[Session; 2], keys: &[Key]) -> Result<Vec<(String, Vec<Change>)>> {
    let [(before, old_names), (after, new_names)] = sessions.each_ref().map(|session| {
        let mut namer = Namer::default();
        // Addresses change with each build.
        namer.hides_unresolved = true;
        (Snapshot::take(session, &mut namer, keys).sections, namer)
    });
    let is_only_pair = before.len() == 1 && after.len() == 1;
    let pair = |old: &Section| {
        let new = after
            .iter()
            .find(|new| is_only_pair || new.event == old.event)?;
        let heading = format!(
            "{}: {} samples before, {} after",
            new.event, old.total.count, new.total.count
        );
        Some((
            heading,
            diff::compare([(old, &old_names), (new, &new_names)]),
        ))
    };
    let events: Vec<_> = before.iter().filter_map(pair).collect();
    Some(events)
        .filter(|events| !events.is_empty())
        .context("the recordings have no event in common; record both with the same -e")
}
