// SPDX-License-Identifier: MIT
//! No sample is dropped for lack of a name, and a late name takes over the count.

use ustack::perf::record::Record;
use ustack::{Key, Mode, Namer};

use crate::support::{
    assert_rows, deferred, deliver, feed, origin, rows, sample_with_stack, seeded, session,
    Program, PID,
};

#[test]
fn a_late_name_takes_over_the_count() {
    let program = Program::build("-Wl,--build-id");
    let (mut session, mut namer) = (session(Mode::Count, &[]), Namer::default());
    program.map_into(&mut session);
    program.shell("mv code away");
    for distance in [0, 1, 1] {
        sample_with_stack(&mut session, &[program.bounded + distance]);
    }
    let unnamed = rows(&session, &mut namer, &[Key::Function]);
    assert!(
        unnamed.len() == 2 && unnamed.iter().all(|(name, _)| name.starts_with("code+0x")),
        "{unnamed:?}"
    );

    program.shell("gcc program.c -Wl,--build-id=0x0badbad0 -o code");
    assert_eq!(
        rows(&session, &mut namer, &[Key::Function]),
        unnamed,
        "another build was used"
    );

    program.shell("mv away code");
    sample_with_stack(&mut session, &[program.bounded + 2]);
    assert_eq!(
        rows(&session, &mut namer, &[Key::Function]),
        [("bounded".into(), 4)]
    );

    program.shell(": >code");
    sample_with_stack(&mut session, &[program.bounded + 3]);
    assert_eq!(
        rows(&session, &mut namer, &[Key::Function]),
        [("bounded".into(), 5)]
    );
}

#[test]
fn samples_keep_the_mappings_of_their_time() {
    let old = Program::build("-no-pie");
    let new = Program::make(
        "sed -i s/bounded/renamed/g program.c; gcc -no-pie program.c -o code; ./code",
    );
    assert_eq!(old.bounded, new.bounded);
    let mut session = session(Mode::Count, &[]);
    for program in [&old, &new] {
        program.map_into(&mut session);
        sample_with_stack(&mut session, &[old.bounded]);
    }
    session.feed(
        0,
        Record::Comm {
            pid: PID,
            tid: PID,
            name: b"next",
            exec: true,
        },
    );
    sample_with_stack(&mut session, &[old.bounded]);
    session.feed(0, Record::Exit { pid: PID, tid: PID });
    session.finish(None);
    let address = format!("{:#x}", old.bounded);
    assert_rows(
        &session,
        &[Key::Function],
        &[(&address, 1), ("bounded", 1), ("renamed", 1)],
    );
}

#[test]
fn totals_hold_at_every_snapshot_for_every_key() {
    let program = Program::build("");
    let (mut session, mut namer, mut random) =
        (session(Mode::Count, &[]), Namer::default(), seeded());
    let mut taken = 0;
    for time in 0..3000 {
        let (tid, cookie) = (PID + random(3) as u32, 1 + random(2));
        match random(20) {
            0 => session.feed(0, Record::Exit { pid: PID, tid }),
            1 => session.feed(
                0,
                Record::Fork {
                    pid: PID,
                    tid,
                    parent_pid: PID,
                    parent_tid: PID,
                },
            ),
            2 => session.feed(
                0,
                Record::Comm {
                    pid: PID,
                    tid,
                    name: &[random(256) as u8],
                    exec: random(2) == 0,
                },
            ),
            3 => program.map_into(&mut session),
            4..8 => deliver(
                &mut session,
                tid,
                cookie,
                &[program.bounded + random(30), random(3)][..random(3) as usize],
            ),
            _ => {
                feed(
                    &mut session,
                    0,
                    origin(tid, time * 100_000_000),
                    deferred(cookie),
                    &[],
                );
                taken += 1;
            }
        }
        assert_eq!(session.taken, taken);
        if time % 50 == 0 {
            for key in <Key as clap::ValueEnum>::value_variants() {
                rows(&session, &mut namer, &[*key]);
            }
        }
    }
}

#[test]
fn a_long_system_call_does_not_hold_each_sample() {
    let mut session = session(Mode::Count, &[]);
    for time in 0..10_000 {
        feed(&mut session, 0, origin(PID, time), deferred(1), &[]);
    }
    assert!(session.counts().count() < 10);
    deliver(&mut session, PID, 1, &[0x10]);
    assert_rows(&session, &[Key::Stack], &[("[cut];0x10", 10_000)]);
}
