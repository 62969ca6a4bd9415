// SPDX-License-Identifier: MIT
//! Feeds ftrace text to a session.

use std::io::BufRead;

use anyhow::{ensure, Result};
use ustack_trace_text::{self as text, UserStack};

use super::source::Extent;
use crate::address::{FileOffset, RuntimeAddress};
use crate::code::Identity;
use crate::profile::{Context, Fate, Frame, StackId, Tables, Thread};
use crate::session::Event;
use crate::text::printable;
use crate::Session;

const RECIPE: &str =
    "run `echo 1 > options/userstacktrace_delay` in tracefs, enable events, and save `trace`";

pub fn read(input: impl BufRead, session: &mut Session) -> Result<Extent> {
    let summary = text::read(input, |event| add(&event, session))?;
    session.lost = summary.lost;
    ensure!(
        summary.events != 0 || summary.unknown_lines == 0,
        "is neither a perf.data nor ftrace text; record with `perf record -g`"
    );
    ensure!(summary.events != 0, "has no events; {RECIPE}");
    ensure!(
        summary.cookies != 0,
        "has events but no user stacks; {RECIPE}"
    );
    if summary.cut_off {
        return Ok(Extent::Partial(
            "is cut off, so only a part was read; save the trace again".into(),
        ));
    }
    if let Some(first) = summary.first_unknown_line {
        let count = summary.unknown_lines;
        session.notices.push(format!(
            "skipped {count} line(s) that are not trace text; the first is line {first}"
        ));
    }
    Ok(Extent::Complete)
}

fn add(event: &text::Event, session: &mut Session) {
    let name = printable(event.name.as_bytes());
    let index = session
        .events
        .iter()
        .position(|known| known.name == name)
        .unwrap_or_else(|| {
            session.events.push(Event {
                name,
                user_stacks: true,
                defers: true,
                ..Event::default()
            });
            session.events.len() - 1
        });
    let tables = &mut session.tables;
    let (pid, name) = (event.tgid.unwrap_or(event.tid), printable(&event.comm));
    let thread = Thread {
        pid,
        tid: event.tid,
        process_name: name.as_str().into(),
        name: name.into(),
    };
    let function = |name: &String| {
        tables
            .frames
            .intern(Frame::KernelFunction(printable(name.as_bytes()).into()))
    };
    let kernel: Vec<_> = event.kernel_stack.iter().map(function).collect();
    let (frames, fate) = match &event.user_stack {
        UserStack::NotRequested => (&[][..], Fate::KernelOnly),
        UserStack::Missing => (&[][..], Fate::Missing),
        UserStack::Joined(stack) if stack.frames.is_empty() => (&[][..], Fate::Missing),
        UserStack::Joined(stack) => (&stack.frames[..], Fate::of(stack.end)),
    };
    let context = Context {
        event: index as u32,
        thread: tables.threads.intern(thread),
        cgroup: 0,
        kernel: tables.stacks.intern_ref(&kernel[..]),
        user: user_stack(frames, pid, tables),
        fate,
        lock: None,
    };
    session.add(context);
}

fn user_stack(frames: &[text::Frame], pid: u32, tables: &mut Tables) -> StackId {
    let mut ids = vec![0; frames.len()];
    let mut caller = None;
    for (id, frame) in ids.iter_mut().zip(frames).rev() {
        let frame = match frame {
            &text::Frame::Address(address) => Frame::Anonymous {
                pid,
                address: RuntimeAddress(address),
            },
            text::Frame::File {
                path,
                offset,
                build_id,
            } => {
                // The text does not say which vDSO it means, but the code that called it does.
                let caller_elf = caller
                    .filter(|_| &path[..] == b"[vdso]")
                    .and_then(|id| tables.modules.elf(id));
                let identity = build_id
                    .as_deref()
                    .map_or(Identity::Unknown, Identity::from_build_id);
                let module = tables.modules.add_file(
                    path,
                    identity,
                    caller_elf.is_none_or(|elf| elf.is_64_bit),
                    None,
                );
                caller = Some(module);
                Frame::File {
                    module,
                    offset: FileOffset(*offset),
                }
            }
        };
        *id = tables.frames.intern(frame);
    }
    tables.stacks.intern_ref(&ids[..])
}
