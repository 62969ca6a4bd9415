// SPDX-License-Identifier: MIT
//! `ustack trace`.

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use anyhow::{ensure, Result};
use rustc_hash::FxHashSet;
use ustack::live::events::EventSpec;
use ustack::live::probes::Probes;
use ustack::live::sites::{self, Lines, Place, Site};
use ustack::output::table::write_frame;
use ustack::{Key, Mode, Namer, Session};

use crate::args::Trace;
use crate::results::{Results, Text};
use crate::source::{self, Recording};

/// The kernel takes tens of milliseconds to remove each probe.
const MAX_PROBES: usize = 256;

pub fn run(args: &Trace) -> Result<ExitCode> {
    let files = &args.files;
    let counts = args.summary
        || !args.view.sort.is_empty()
        || !files.outputs.is_empty()
        || files.format.is_some();
    let mut session = Session::new(if counts { Mode::Count } else { Mode::Trace });
    let mut events = source::parse_events(&args.events, None)?;
    let lines = if args.list {
        Lines::Find {
            vmlinux: args.vmlinux.as_deref(),
        }
    } else {
        Lines::Skip
    };
    let mut sites = Vec::new();
    for spec in &args.probes {
        sites.extend(sites::find(spec, &session.tables.kernel, lines)?);
    }
    if args.list {
        list(&events, &sites)?;
        return Ok(ExitCode::SUCCESS);
    }

    let mut results = Results::of_view(&args.view, files, source::title(&args.watch))?;
    if let Text::Functions { limit } = results.text {
        (results.text, results.keys) = (Text::Rows { limit }, vec![Key::Comm, Key::Stack]);
    }
    // Declared before the recording, so that it is dropped after it.
    let _probes = install(sites, &mut events)?;
    // Printing an event must not cause another.
    session.ignored_pid = Some(std::process::id());
    session.sample_limit = args.max_events.unwrap_or(u64::MAX);
    let plan = source::plan(events, &args.watch, args.view.sort.contains(&Key::Cgroup));
    let mut recording = Recording::start(plan, &args.watch, &mut session)?;
    let mut namer = Namer::default();
    if counts {
        let outcome = recording.run_to_end(&mut session)?;
        return results.conclude(&session, &mut namer, outcome);
    }
    while recording.pump(&mut session) {
        print_occurrences(&mut session, &mut namer)?;
    }
    let outcome = recording.finish(&mut session)?;
    print_occurrences(&mut session, &mut namer)?;
    results.destinations.clear();
    results.conclude(&session, &mut namer, outcome)
}

fn address(site: &Site) -> u64 {
    match site.place {
        Place::Kernel { address, .. } => address.0,
        Place::User { address, .. } => address.0,
    }
}

fn install(mut sites: Vec<Site>, events: &mut Vec<EventSpec>) -> Result<Option<Probes>> {
    // Aliases would report each call twice.
    let mut seen = FxHashSet::default();
    sites.retain(|site| seen.insert((site.path.clone(), address(site))));
    let count = sites.len();
    ensure!(
        count <= MAX_PROBES,
        "{count} functions match, and the limit is {MAX_PROBES}; narrow the pattern"
    );
    if sites.is_empty() {
        return Ok(None);
    }
    let mut probes = Probes::new()?;
    for site in &sites {
        events.push(probes.install(site)?);
    }
    Ok(Some(probes))
}

fn list(events: &[EventSpec], sites: &[Site]) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    for event in events {
        writeln!(out, "{}", event.name)?;
    }
    for site in sites {
        let source = site
            .source
            .as_ref()
            .map(|source| format!("  {source}"))
            .unwrap_or_default();
        writeln!(
            out,
            "{:#018x}  {} ({}){source}",
            address(site),
            site.name,
            site.path
        )?;
    }
    out.flush()
}

fn print_occurrences(session: &mut Session, namer: &mut Namer) -> io::Result<()> {
    let occurrences = session.take_occurrences();
    let tables = &session.tables;
    if !occurrences.is_empty() {
        namer.refresh(tables);
    }
    let mut out = BufWriter::new(io::stdout().lock());
    for (context, occurrence) in occurrences {
        let (origin, event) = (
            occurrence.origin,
            &session.events[context.event as usize].name,
        );
        let (seconds, microseconds) = (origin.time / 1_000_000_000, origin.time / 1000 % 1_000_000);
        let (name, pid, tid) = (
            &tables.threads[context.thread].name,
            origin.pid as i32,
            origin.tid as i32,
        );
        let line = format!(
            "{name} {pid}/{tid} [{:03}] {seconds}.{microseconds:06}: {event}: {}",
            origin.cpu, occurrence.fields
        );
        writeln!(out, "{}", line.trim_end())?;
        for stack in [context.kernel, context.user] {
            for named in namer.stack(tables, stack).collect::<Vec<_>>() {
                write_frame(
                    &namer.with_offset(named),
                    &namer[named.label].module,
                    &mut out,
                )?;
            }
        }
        if let Some(gap) = namer.gap(tables, &context) {
            write_frame(&namer[gap].name, "", &mut out)?;
        }
        writeln!(out)?;
    }
    out.flush()
}
