// SPDX-License-Identifier: MIT
//! Names from perf maps and jitdump files.

use std::fs;

use tempfile::TempDir;
use ustack::perf::record::{Chain, Origin, Record};
use ustack::{Key, Mode, Namer};

use crate::recording::{Recording, FIELDS, USER};
use crate::support::{bytes, feed, origin, rows, seeded, session};

#[test]
fn the_newest_line_wins_and_a_child_inherits_it() {
    // No process has such an id.
    let parent = 5_000_000 + std::process::id();
    let name = format!("perf-{parent}.map");
    let map = tempfile::Builder::new()
        .prefix(&name)
        .rand_bytes(0)
        .tempfile_in("/tmp")
        .unwrap();
    fs::write(
        &map,
        "1000 400 wide\n1100 20 same\n1102 20 inner\n1100 40 new\n",
    )
    .unwrap();
    let (mut session, mut namer) = (session(Mode::Count, &[]), Namer::default());
    for (pid, address, exec) in [
        (parent, 0x1104, false),
        (parent, 0x1200, false),
        (parent + 1, 0x1104, false),
        (parent + 2, 0x1104, true),
    ] {
        if pid != parent {
            session.feed(
                0,
                Record::Fork {
                    pid,
                    tid: pid,
                    parent_pid: parent,
                    parent_tid: parent,
                },
            );
        }
        session.feed(
            0,
            Record::Comm {
                pid,
                tid: pid,
                name: b"vm",
                exec,
            },
        );
        let chain = Chain {
            user: &bytes(&[address]),
            ..Chain::default()
        };
        feed(
            &mut session,
            0,
            Origin {
                pid,
                ..origin(pid, 0)
            },
            chain,
            &[],
        );
    }
    let mut names = || format!("{:?}", rows(&session, &mut namer, &[Key::Function]));
    assert_eq!(names(), r#"[("0x1104", 1), ("new", 2), ("wide", 1)]"#);
    fs::write(&map, "1100 40 rewritten\n").unwrap();
    assert_eq!(names(), r#"[("0x1104", 1), ("rewritten", 2), ("wide", 1)]"#);
}

/// `old` is at 0x1000 from time 100 and moves to 0x2000 at 200. `new` takes its place at 300.
fn dump() -> Vec<u8> {
    let load = |time, id, name: &[u8; 8]| {
        [
            &bytes(&[80 << 32, time, 0, 0x1000, 0x1000, 16, id])[..],
            name,
            &[0x90; 16],
        ]
        .concat()
    };
    let header = bytes(&[0x4a69_5444 | 1 << 32, 40 | 62 << 32, 0, 0, 0]);
    let moved = bytes(&[1 | 64 << 32, 200, 0, 0x2000, 0x1000, 0x2000, 16, 1]);
    [
        header,
        load(100, 1, b"old_one\0"),
        moved,
        load(300, 2, b"new_one\0"),
    ]
    .concat()
}

fn recording(directory: &TempDir) -> Recording {
    let mut recording = Recording::new(&[&[1]], &[FIELDS]);
    recording.map(
        USER,
        [0x9000, 0x1000, 0],
        directory.path().join("jit-7.dump").to_str().unwrap(),
    );
    for (time, ip) in [(150, 0x1004), (250, 0x2004), (350, 0x1004)] {
        recording.time = time;
        recording.sample(USER, ip, 1, &[ip]);
    }
    recording
}

#[test]
fn a_dump_names_code_as_it_was_at_each_sample() {
    let directory = TempDir::new().unwrap();
    fs::write(directory.path().join("jit-7.dump"), dump()).unwrap();
    let mut recording = recording(&directory);
    assert_eq!(
        recording.folded("address"),
        "new_one+0x4 2\nold_one+0x4 1\n"
    );
    recording.use_monotonic_clock();
    assert_eq!(
        recording.folded("address"),
        "new_one+0x4 1\nold_one+0x4 2\n"
    );
    let notices = recording.report("-g").1;
    assert!(
        notices.contains("66.7% of stacks are cut at old_one ([jit]): no file backs it")
            && !notices.contains("names"),
        "{notices}"
    );
}

#[test]
fn a_damaged_dump_costs_only_names() {
    let (directory, mut random) = (TempDir::new().unwrap(), seeded());
    let mut recording = recording(&directory);
    recording.use_monotonic_clock();
    let path = directory.path().join("perf.data");
    recording.write(&path);
    for _ in 0..500 {
        let mut dump = dump();
        let at = random(dump.len() as u64) as usize;
        dump[at] = [0, 0xff, random(256) as u8][random(3) as usize];
        fs::write(directory.path().join("jit-7.dump"), dump).unwrap();
        let mut session = ustack::Session::new(Mode::Count);
        _ = ustack::input::read(&path, &mut session, &ustack::Stop::default()).unwrap();
        let rows = rows(&session, &mut Namer::default(), &[Key::Function]);
        assert_eq!(rows.iter().map(|row| row.1).sum::<u64>(), 3);
    }
    fs::remove_file(directory.path().join("jit-7.dump")).unwrap();
    assert!(recording
        .report("-g")
        .1
        .contains("100.0% of samples are in generated code without names"));
}
