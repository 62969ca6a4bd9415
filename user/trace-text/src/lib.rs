// SPDX-License-Identifier: MIT
//! Reads the text that ftrace or `trace-cmd report` prints with the `userstacktrace_delay`
//! option on, and joins each event to its user stack.
//!
//! ```
//! let text = "\
//! sh-7 [001] ..... 1.500000: sys_getpid()
//! sh-7 [001] ..... 1.500001: cookie=2a
//! sh-7 [001] ..... 1.500009: <user stack unwind>
//! cookie=2a
//!  => /usr/bin/dash+0x4f10
//! end=outermost
//! ";
//! let mut events = Vec::new();
//! let summary = ustack_trace_text::read(text.as_bytes(), |event| events.push(event))?;
//! assert_eq!((summary.events, events[0].name.as_str()), (1, "sys_enter_getpid"));
//! assert!(matches!(events[0].user_stack, ustack_trace_text::UserStack::Joined(_)));
//! # Ok::<(), std::io::Error>(())
//! ```
#![forbid(unsafe_code)]

mod event;
mod join;
mod line;
mod names;

use std::io::{self, BufRead, Read};

pub use event::{End, Event, Frame, Stack, Summary, UserStack};

/// Longer than any line that the kernel prints. The rest of such a line is skipped.
const MAX_LINE_BYTES: u64 = 1 << 20;

/// Calls `emit` once for each event, as soon as its stack is known or known to be missing.
///
/// Memory grows with the number of threads and of events that wait for a stack. Lines that
/// cannot be understood are counted and skipped; only `input` can make this fail.
pub fn read(mut input: impl BufRead, emit: impl FnMut(Event)) -> io::Result<Summary> {
    let mut joiner = join::Joiner::new(emit);
    let mut buffer = Vec::new();
    let mut number = 0;
    loop {
        buffer.clear();
        let mut limited = input.by_ref().take(MAX_LINE_BYTES);
        if limited.read_until(b'\n', &mut buffer)? == 0 {
            return Ok(joiner.finish());
        }
        let mut terminated = buffer.ends_with(b"\n") || buffer.ends_with(b"\r");
        if limited.limit() == 0 && !terminated {
            terminated = input.skip_until(b'\n')? != 0;
        }
        let text = buffer.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&buffer);
        let mut lines = text.trim_ascii_end().split(|&b| b == b'\r').peekable();
        while let Some(line) = lines.next() {
            number += 1;
            let complete = terminated || lines.peek().is_some();
            joiner.push(line::parse(line), number, complete);
        }
    }
}
