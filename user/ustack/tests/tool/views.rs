// SPDX-License-Identifier: MIT
//! Narrowed views, files read back, and what perf's users type.

use std::fs;

use tempfile::TempDir;
use ustack::perf::record::Origin;
use ustack::profile::Frame;
use ustack::selection::Selection;
use ustack::{Key, Mode, Namer, Snapshot};

use crate::recording::{Recording, FIELDS, USER};
use crate::support::{feed, seeded, session, ustack};

const FOLDED: &str =
    "pool;[cut: no_rule];wait 5\nweb;main;log;write 1\nweb;main;serve;parse (inlined);write 3\n";

fn directory() -> TempDir {
    let directory = TempDir::new().unwrap();
    fs::write(directory.path().join("in"), FOLDED).unwrap();
    directory
}

#[test]
fn views_are_narrowed_by_thread_and_function() {
    let directory = directory();
    for (options, expected) in [
        ("-g", FOLDED),
        ("--comms p*", "pool;[cut: no_rule];wait 5\n"),
        ("--focus parse -s function", "write 3\n"),
        ("--ignore wait --ignore serve -s function", "write 1\n"),
        (
            "--callers write --no-inline",
            "write;log;main;web 1\nwrite;serve;main;web 3\n",
        ),
        ("--callees serve", "serve;parse (inlined);write 3\n"),
    ] {
        let (_, out, err) = ustack(
            directory.path(),
            &format!("report in --format folded {options}"),
        );
        assert_eq!(out, expected, "{options}: {err}");
    }
}

#[test]
fn a_time_span_has_both_its_ends() {
    let mut recording = Recording::new(&[&[1]], &[FIELDS]);
    for tenths in 1..=4 {
        recording.time = 9_000_000_000_000_000 + tenths * 100_000_000 - 1;
        recording.sample(USER, tenths, 1, &[]);
    }
    assert_eq!(
        recording.folded("function --time 9000000.2,9000000.3"),
        "0x2 1\n0x3 1\n"
    );
    assert_eq!(
        recording.folded("function --time 9000000.300000001,"),
        "0x4 1\n"
    );
}

#[test]
fn pprof_is_read_back_and_damage_is_refused() {
    let directory = directory();
    assert_eq!(ustack(directory.path(), "report in -o a.pb.gz").0, Some(0));
    let (_, out, err) = ustack(directory.path(), "report a.pb.gz --format folded");
    assert_eq!(out, FOLDED);
    assert_eq!(
        err,
        "ustack: 9 samples, 0 lost, 44.4% of user stacks whole; 5 cut (no_rule)\n"
    );

    crate::support::shell(directory.path(), "gunzip a.pb.gz");
    let (path, mut random, mut refused) = (directory.path().join("a.pb"), seeded(), 0);
    let whole = fs::read(&path).unwrap();
    for _ in 0..500 {
        let mut damaged = whole.clone();
        damaged[random(whole.len() as u64) as usize] = random(256) as u8;
        fs::write(&path, damaged).unwrap();
        let mut session = ustack::Session::new(Mode::Count);
        refused +=
            u32::from(ustack::input::read(&path, &mut session, &ustack::Stop::default()).is_err());
        Snapshot::take(&session, &mut Namer::default(), &[Key::Stack]);
    }
    assert!((100..500).contains(&refused), "{refused}");
}

#[test]
fn idle_time_comes_last_and_interrupts_are_not_idle() {
    let mut session = session(Mode::Count, &[]);
    feed(&mut session, 0, Origin::default(), Default::default(), &[]);
    let mut context = *session.counts().next().unwrap().0;
    for name in [
        "pv_native_safe_halt",
        "default_idle",
        "default_idle",
        "net_rx_action",
    ] {
        let frame = session
            .tables
            .frames
            .intern(Frame::KernelFunction(name.into()));
        context.kernel = session.tables.stacks.intern([frame].into());
        session.add(context);
    }
    let (mut selection, mut namer, mut out) = (Selection::default(), Namer::default(), Vec::new());
    selection.sums_idle = true;
    let snapshot = Snapshot::select(&session, &mut namer, &[Key::Stack], &selection);
    ustack::output::table::write_functions(&snapshot, &namer, 2, &mut out).unwrap();
    let table = String::from_utf8(out).unwrap();
    assert!(
        table.contains("net_rx_action") && table.ends_with("3  [idle]\n"),
        "{table}"
    );
}

#[test]
fn perf_habits_get_a_hint() {
    let directory = directory();
    for (arguments, hint) in [
        ("record --call-graph dwarf -- true", "leave out `dwarf`"),
        ("lock contention -a", "leave out `contention`"),
        ("record -p 1 486 -d 1s", "use commas"),
        ("record -p no-such-name", "no process no-such-name"),
        ("trace -- ls", "--probe"),
        ("report in -C 1", "--sample-cpu"),
        ("report in --time 1,2", "needs a perf.data"),
        ("report in --focus nonesuch", "no stack is left"),
        ("annotate -i in write", "perf.data"),
        ("report in -o in.data", "only a recording"),
        ("report in -s state", "--wall"),
        ("report in --wall", "not a perf.data"),
        ("lock -Y nonesuch", "no lock has the type"),
        ("trace -e page-faults --latency", "sys_enter_NAME"),
        ("diff in in -s stack", "-o FILE.svg"),
    ] {
        let (code, out, err) = ustack(directory.path(), arguments);
        assert!(
            code == Some(1) && out.is_empty() && err.contains(hint),
            "{arguments}: {err}"
        );
    }
}

/// A program of an earlier release matches on all of these, so this must keep compiling.
#[test]
fn modes_and_keys_do_not_grow() {
    use ustack::{Key::*, Mode::*};
    let (Count | Trace | OffCpu | Locks { .. }) = Count;
    let (Stack | UserStack | KernelStack | Function | Symbol | Address | Module | Comm | Thread
    | Process | Cgroup | LockKind | LockCaller | LockAddress | LockSymbol | ThreadId) = Stack;
    assert_eq!(ustack::Key::STATE, LockKind);
}
