// SPDX-License-Identifier: MIT
//! Bad input gets one clear line, and what a damaged file holds is kept.

use std::fs;

use tempfile::TempDir;
use ustack::input::{self, Extent};
use ustack::{Key, Mode, Namer, Session, Stop};

use crate::outputs::trace;
use crate::support::{bytes, rows, seeded, shell, ustack};

const SAMPLES: u64 = 5;
const RECORDS_START: u64 = 104 + 144;

/// A `perf.data` of deferred samples with thread, time and call chain. Each has its own stack.
fn perf_data(piped: bool) -> Vec<u8> {
    let record = |kind: u64, body: &[u64]| {
        bytes(&[&[kind | 2 << 32 | (8 + 8 * body.len() as u64) << 48], body].concat())
    };
    let mut attributes = [0; 16];
    attributes[..6].copy_from_slice(&[1 | 128 << 32, 0, 1, 0x26, 0, 1 << 18 | 3 << 38]);
    let mut records = Vec::new();
    for cookie in 1..=SAMPLES {
        records.extend(record(
            9,
            &[7 | 7 << 32, 2 * cookie, 2, -640i64 as u64, cookie],
        ));
        records.extend(record(
            22,
            &[cookie, 1, cookie, 7 | 7 << 32, 2 * cookie + 1],
        ));
    }
    let magic = u64::from_le_bytes(*b"PERFILE2");
    if piped {
        return [bytes(&[magic, 16]), record(64, &attributes), records].concat();
    }
    let header = [
        magic,
        104,
        144,
        104,
        144,
        RECORDS_START,
        records.len() as u64,
        0,
        0,
        0,
        0,
        0,
        0,
    ];
    [bytes(&header), bytes(&attributes), bytes(&[0, 0]), records].concat()
}

fn read(directory: &TempDir, data: &[u8]) -> Option<(Extent, Session)> {
    let path = directory.path().join("input");
    fs::write(&path, data).unwrap();
    let mut session = Session::new(Mode::Count);
    let extent = input::read(&path, &mut session, &Stop::default()).ok()?;
    rows(
        &session,
        &mut Namer::default(),
        &[Key::Thread, Key::UserStack],
    );
    Some((extent, session))
}

#[test]
fn a_file_cut_anywhere_yields_what_it_holds() {
    let directory = TempDir::new().unwrap();
    for piped in [false, true] {
        let whole = perf_data(piped);
        let start = whole.len() - 96 * SAMPLES as usize;
        for length in 0..=whole.len() {
            let Some((extent, session)) = read(&directory, &whole[..length]) else {
                assert!(length < start, "{length}");
                continue;
            };
            let records = (length - start) / 48;
            assert_eq!(session.taken, records.div_ceil(2) as u64, "{length}");
            // A pipe that ends between two records looks complete.
            let looks_complete =
                length == whole.len() || (piped && (length - start).is_multiple_of(48));
            assert_eq!(extent == Extent::Complete, looks_complete, "{length}");
        }
    }
}

#[test]
fn a_killed_recorder_leaves_a_readable_file() {
    let mut data = perf_data(false);
    data[48..56].fill(0);
    let (extent, session) = read(&TempDir::new().unwrap(), &data).unwrap();
    assert!(extent != Extent::Complete && session.taken == SAMPLES);
}

#[test]
fn damaged_files_never_crash() {
    let (directory, mut random) = (TempDir::new().unwrap(), seeded());
    let mut readable = 0;
    for round in 0..3000 {
        let mut data = perf_data(round % 2 == 0);
        for _ in 0..=random(3) {
            let at = random(data.len() as u64) as usize;
            data[at] = [0, 0xff, random(256) as u8, 1 << random(8)][random(4) as usize];
        }
        readable += u32::from(read(&directory, &data).is_some());
    }
    assert!(readable > 1000, "{readable}");
}

#[test]
fn partial_input_gives_a_result_and_an_error() {
    let directory = TempDir::new().unwrap();
    let (data, text) = (perf_data(false), trace());
    fs::write(directory.path().join("data"), &data[..data.len() - 1]).unwrap();
    fs::write(directory.path().join("text"), &text[..text.len() - 20]).unwrap();
    fs::write(directory.path().join("whole"), &data).unwrap();
    shell(directory.path(), "gzip whole; head -c -4 whole.gz >packed");
    assert_eq!(ustack(directory.path(), "report -i whole.gz").0, Some(0));
    for (name, kept) in [
        ("data", "0x4 1\n"),
        ("text", "a+0x1 2\n"),
        ("packed", "0x5 1\n"),
    ] {
        let (code, out, err) = ustack(
            directory.path(),
            &format!("report --format folded -i {name}"),
        );
        assert!(code == Some(1) && out.contains(kept), "{out}");
        assert!(err.lines().last().unwrap().contains("cut off"), "{err}");
    }
}

#[test]
fn each_mistake_gets_one_line_with_cause_and_remedy() {
    let directory = TempDir::new().unwrap();
    fs::write(directory.path().join("trace"), trace()).unwrap();
    shell(
        directory.path(),
        ": >empty; echo PERFILE2 >stub; echo '# tracer: nop' >idle; grep -av cookie trace >plain; echo old >old.svg",
    );
    for (arguments, cause, remedy) in [
        ("report", "perf.data: No such file", "-i"),
        ("report -i empty -o old.svg", "is empty", "record again"),
        ("report -i /bin/sh", "neither", "perf record"),
        ("report -i stub", "cut off", "record it again"),
        ("report -i .", "directory", "name a file"),
        ("report -i idle", "no events", "userstacktrace_delay"),
        ("report -i plain", "no user stacks", "userstacktrace_delay"),
        ("report -i trace -G web", "which cgroup", "--all-cgroups"),
        ("report -i trace -o a.png", "format of a.png", ".svg"),
        (
            "report -i trace -o nowhere/a.svg",
            "cannot write nowhere/a.svg",
            "-o",
        ),
        (
            "report -i trace --kallsyms empty",
            "no kernel symbols",
            "/proc/kallsyms",
        ),
        (
            "record -e nonesuch -- true",
            "unknown event nonesuch",
            "cpu-clock",
        ),
        ("record -e cycles:z -- true", "unknown modifier", ":u"),
        (
            "trace --probe /bin/sh:nonesuch",
            "no function nonesuch",
            "--list",
        ),
        (
            "trace --probe ./trace:main",
            "not an ELF file",
            "program or library",
        ),
        ("lock -i trace", "not a perf.data", "perf record"),
        ("lock -t -l", "exclude each other", "only one"),
        ("lock -t --lock-cgroup", "exclude each other", "only one"),
        ("lock -l --lock-cgroup", "exclude each other", "only one"),
    ] {
        let (code, out, err) = ustack(directory.path(), arguments);
        assert_eq!(
            (code, &out[..], err.lines().count()),
            (Some(1), "", 1),
            "{arguments}: {err}"
        );
        assert!(
            err.contains(cause) && err.contains(remedy),
            "{arguments}: {err}"
        );
    }
    assert_eq!(shell(directory.path(), "cat old.svg"), "old\n");
}
