// SPDX-License-Identifier: MIT
//! `ustack lock`.

use std::process::ExitCode;

use anyhow::{ensure, Result};
use ustack::live::events::EventSpec;
use ustack::live::tracefs::Tracefs;
use ustack::output::lock_table::Style;
use ustack::{Key, Mode, Namer, Session};

use crate::args::Lock;
use crate::results::{row_limit, Results, Text};
use crate::source::{self, Recording};

pub fn run(args: &Lock) -> Result<ExitCode> {
    let style = Style {
        order: args.key,
        limit: row_limit(args.entries),
        separator: args.field_separator.clone(),
    };
    let title = args
        .input
        .as_deref()
        .map_or_else(|| source::title(&args.watch), source::file_title);
    let results = Results::new(
        Text::Locks(style),
        keys(args)?,
        &args.files,
        format!("lock waits: {title}"),
    )?;
    let mut session = Session::new(Mode::Locks {
        by_address: args.lock_addr,
    });
    let outcome = match &args.input {
        Some(path) => source::read_file(
            path,
            args.kallsyms.as_deref(),
            &args.watch.cgroups,
            args.lock_cgroup,
            &mut session,
        )?,
        None => {
            let plan = source::plan(events()?, &args.watch, args.lock_cgroup);
            Recording::start(plan, &args.watch, &mut session)?.run_to_end(&mut session)?
        }
    };
    results.conclude(&session, &mut Namer::default(), outcome)
}

fn keys(args: &Lock) -> Result<Vec<Key>> {
    let groupings = [
        (args.threads, &[Key::ThreadId, Key::Comm][..]),
        (args.lock_addr, &[Key::LockAddress, Key::LockSymbol]),
        (args.lock_cgroup, &[Key::Cgroup]),
    ];
    let mut chosen = groupings
        .into_iter()
        .filter_map(|(wanted, keys)| wanted.then_some(keys));
    let mut keys = chosen
        .next()
        .unwrap_or(&[Key::LockKind, Key::LockCaller])
        .to_vec();
    ensure!(
        chosen.next().is_none(),
        "-t, -l and --lock-cgroup exclude each other; give only one"
    );
    keys.extend(args.call_graph.then_some(Key::UserStack));
    Ok(keys)
}

/// The end comes first, so that no wait can begin before its end is watched.
fn events() -> Result<Vec<EventSpec>> {
    let tracefs = Tracefs::find()?;
    let ends = tracefs.tracepoints("lock:contention_end")?.into_iter();
    let ends = ends.map(|event| EventSpec {
        wants_stacks: false,
        ..event
    });
    Ok(ends
        .chain(tracefs.tracepoints("lock:contention_begin")?)
        .collect())
}
