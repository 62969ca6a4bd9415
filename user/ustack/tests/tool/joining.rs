// SPDX-License-Identifier: MIT
//! Samples get their own thread's stack, and the kernel's verdict on it.

use ustack::summary::Summary;
use ustack::{Key, Mode, Namer};

use crate::support::{
    assert_rows, deferred, deliver, feed, origin, sample_with_stack, session, PID,
};

#[test]
fn stacks_are_joined_on_thread_and_cookie() {
    let mut session = session(Mode::Count, &[]);
    for (tid, cookie) in [(1, 7), (2, 7), (1, 7), (3, 7), (3, 8)] {
        feed(&mut session, 0, origin(tid, 0), deferred(cookie), &[]);
    }
    assert_rows(
        &session,
        &[Key::Stack],
        &[("[stack missing]", 1), ("[stack pending]", 4)],
    );
    // Twice, as from two CPUs' rings. Then a sample that comes after its stack.
    deliver(&mut session, 1, 7, &[0x11]);
    deliver(&mut session, 1, 7, &[0x11]);
    feed(&mut session, 0, origin(1, 0), deferred(7), &[]);
    deliver(&mut session, 2, 7, &[0x22]);
    deliver(&mut session, 3, 9, &[0x33]);
    session.finish(None);
    assert_rows(
        &session,
        &[Key::Stack],
        &[("[cut];0x11", 3), ("[cut];0x22", 1), ("[stack missing]", 2)],
    );
}

#[test]
fn only_a_whole_walk_that_was_wholly_recorded_is_whole() {
    let mut session = session(
        Mode::Count,
        &[("unwind_user_end", &["cookie", "frames", "end"])],
    );
    for (cookie, frames, end) in [(1, 1, 2), (2, 9, 0), (3, 1, 0)] {
        feed(&mut session, 0, origin(PID, 0), deferred(cookie), &[]);
        feed(
            &mut session,
            1,
            origin(PID, 0),
            Default::default(),
            &[cookie, frames, end],
        );
        deliver(&mut session, PID, cookie, &[cookie]);
        sample_with_stack(&mut session, &[cookie]);
    }
    // The walk of this kernel entry was not recorded, and the last one's does not count for it.
    feed(&mut session, 0, origin(PID, 0), deferred(4), &[]);
    deliver(&mut session, PID, 4, &[4]);
    sample_with_stack(&mut session, &[4]);
    let expected = [
        ("0x3", 2),
        ("[cut: max_stack];0x2", 1),
        ("[cut: no_rule];0x1", 2),
        ("[cut];0x2", 1),
        ("[cut];0x4", 2),
    ];
    assert_rows(&session, &[Key::Stack], &expected);
    assert_eq!(
        Summary::of(&session, &mut Namer::default()).to_string(),
        "8 samples, 0 lost, 25.0% of user stacks whole (3 judged by their last frame); 2 cut (no_rule), 1 cut (max_stack), 3 cut"
    );
}
