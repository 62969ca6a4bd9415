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

mod join;
mod line;

use std::io::{self, BufRead, Read};
use std::rc::Rc;

/// Longer than any line that the kernel prints. The rest of such a line is skipped.
const MAX_LINE_BYTES: u64 = 1 << 20;

/// One trace event with its stacks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub comm: Vec<u8>,
    /// What ftrace calls the pid.
    pub tid: u32,
    /// Known with the `record-tgid` option.
    pub tgid: Option<u32>,
    pub cpu: u32,
    pub name: String,
    /// Function names, innermost first; known with the `stacktrace` option.
    pub kernel_stack: Vec<String>,
    pub user_stack: UserStack,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UserStack {
    /// No cookie followed the event, as for a kernel thread.
    NotRequested,
    /// The text has no stack for the event's cookie.
    Missing,
    Joined(Rc<Stack>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stack {
    /// Innermost first.
    pub frames: Vec<Frame>,
    pub end: End,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frame {
    File {
        path: Rc<[u8]>,
        offset: u64,
        build_id: Option<Rc<[u8]>>,
    },
    /// A runtime address that no file backs.
    Address(u64),
}

/// Why a stack ends where it does. Only `Outermost` is whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Outermost,
    TooDeep,
    NoRule,
    BadTable,
    Unreadable,
    Budget,
    /// The trace entry could not hold all frames.
    Cut,
    Unavailable,
    /// The text breaks off inside the stack, or gives a reason that this reader does not know.
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// The number of events handed to the caller.
    pub events: u64,
    pub cookies: u64,
    /// Entries that the kernel says it dropped or overwrote.
    pub lost: u64,
    pub unknown_lines: u64,
    /// Counted from 1.
    pub first_unknown_line: Option<u64>,
    /// The text ends inside a stack or an unfinished line.
    pub cut_off: bool,
}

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
