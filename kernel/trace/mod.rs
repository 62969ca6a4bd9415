// SPDX-License-Identifier: GPL-2.0

//! The ftrace consumer: names each frame by its file while the process still has it mapped.
//!
//! `ftrace.c` holds what needs the tracing internals.

mod namer;
mod names;
mod text;
mod writer;

use crate::{deferred::task::Current, portable::entry::Outcome, walk::task::UserTask};
use kernel::{bindings, prelude::*};
use namer::{Namer, Stamps};
use text::{Form, Text, Told};

/// Room for a path, and what is known of earlier ones.
type Scratch<'a> = (&'a mut [u8], &'a mut Stamps);

/// Adds all of `frames` to `text`, or says that they do not fit.
#[inline(never)]
fn add_frames(task: &UserTask, frames: &[u64], scratch: Scratch<'_>, text: &mut Text<'_>) -> bool {
    let mut namer = Namer::new(task, scratch);
    let mut is_return = false;
    frames
        .iter()
        .all(|address| text.frame(namer.place(*address, core::mem::replace(&mut is_return, true))))
}

/// A deeper stack seldom fits with a path on each line, so that is not tried.
const MAX_FRAMES_IN_FULL: usize = 96;

fn render(
    frames: &[u64],
    buffer: &mut [u8],
    (path, stamps): Scratch<'_>,
    told: Option<&mut Told>,
) -> usize {
    // SAFETY: It is the current task, for this call.
    let task = unsafe { Current::new(kernel::task::Task::current_raw()) };
    let outcome = task.as_ref().and_then(Current::cached);
    let (Some(task), Some(Outcome::Frames(_, end))) = (task, outcome) else {
        return Text::new(buffer, Form::Full).finish("unavailable");
    };
    if told.is_none() && frames.len() <= MAX_FRAMES_IN_FULL {
        let mut text = Text::new(buffer, Form::Full);
        if add_frames(&task.user, frames, (path, stamps), &mut text) {
            return text.finish(end.name());
        }
    }
    let mut text = Text::new(buffer, told.map_or(Form::Brief, Form::Numbered));
    let whole = add_frames(&task.user, frames, (path, stamps), &mut text);
    text.finish(if whole { end.name() } else { "cut" })
}

/// Writes the text of the entry for `trace`, and returns its length.
///
/// # Safety
///
/// `trace` must be what the running callback was given. `text` must point to that many
/// initialised bytes, `paths` be valid, and `told` null or valid. Nothing else may use them.
#[export]
unsafe extern "C" fn unwind_rust_trace_render(
    trace: *const bindings::unwind_stacktrace,
    text: *mut u8,
    size: usize,
    paths: *mut bindings::unwind_trace_paths,
    told: *mut bindings::unwind_trace_told,
) -> usize {
    // SAFETY: Guaranteed by the caller.
    let trace = unsafe { &*trace };
    let frames = match trace.nr {
        0 => &[],
        // SAFETY: The task's buffer holds them for as long as the callback runs.
        nr => unsafe { core::slice::from_raw_parts(trace.entries.cast(), nr as usize) },
    };
    // SAFETY: Guaranteed by the caller.
    let text = unsafe { core::slice::from_raw_parts_mut(text, size) };
    // SAFETY: Guaranteed by the caller.
    let paths = unsafe { &mut *paths };
    let scratch = (paths.scratch.as_mut_slice(), &mut paths.stamps);
    // SAFETY: Guaranteed by the caller.
    let told = unsafe { told.as_mut() };
    render(frames, text, scratch, told.map(|told| &mut told.names))
}

/// See [`text::expand`].
///
/// # Safety
///
/// `text` and `out` must point to that many initialised bytes, which nothing else changes.
#[export]
unsafe extern "C" fn unwind_rust_trace_expand(
    text: *const u8,
    size: usize,
    out: *mut u8,
    out_size: usize,
) -> usize {
    // SAFETY: Guaranteed by the caller.
    let text = unsafe { core::slice::from_raw_parts(text, size) };
    // SAFETY: Guaranteed by the caller.
    text::expand(text, unsafe {
        core::slice::from_raw_parts_mut(out, out_size)
    })
}
