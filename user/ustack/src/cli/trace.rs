// SPDX-License-Identifier: MIT
//! `ustack trace`.

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use anyhow::{ensure, Context, Result};
use rustc_hash::FxHashSet;
use ustack::live::events::EventSpec;
use ustack::live::probes::Probes;
use ustack::live::sites::{self, Lines, Place, Site};
use ustack::live::{encoding, tracefs::Tracefs};
use ustack::output::table::write_frame;
use ustack::text::matches;
use ustack::{Key, Mode, Namer, Session, Timing};

use crate::args::Trace;
use crate::results::{row_limit, Results, Text};
use crate::source::{self, Recording};

/// The kernel takes tens of milliseconds to remove each probe.
const MAX_PROBES: usize = 256;
const SLOWEST_STACKS: usize = 5;
const SYSCALL_EXIT: &str = "syscalls:sys_exit_";

pub fn run(args: &Trace) -> Result<ExitCode> {
    let files = &args.files;
    let counts = args.summary
        || args.latency
        || !args.view.sort.is_empty()
        || !files.outputs.is_empty()
        || files.format.is_some()
        || args.view.selection().root.is_some()
        || !args.view.focus.is_empty()
        || !args.view.ignore.is_empty();
    let mut session = match () {
        () if args.latency => Session::timed(Timing::Latency),
        () if counts => Session::new(Mode::Count),
        () => Session::new(Mode::Trace),
    };
    session.narrow = args.view.narrow();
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
        let name = spec.strip_suffix("%return");
        let function = name.unwrap_or(spec);
        // That is how bpftrace names them.
        let function = function
            .strip_prefix("kprobe:")
            .or(function.strip_prefix("uprobe:"))
            .unwrap_or(function);
        let found = sites::find(function, &session.tables.kernel, lines)?;
        if args.latency {
            sites.push((
                sites::find(function, &session.tables.kernel, lines)?,
                name.is_none(),
            ));
        }
        sites.push((found, name.is_some()));
    }
    if args.list {
        if args.events.is_empty() && args.probes.is_empty() {
            return list_events(None);
        }
        list(&events, sites.iter().flat_map(|(found, _)| found))?;
        return Ok(ExitCode::SUCCESS);
    }

    ensure!(
        !events.is_empty() || !sites.is_empty(),
        "nothing to trace; name a tracepoint with -e, or a function with --probe"
    );
    let mut results = Results::of_view(&args.view, files, source::title(&args.watch))?;
    if let Text::Functions { limit } = results.text {
        (results.text, results.keys) = (Text::Rows { limit }, vec![Key::Comm, Key::Stack]);
    }
    if args.latency {
        results.text = Text::Latency {
            limit: row_limit(args.view.entries.unwrap_or(SLOWEST_STACKS)),
        };
        results.keys.retain(|key| !key.is_stack());
        let stack = args.view.keys().into_iter().find(|key| key.is_stack());
        results.keys.push(stack.unwrap_or(Key::Stack));
        events = with_exits(events)?;
    }
    results.prepare(&mut session, true)?;
    // Declared before the recording, so that it is dropped after it.
    let _probes = install(sites, args.arguments.into(), &mut events)?;
    if args.latency {
        for event in &mut events {
            event.wants_stacks =
                !event.name.ends_with("__return") && !event.name.starts_with(SYSCALL_EXIT);
        }
        // Returns come first, so that no call can begin before its end is watched.
        events.sort_by_key(|event| event.wants_stacks);
    }
    ensure!(
        args.filter.is_none() || events.iter().all(|event| event.format.is_some()),
        "--filter works on tracepoints and probes only; leave the other events out"
    );
    // Printing an event must not cause another.
    session.ignored_pid = Some(std::process::id());
    session.event_filter.clone_from(&args.filter);
    session.sample_limit = args.max_events.unwrap_or(u64::MAX);
    let plan = source::plan(events, &args.watch, args.view.keys().contains(&Key::Cgroup));
    let mut recording = Recording::start(plan, &args.watch, &mut session)?;
    let mut namer = args.view.namer();
    if counts {
        let outcome = recording.run_to_end(&mut session)?;
        return results.conclude(&session, &mut namer, outcome);
    }
    namer.inlines = results.inlines;
    while recording.pump(&mut session) {
        print_occurrences(&mut session, &mut namer)?;
    }
    let outcome = recording.finish(&mut session)?;
    print_occurrences(&mut session, &mut namer)?;
    results.destinations.clear();
    results.conclude(&session, &mut namer, outcome)
}

fn with_exits(mut events: Vec<EventSpec>) -> Result<Vec<EventSpec>> {
    // A pattern may have matched these too.
    let count = events.len();
    events.retain(|event| !event.name.starts_with(SYSCALL_EXIT));
    let remedy =
        "--latency times functions and system calls; use --probe, or -e syscalls:sys_enter_NAME";
    ensure!(count == 0 || !events.is_empty(), remedy);
    for index in 0..events.len() {
        let call = events[index]
            .name
            .strip_prefix("syscalls:sys_enter_")
            .context(remedy)?;
        events.extend(Tracefs::find()?.tracepoints(&format!("{SYSCALL_EXIT}{call}"))?);
    }
    Ok(events)
}

fn address(site: &Site) -> u64 {
    match site.place {
        Place::Kernel { address, .. } => address.0,
        Place::User { address, .. } => address.0,
    }
}

/// Takes the matches of each `--probe`, and whether it is for returns.
fn install(
    mut groups: Vec<(Vec<Site>, bool)>,
    arguments: usize,
    events: &mut Vec<EventSpec>,
) -> Result<Option<Probes>> {
    // Aliases would report each call twice.
    let mut seen = FxHashSet::default();
    for (sites, at_return) in &mut groups {
        sites.retain(|site| seen.insert((site.path.clone(), address(site), *at_return)));
    }
    let count = seen.len();
    ensure!(
        count <= MAX_PROBES,
        "{count} functions match, and the limit is {MAX_PROBES}; narrow the pattern"
    );
    if count == 0 {
        return Ok(None);
    }
    let mut probes = Probes::new()?;
    probes.arguments = arguments;
    for (sites, at_return) in &groups {
        let mut refusals = Vec::new();
        for site in sites {
            match if *at_return {
                probes.install_return(site)
            } else {
                probes.install(site)
            } {
                Ok(event) => events.push(event),
                Err(error) => refusals.push(error),
            }
        }
        match (refusals.len(), refusals.into_iter().next()) {
            (refused, Some(first)) if refused == sites.len() => return Err(first),
            (refused, Some(first)) => source::tell(&format!(
                "skipped {refused} of {} matches; {first}",
                sites.len()
            )),
            (_, None) => {}
        }
    }
    Ok(Some(probes))
}

/// Prints the events whose names hold `pattern`.
pub fn list_events(pattern: Option<&str>) -> Result<ExitCode> {
    let tracepoints = Tracefs::find().inspect_err(|error| source::tell(&error.to_string()));
    let names = encoding::known()
        .map(|(name, _)| name)
        .chain(tracepoints.iter().flat_map(Tracefs::names));
    let pattern = format!("*{}*", pattern.unwrap_or_default());
    let lines: String = names
        .filter(|name| matches(&pattern, name))
        .map(|name| name + "\n")
        .collect();
    io::stdout().write_all(lines.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

fn list<'a>(events: &[EventSpec], sites: impl Iterator<Item = &'a Site>) -> io::Result<()> {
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
