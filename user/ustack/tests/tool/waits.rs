// SPDX-License-Identifier: MIT
//! Beginnings and ends of waits are paired.

use ustack::output::lock_table::{self, Order, Style};
use ustack::perf::record::{Chain, Origin, Record};
use ustack::{Key, Mode, Namer, Session, Snapshot};

use crate::support::{
    assert_rows, bytes, deferred, deliver, feed, origin, sample_with_stack, session,
};

const SPINNING_MUTEX: u64 = 33;
const MUTEX: u64 = 32;

fn locks() -> Session {
    let events: [(_, &[_]); 2] = [
        ("contention_begin", &["lock_addr", "flags"]),
        ("contention_end", &["lock_addr"]),
    ];
    session(Mode::Locks { by_address: true }, &events)
}

fn begin(session: &mut Session, origin: Origin, lock: u64, flags: u64) {
    feed(session, 1, origin, deferred(1), &[lock, flags]);
}

fn end(session: &mut Session, origin: Origin, lock: u64) {
    feed(session, 2, origin, Default::default(), &[lock]);
}

#[test]
fn locks_pair_by_thread_and_address() {
    let mut session = locks();
    end(&mut session, origin(1, 5), 0xa);
    begin(&mut session, origin(1, 10), 0xa, SPINNING_MUTEX);
    begin(&mut session, origin(2, 11), 0xa, SPINNING_MUTEX);
    begin(&mut session, origin(1, 20), 0xb, 1);
    end(&mut session, origin(1, 23), 0xb);
    begin(&mut session, origin(1, 30), 0xa, MUTEX);
    end(&mut session, origin(2, 41), 0xa);
    end(&mut session, origin(1, 110), 0xa);
    deliver(&mut session, 1, 1, &[0x11]);
    begin(&mut session, origin(2, 120), 0xa, MUTEX);
    session.finish(None);
    let expected = [
        ("1;mutex;[cut];0x11", 100),
        ("1;spinlock;[cut];0x11", 3),
        ("2;mutex;[stack missing]", 30),
    ];
    assert_rows(
        &session,
        &[Key::ThreadId, Key::LockKind, Key::UserStack],
        &expected,
    );
    assert_eq!((session.taken, session.unfinished_waits), (3, 1));
}

#[test]
fn idle_tasks_and_losses_do_not_mix_waits() {
    let mut session = locks();
    let idle = |cpu, time| Origin {
        cpu,
        ..origin(0, time)
    };
    begin(&mut session, idle(0, 0), 0xa, 1);
    begin(&mut session, idle(1, 1), 0xa, 1);
    end(&mut session, idle(1, 3), 0xa);
    end(&mut session, idle(0, 7), 0xa);
    begin(&mut session, origin(1, 10), 0xa, 1);
    session.feed(0, Record::Lost(1));
    begin(&mut session, origin(1, 1000), 0xa, 1);
    end(&mut session, origin(1, 1001), 0xa);
    assert_rows(&session, &[Key::ThreadId], &[("0", 9), ("1", 1)]);
}

#[test]
fn csv_is_sorted_limited_and_inert() {
    let mut session = locks();
    for (tid, name, waits) in [
        (1, "=1+1", &[9][..]),
        (2, "a,\"b\"\n", &[1, 2, 3]),
        (3, "plain", &[2, 2]),
    ] {
        session.feed(
            0,
            Record::Comm {
                pid: tid,
                tid,
                name: name.as_bytes(),
                exec: false,
            },
        );
        for &wait in waits {
            begin(&mut session, origin(tid, 0), 0xa, 1);
            end(&mut session, origin(tid, wait), 0xa);
        }
    }
    let csv = |order, limit| {
        let (mut namer, mut out) = (Namer::default(), Vec::new());
        let snapshot = Snapshot::take(&session, &mut namer, &[Key::Comm]);
        lock_table::write(
            &snapshot,
            &namer,
            &Style {
                order,
                limit,
                separator: Some(",".into()),
            },
            &mut out,
        )
        .unwrap();
        String::from_utf8(out).unwrap()
    };
    let (titles, quoted) = (
        "contended,total wait,max wait,avg wait,comm",
        r#"3,6,3,2,"a,""b""\x0a""#,
    );
    assert_eq!(
        csv(Order::WaitTotal, 2),
        format!("{titles}\n1,9,9,9,'=1+1\n{quoted}\n")
    );
    assert_eq!(
        csv(Order::Contended, 2),
        format!("{titles}\n{quoted}\n2,4,2,2,plain\n")
    );
}

#[test]
fn off_cpu_counts_blocking_but_not_preemption() {
    let mut session = session(Mode::OffCpu, &[]);
    for (tid, preempted) in [(1, false), (2, true), (3, false)] {
        feed(&mut session, 0, origin(tid, 10), deferred(1), &[]);
        session.feed(
            0,
            Record::Switch {
                origin: origin(tid, 11),
                out: true,
                preempted,
            },
        );
    }
    for tid in [1, 2] {
        session.feed(
            0,
            Record::Switch {
                origin: origin(tid, 60),
                out: false,
                preempted: false,
            },
        );
        deliver(&mut session, tid, 1, &[0x11]);
    }
    session.finish(Some(100));
    assert_rows(
        &session,
        &[Key::ThreadId, Key::Stack],
        &[("1;[cut];0x11", 50), ("3;[stack missing]", 90)],
    );
}

#[test]
fn a_task_still_asleep_on_a_lock_counts_up_to_the_end() {
    let mut session = locks();
    for (tid, time, flags) in [(1, 10, SPINNING_MUTEX), (2, 10, 1), (3, 101, MUTEX)] {
        let chain = Chain {
            user: &bytes(&[0x11]),
            ..Chain::default()
        };
        feed(&mut session, 1, origin(tid, time), chain, &[0xa, flags]);
    }
    session.finish(Some(100));
    let keys = [Key::ThreadId, Key::UserStack];
    assert_rows(&session, &keys, &[("1;[cut];0x11", 90)]);
    assert_eq!(session.unfinished_waits, 2);
}

#[test]
fn a_stack_taken_at_once_that_fills_its_record_is_too_deep() {
    let mut session = session(Mode::Count, &[]);
    session.events[0].defers = false;
    sample_with_stack(&mut session, &[1, 2]);
    sample_with_stack(&mut session, &[1, 2, 3]);
    let expected = [("[cut: max_stack];0x3;0x2;0x1", 1), ("[cut];0x2;0x1", 1)];
    assert_rows(&session, &[Key::UserStack], &expected);
}
