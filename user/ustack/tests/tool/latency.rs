// SPDX-License-Identifier: MIT
//! Calls are paired with their returns.

use ustack::{output, Key, Namer, Session, Snapshot, Timing};

use crate::support::{assert_rows, deferred, deliver, feed, origin, with_events};

#[test]
fn nested_calls_keep_their_own_stacks_and_times() {
    let mut session = with_events(Session::timed(Timing::Latency), &[("", &[][..]); 3]);
    for (event, name) in session
        .events
        .iter_mut()
        .zip(["f", "f__return", "g", "g__return"])
    {
        event.name = name.into();
    }
    // `f` recurses, a long jump leaves `g`, and the last call never returns.
    for (event, time) in [
        (1, 1),
        (0, 1000),
        (0, 1100),
        (1, 1250),
        (2, 1300),
        (1, 3000),
        (0, 4000),
    ] {
        feed(&mut session, event, origin(1, time), deferred(time), &[]);
        deliver(&mut session, 1, time, &[time]);
    }
    session.finish(Some(5000));
    assert_rows(
        &session,
        &[Key::Stack],
        &[("[cut];0x3e8", 2000), ("[cut];0x44c", 150)],
    );
    assert_eq!(session.unfinished_waits, 2);

    let (mut namer, mut out) = (Namer::default(), Vec::new());
    let snapshot = Snapshot::take(&session, &mut namer, &[Key::Stack]);
    output::latency::write(&snapshot, &namer, &session, 1, &mut out).unwrap();
    let text = String::from_utf8(out).unwrap().replace('#', "");
    let lines: Vec<_> = text
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect();
    let expected = [
        "f: 2 calls; min 150 ns, avg 1.07 us, max 2.00 us",
        "from below calls",
        "100 ns 200 ns 1",
        "200 ns 500 ns 0",
        "500 ns 1 us 0",
        "1 us 2 us 0",
        "2 us 5 us 1",
        "",
        "slowest avg calls",
        "2.00 us 2.00 us 1",
        "0x3e8 ([unknown])",
        "[cut]",
    ];
    assert_eq!(lines, expected);
}
