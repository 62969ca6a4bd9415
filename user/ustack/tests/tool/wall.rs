// SPDX-License-Identifier: MIT
//! Elapsed time is shared out among stacks, drawn in two colours, and put on a timeline.

use serde_json::{json, Value};
use ustack::output::{firefox, flame_graph};
use ustack::perf::record::{Chain, Record};
use ustack::selection::Selection;
use ustack::session::Event;
use ustack::{Key, Namer, Session, Snapshot, Timing};

use crate::support::{assert_rows, bytes, feed, origin, rows, seeded, with_events, PID};

const SWITCH: usize = 0;
const CLOCK: usize = 1;
const MS: u64 = 1_000_000;

fn wall() -> Session {
    let mut session = with_events(Session::timed(Timing::Wall), &[]);
    session.events.push(Event {
        marks_switches: false,
        ..session.events[0].clone()
    });
    session.timeline = Some(Vec::new());
    session
}

/// The stack is `leaf`, called from 0x99.
fn sample(session: &mut Session, event: usize, tid: u32, time: u64, leaf: u64) {
    let chain = Chain {
        user: &bytes(&[leaf, 0x99]),
        ..Chain::default()
    };
    feed(session, event, origin(tid, time), chain, &[]);
}

fn switch(session: &mut Session, tid: u32, time: u64, out: bool, preempted: bool) {
    let origin = origin(tid, time);
    session.feed(
        0,
        Record::Switch {
            origin,
            out,
            preempted,
        },
    );
}

/// Thread 1 runs in 0x1, blocks in 0x2 and is preempted in 0x1. Thread 7 is not watched.
fn story() -> Session {
    let mut session = wall();
    sample(&mut session, CLOCK, 1, 100 * MS, 0x1);
    sample(&mut session, CLOCK, 1, 101 * MS, 0x1);
    sample(&mut session, SWITCH, 1, 103 * MS, 0x2);
    switch(&mut session, 1, 103 * MS, true, false);
    switch(&mut session, 7, 103 * MS, false, false);
    switch(&mut session, 7, 110 * MS, true, false);
    switch(&mut session, 1, 153 * MS, false, false);
    sample(&mut session, CLOCK, 1, 154 * MS, 0x1);
    sample(&mut session, SWITCH, 1, 155 * MS, 0x1);
    switch(&mut session, 1, 155 * MS, true, true);
    session.finish(Some(160 * MS));
    session
}

#[test]
fn each_state_has_its_time_and_its_stack() {
    let expected = [
        ("1;[cut];0x99;0x1;[preempted]", 5 * MS),
        ("1;[cut];0x99;0x1;[running]", 4 * MS),
        ("1;[cut];0x99;0x2;[blocked]", 50 * MS),
        ("1;[no user stack];[running]", MS),
    ];
    assert_rows(
        &story(),
        &[Key::ThreadId, Key::Stack, Key::STATE],
        &expected,
    );
}

#[test]
fn each_thread_sums_to_its_elapsed_time_whatever_is_lost() {
    let (mut session, mut random) = (wall(), seeded());
    sample(&mut session, CLOCK, 1, 0, 0x1);
    sample(&mut session, CLOCK, 1, 500, 0x1);
    session.feed(
        0,
        Record::Fork {
            pid: PID,
            tid: 2,
            parent_pid: PID,
            parent_tid: 1,
        },
    );
    for time in 501..=5000 {
        let tid = 1 + random(2) as u32;
        match random(4) {
            event @ (0 | 1) => sample(&mut session, event as usize, tid, time, 1 + random(3)),
            kind => switch(&mut session, tid, time, kind == 2, random(2) == 0),
        }
    }
    session.feed(0, Record::Exit { pid: PID, tid: 2 });
    sample(&mut session, CLOCK, 2, 5100, 0x1);
    session.finish(Some(6000));
    assert_rows(&session, &[Key::ThreadId], &[("1", 6000), ("2", 4500)]);
    assert_eq!(
        rows(&session, &mut Namer::default(), &[Key::STATE]).len(),
        3
    );
}

#[test]
fn frames_that_mostly_waited_are_blue() {
    let (mut namer, mut out) = (Namer::default(), Vec::new());
    let snapshot = Snapshot::take(&story(), &mut namer, &[Key::Stack, Key::STATE]);
    flame_graph::write(&snapshot, &namer, "", "", &mut out).unwrap();
    let graph = String::from_utf8(out).unwrap();
    for (name, is_blue) in [
        ("0x99", true),
        ("[no user stack]", false),
        ("[running]", false),
        ("0x2", true),
        ("[blocked]", true),
        ("[preempted]", true),
    ] {
        let frame = graph.split_once(&format!("<title>{name} (")).unwrap().1;
        let color = frame
            .split_once("rgb(")
            .unwrap()
            .1
            .split_once(')')
            .unwrap()
            .0;
        let parts: Vec<u8> = color.split(',').map(|part| part.parse().unwrap()).collect();
        assert_eq!(parts[2] > parts[0], is_blue, "{name}: {color}");
    }
    assert_eq!(graph.matches("<title>0x99 (").count(), 1);
}

#[test]
fn the_timeline_has_true_times_and_waits_as_markers() {
    let (view, mut out) = ((&[Key::Stack][..], &Selection::default()), Vec::new());
    firefox::write_timeline(&story(), &mut Namer::default(), view, "", &mut out).unwrap();
    let profile: Value = serde_json::from_slice(&out).unwrap();
    let [track] = &profile["threads"].as_array().unwrap()[..] else {
        panic!("{profile}");
    };
    let column = |name: &str| {
        track["samples"][name]
            .as_array()
            .unwrap()
            .iter()
            .map(|cell| cell.as_f64().unwrap())
    };
    assert_eq!(
        (
            column("weight").sum::<f64>(),
            column("threadCPUDelta").sum::<f64>()
        ),
        (60.0, 5000.0)
    );
    assert!(column("time").is_sorted());
    // From the first sample that stands for any time.
    let markers = &track["markers"];
    assert_eq!(
        (&markers["startTime"], &markers["endTime"]),
        (&json!([2.0, 54.0]), &json!([52.0, 59.0]))
    );
    assert_eq!(
        track["stringArray"][markers["name"][0].as_u64().unwrap() as usize],
        "blocked"
    );
}
