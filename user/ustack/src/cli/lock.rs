// SPDX-License-Identifier: MIT
//! `ustack lock`.

use std::process::ExitCode;

use anyhow::{ensure, Result};
use ustack::live::events::EventSpec;
use ustack::live::tracefs::Tracefs;
use ustack::output::lock_table::Style;
use ustack::{locks, Key, Mode, Namer, Session};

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
    for name in &args.type_filter {
        ensure!(
            locks::covered_by(std::slice::from_ref(name)) != (false, false),
            "no lock has the type {name}; use one from the column `type`, such as futex, mutex, spinlock or rwsem"
        );
    }
    session.lock_types.clone_from(&args.type_filter);
    session.needs_blocked_stacks = args.call_graph || !args.files.outputs.is_empty();
    results.prepare(&mut session, args.input.is_none())?;
    let outcome = match &args.input {
        Some(path) => source::read_file(
            path,
            args.kallsyms.as_deref(),
            &args.watch.cgroups,
            args.lock_cgroup,
            &mut session,
        )?,
        None => {
            let plan = source::plan(events(args)?, &args.watch, args.lock_cgroup);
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

/// An end comes first, so that no wait can begin before its end is watched.
fn events(args: &Lock) -> Result<Vec<EventSpec>> {
    let tracefs = Tracefs::find()?;
    let find = |names: &[&str], begin: &str| {
        let mut events = Vec::new();
        for name in names.iter().chain([&begin]) {
            let wants_stacks = *name == begin;
            events.extend(
                tracefs
                    .tracepoints(name)?
                    .into_iter()
                    .map(|event| EventSpec {
                        wants_stacks,
                        ..event
                    }),
            );
        }
        anyhow::Ok(events)
    };
    let (wants_kernel, wants_futexes) = locks::covered_by(&args.type_filter);
    let mut events = Vec::new();
    if wants_kernel {
        events = find(&["lock:contention_end"], "lock:contention_begin")?;
    }
    if wants_futexes {
        let ends = ["syscalls:sys_exit_futex", "sched:sched_waking"];
        match find(&ends[..1 + usize::from(args.call_graph)], "syscalls:sys_enter_futex") {
            Ok(found) => events.extend(found),
            Err(_) if wants_kernel => source::tell("a program's own locks are left out; they need a kernel with CONFIG_FTRACE_SYSCALLS"),
            Err(error) => return Err(error),
        }
    }
    Ok(events)
}
