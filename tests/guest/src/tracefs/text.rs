// SPDX-License-Identifier: GPL-2.0
//! Reads the text of a `trace` file or of `trace-cmd report`. It is strict: a line out of place is
//! a fault of the kernel.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use ustack_ktap::{ensure, ensure_eq, fail, Context, Outcome};

use crate::stack::{hex, End, Frame, Place, Stack};

/// An event other than a cookie or a stack.
#[derive(Clone, Debug)]
pub struct TracedEvent {
    pub tid: u32,
    /// What follows the time stamp.
    pub text: String,
    /// From the cookie entry that follows it.
    pub cookie: Option<u64>,
}

/// A `user_unwind_stack` entry.
#[derive(Clone, Debug)]
pub struct TracedStack {
    pub tid: u32,
    pub cookie: u64,
    pub stack: Stack,
    /// Each frame as printed, after ` => `.
    pub lines: Vec<String>,
}

/// A whole trace.
#[derive(Clone, Debug, Default)]
pub struct Trace {
    pub events: Vec<TracedEvent>,
    pub stacks: Vec<TracedStack>,
}

impl Trace {
    /// Parses the text.
    pub fn parse(text: &str) -> Outcome<Self> {
        let mut trace = Self::default();
        // Interrupts can put an event and its cookie between another event and its cookie.
        let mut uncookied: HashMap<u32, Vec<usize>> = HashMap::new();
        let mut lines = text.lines();
        while let Some(line) = lines.next() {
            if line.is_empty() || line.starts_with('#') || line.starts_with("cpus=") {
                continue;
            }
            let Some((tid, text)) = heading(line) else {
                fail!("a line that belongs to no entry: {line:?}");
            };
            let own = text.trim_start_matches("user_unwind_cookie:");
            let own = own.trim_start_matches("user_unwind_stack:").trim_start();
            if own == "<user stack unwind>" {
                trace.stacks.push(stack_entry(tid, &mut lines)?);
            } else if let Some(cookie) = own.strip_prefix("cookie=") {
                let Some(event) = uncookied.entry(tid).or_default().pop() else {
                    fail!("a cookie that follows no event: {line:?}");
                };
                trace.events[event].cookie = Some(hex(cookie)?);
            } else {
                uncookied.entry(tid).or_default().push(trace.events.len());
                trace.events.push(TracedEvent {
                    tid,
                    text: text.into(),
                    cookie: None,
                });
            }
        }
        Ok(trace)
    }

    /// Each event's stack, in order. Fails unless there are events, each has a cookie, each cookie
    /// has exactly one stack, and each stack has an event.
    pub fn event_stacks(&self) -> Outcome<Vec<Stack>> {
        ensure!(!self.events.is_empty(), "the trace has no event");
        let by_cookie: HashMap<_, _> = self.stacks.iter().map(|s| (s.cookie, &s.stack)).collect();
        ensure_eq!(
            by_cookie.len(),
            self.stacks.len(),
            "different cookies among the stacks"
        );
        let mut unclaimed = by_cookie.clone();
        let mut stacks = Vec::new();
        for event in &self.events {
            let Some(cookie) = event.cookie.filter(|&cookie| cookie != 0) else {
                fail!("no cookie follows {event:x?}");
            };
            let Some(&stack) = by_cookie.get(&cookie) else {
                fail!("no stack for {event:x?}");
            };
            unclaimed.remove(&cookie);
            stacks.push(stack.clone());
        }
        ensure!(
            unclaimed.is_empty(),
            "stacks of no event: {:x?}",
            unclaimed.keys()
        );
        Ok(stacks)
    }
}

/// `  COMM-TID  [CPU] FLAGS  SECONDS: TEXT`
fn heading(line: &str) -> Option<(u32, &str)> {
    let (task, rest) = line.split_once(" [")?;
    let tid = task.trim_end().rsplit_once('-')?.1.parse().ok()?;
    Some((tid, rest.split_once(": ")?.1.trim()))
}

fn stack_entry<'a>(tid: u32, lines: &mut impl Iterator<Item = &'a str>) -> Outcome<TracedStack> {
    let Some(cookie) = lines.next().and_then(|line| line.strip_prefix("cookie=")) else {
        fail!("a stack does not start with its cookie");
    };
    let mut entry = TracedStack {
        tid,
        cookie: hex(cookie)?,
        stack: Stack::default(),
        lines: Vec::new(),
    };
    for line in lines {
        if let Some(end) = line.strip_prefix("end=") {
            entry.stack.end = Some(End::parse(end)?);
            return Ok(entry);
        }
        let Some(text) = line.strip_prefix(" => ") else {
            fail!("a line inside a stack that is no frame: {line:?}");
        };
        let frame = frame(text, entry.stack.frames.last()).context(line)?;
        entry.stack.frames.push(frame);
        entry.lines.push(text.into());
    }
    fail!("the stack for cookie {cookie} has no end");
}

fn frame(text: &str, previous: Option<&Frame>) -> Outcome<Frame> {
    let Some((name, rest)) = text.rsplit_once("+0x") else {
        return Ok(Frame {
            address: Some(hex(text)?),
            place: Place::Elsewhere,
        });
    };
    let offset = hex(rest
        .split_once(" build_id=")
        .map_or(rest, |(offset, _)| offset))?;
    let place = match (name, previous.map(|frame| &frame.place)) {
        ("[vdso]", _) | ("", Some(Place::Vdso { .. })) => Place::Vdso { offset },
        // trace-cmd's deep stacks do not repeat a path.
        ("", Some(Place::File { path, .. })) => Place::File {
            path: path.clone(),
            offset,
        },
        _ => Place::File {
            path: unescape(name.trim_end_matches(" (deleted)"))?.into(),
            offset,
        },
    };
    Ok(Frame {
        address: None,
        place,
    })
}

fn unescape(name: &str) -> Outcome<OsString> {
    ensure!(
        !name.bytes().any(|byte| byte.is_ascii_control()),
        "a control character in {name:?}"
    );
    let mut parts = name.split('\\');
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for part in parts {
        let (digits, rest) = part
            .split_at_checked(3)
            .context("three digits after a backslash")?;
        bytes.push(u8::from_str_radix(digits, 8)?);
        bytes.extend(rest.bytes());
    }
    Ok(OsString::from_vec(bytes))
}
