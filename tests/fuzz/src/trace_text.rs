// SPDX-License-Identifier: GPL-2.0

//! Input: the text of a trace.

use std::io::BufReader;
use ustack_trace_text::{read, Event, Summary, UserStack};

fn events(text: &[u8], piece: usize) -> (Vec<Event>, Summary) {
    let mut events = Vec::new();
    let input = BufReader::with_capacity(piece, text);
    let summary = read(input, |event| events.push(event)).unwrap();
    (events, summary)
}

pub fn fuzz(text: &[u8]) {
    let (whole, summary) = events(text, 1 << 16);
    let lines = text.split(|byte| matches!(byte, b'\n' | b'\r')).count();
    assert_eq!(summary.events, whole.len() as u64);
    assert!(summary.events + summary.unknown_lines <= lines as u64);
    assert_eq!(
        summary.first_unknown_line.is_some(),
        summary.unknown_lines != 0
    );
    for event in &whole {
        if let UserStack::Joined(stack) = &event.user_stack {
            assert!(stack.frames.len() + event.kernel_stack.len() < lines);
        }
    }

    // A pipe gives the text in pieces. Events that wait until the end come in any order.
    let (pieces, summary_of_pieces) = events(text, 7);
    assert_eq!(summary_of_pieces, summary);
    assert!(pieces.iter().all(|event| whole.contains(event)));
}
