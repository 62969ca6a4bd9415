// SPDX-License-Identifier: MIT
//! Waits for a program's own locks, and who ended them.

use ustack::output::lock_table::{self, Order, Style, Wakers};
use ustack::{Key, Mode, Namer, Session, Snapshot};

use crate::support::{assert_rows, deferred, deliver, feed, origin, session, Program};

const WAIT: u64 = 128;
const WAKE: u64 = 129;
const EAGAIN: u64 = -11i64 as u64;

fn futexes() -> Session {
    let events: [(_, &[_]); 3] = [
        ("sys_enter_futex", &["uaddr", "op", "val"]),
        ("sys_exit_futex", &["ret"]),
        ("sched_waking", &["common", "pid"]),
    ];
    session(Mode::Locks { by_address: true }, &events)
}

/// The call's time is also its cookie.
fn call(session: &mut Session, tid: u32, time: u64, fields: [u64; 3]) {
    feed(session, 1, origin(tid, time), deferred(time), &fields);
}

fn leave(session: &mut Session, tid: u32, time: u64, result: u64) {
    feed(session, 2, origin(tid, time), Default::default(), &[result]);
}

#[test]
fn a_wait_is_joined_to_the_thread_that_woke_it() {
    for waiter_is_first in [true, false] {
        let mut session = futexes();
        call(&mut session, 1, 10, [0xa0, WAIT, 2]);
        // This one never sleeps, and the next wakes nobody: an interrupt does, during its call.
        call(&mut session, 2, 11, [0xa0, WAIT, 2]);
        leave(&mut session, 2, 12, EAGAIN);
        call(&mut session, 2, 20, [0xa0, WAKE, 1]);
        feed(
            &mut session,
            3,
            origin(2, 21),
            Default::default(),
            &[0x08 << 16, 1],
        );
        leave(&mut session, 2, 22, 0);
        deliver(&mut session, 2, 20, &[0x22]);
        call(&mut session, 3, 30, [0xa0, WAKE, 1]);
        feed(&mut session, 3, origin(3, 31), Default::default(), &[0, 1]);
        let mut ends = [(1, 10, 0x11), (3, 30, 0x33)];
        ends.rotate_left(usize::from(!waiter_is_first));
        for (tid, cookie, frame) in ends {
            leave(&mut session, tid, 110, 0);
            assert_eq!(
                session.counts().map(|(_, stat)| stat.count).sum::<u64>(),
                session.taken
            );
            deliver(&mut session, tid, cookie, &[frame]);
        }
        call(&mut session, 4, 150, [0xb0, WAIT, 7]);
        session.finish(Some(200));

        let (keys, mut namer, mut out) = (
            [Key::LockKind, Key::UserStack],
            Namer::default(),
            Vec::new(),
        );
        let style = Style {
            order: Order::WaitTotal,
            limit: 9,
            separator: Some(",".into()),
        };
        let (snapshot, wakers) = (
            Snapshot::take(&session, &mut namer, &keys),
            Wakers::of(&session, &mut namer, &keys),
        );
        lock_table::write_with_wakers(&snapshot, &namer, &style, &wakers, &mut out).unwrap();
        let expected = "contended,total wait,max wait,avg wait,type,stack,waker\n\
            1,100,100,100,futex:mutex,\"[cut];0x11\",\"[cut];0x33\"\n\
            1,50,50,50,futex,[stack missing],\n";
        assert_eq!(String::from_utf8(out).unwrap(), expected);
    }
}

#[test]
fn a_futex_is_named_by_its_variable_its_kind_and_its_caller() {
    for flags in ["", "-fuse-ld=lld", "-no-pie"] {
        let program = Program::make(&format!(
            "echo 'long locks[4]; void pthread_rwlock_x(void) {{}} void pthread_cond_x(void) {{}}' >>program.c
             gcc program.c -o code {flags}; ./code"
        ));
        let address = |name| {
            let line = program.shell(&format!("nm code | grep ' {name}$'"));
            u64::from_str_radix(&line[..16], 16).unwrap()
        };
        let at = |name| address(name) + program.distant - address("distant");
        let mut sessions = [futexes(), futexes()];
        sessions[1].lock_types = vec!["futex:c*".into()];
        for session in &mut sessions {
            program.map_into(session);
            for (time, lock, function) in [
                (10, at("locks") + 8, "pthread_rwlock_x"),
                (20, 0x10, "pthread_cond_x"),
            ] {
                call(session, 1, time, [lock, WAIT, 0]);
                leave(session, 1, time + 5, 0);
                deliver(session, 1, time, &[at(function), program.distant + 1]);
            }
        }
        let keys = [Key::LockKind, Key::LockSymbol, Key::LockCaller];
        assert_rows(
            &sessions[0],
            &keys,
            &[("futex:rwlock;locks+0x8;distant+0x1", 5)],
        );
        assert_rows(
            &sessions[1],
            &keys,
            &[("futex:cond;[dynamic] in [unknown] (4100000);distant+0x1", 5)],
        );
        assert_eq!(sessions[0].unwanted_waits, 1);
    }
}
