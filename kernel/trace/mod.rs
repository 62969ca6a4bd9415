// SPDX-License-Identifier: GPL-2.0

//! The ftrace consumer: names each frame by its file while the process still has it mapped.
//!
//! `ftrace.c` holds what needs the tracing internals.

mod text;

use crate::{
    portable::{
        end::End,
        entry::Outcome,
        table::{self, Budget},
    },
    unwind::{
        source::{CachedFile, Image},
        task::Current,
        vma::{Backing, File, Vma},
    },
};
use kernel::{bindings, prelude::*};
use text::{Place, Text};

/// How many files of one stack are remembered, so that their build IDs are not written again.
const MAX_KNOWN_FILES: usize = 16;
const MAX_BUILD_ID: usize = 32;
/// The work of finding all the build IDs of one stack. A real file takes about 100.
const BUILD_IDS_BUDGET: u32 = 10_000;

struct Namer<'a> {
    task: &'a Current,
    scratch: &'a mut [u8],
    build_id: [u8; MAX_BUILD_ID],
    budget: Budget,
    /// The previous frame's mapping, if it had a name.
    previous: Option<Vma>,
    known_files: [[u64; 4]; MAX_KNOWN_FILES],
    known_count: usize,
}

fn file_offset(vma: &Vma, address: u64) -> u64 {
    address.wrapping_sub(vma.start).wrapping_add(vma.offset)
}

fn path_of<'a>(file: &File, scratch: &'a mut [u8]) -> Option<&'a [u8]> {
    let size = c_int::try_from(scratch.len()).ok()?;
    // SAFETY: The file is valid, and so is `scratch` for `size` bytes.
    let path = unsafe { bindings::unwind_shim_path(file.as_ptr(), scratch.as_mut_ptr(), size) };
    let path = scratch.get((path as usize).checked_sub(scratch.as_ptr() as usize)?..)?;
    path.split(|byte| *byte == 0).next()
}

impl Namer<'_> {
    fn place(&mut self, address: u64, is_return: bool) -> Place<'_> {
        // A call can be the last instruction of a mapping.
        let instruction = address.wrapping_sub(is_return.into());
        if let Some(vma) = self
            .previous
            .as_ref()
            .filter(|vma| (vma.start..vma.end).contains(&instruction))
        {
            return Place::SameFile(file_offset(vma, address));
        }
        self.previous = None;
        // Without waiting, or a stuck task could keep an instance from being removed.
        let Ok(Some(vma)) = Vma::at(self.task, instruction, false) else {
            return Place::Address(address);
        };
        let (path, id_size) = match &vma.backing {
            Backing::File(file) => {
                let id_size = self.read_build_id(file);
                (path_of(file, self.scratch), id_size)
            }
            Backing::Vdso(_) => (Some(&b"[vdso]"[..]), 0),
            Backing::Anonymous | Backing::Special => (None, 0),
        };
        let Some(path) = path else {
            return Place::Address(address);
        };
        let offset = file_offset(&vma, address);
        self.previous = Some(vma);
        Place::File {
            path,
            offset,
            build_id: self.build_id.get(..id_size).unwrap_or_default(),
        }
    }

    /// Returns the ID's size, which is 0 if the file has none or this stack has shown it.
    fn read_build_id(&mut self, file: &File) -> usize {
        let facts = file.describe();
        let known = self.known_files.get(..self.known_count).unwrap_or_default();
        if known.contains(&facts.identity) {
            return 0;
        }
        if let Some(free) = self.known_files.get_mut(self.known_count) {
            *free = facts.identity;
            self.known_count = self.known_count.wrapping_add(1);
        }
        let Some(file) = CachedFile::new(file.clone(), &facts, None) else {
            return 0;
        };
        table::build_id(&mut Image::File(file), &mut self.budget, &mut self.build_id).unwrap_or(0)
    }
}

fn end_name(end: End) -> &'static str {
    match end {
        End::Outermost => "outermost",
        End::TooDeep => "too_deep",
        End::NoRule => "no_rule",
        End::BadTable => "bad_table",
        End::Unreadable => "unreadable",
        End::Budget => "budget",
    }
}

/// Adds all of `frames` to `text`, or says that they do not fit.
fn add_frames(task: &Current, frames: &[u64], scratch: &mut [u8], text: &mut Text<'_>) -> bool {
    let mut namer = Namer {
        task,
        scratch,
        build_id: Default::default(),
        budget: Budget::new(BUILD_IDS_BUDGET),
        previous: None,
        known_files: Default::default(),
        known_count: 0,
    };
    let mut is_return = false;
    frames
        .iter()
        .all(|address| text.frame(namer.place(*address, core::mem::replace(&mut is_return, true))))
}

/// A deeper stack seldom fits with a path on each line, so that is not tried.
const MAX_FRAMES_IN_FULL: usize = 96;

fn render(frames: &[u64], buffer: &mut [u8], scratch: &mut [u8]) -> usize {
    let task = Current::get();
    let outcome = task.as_ref().and_then(|task| task.entry().cached());
    let (Some(task), Some(Outcome::Frames(_, end))) = (task, outcome) else {
        return Text::new(buffer, true).finish("unavailable");
    };
    if frames.len() <= MAX_FRAMES_IN_FULL {
        let mut text = Text::new(buffer, true);
        if add_frames(&task, frames, scratch, &mut text) {
            return text.finish(end_name(end));
        }
    }
    let mut text = Text::new(buffer, false);
    let whole = add_frames(&task, frames, scratch, &mut text);
    text.finish(if whole { end_name(end) } else { "cut" })
}

/// Writes the text of the entry for `trace`, and returns its length.
///
/// # Safety
///
/// `trace` must be what the running callback was given. `text` and `scratch` must point to that
/// many initialised bytes, which nothing else uses.
#[export]
unsafe extern "C" fn unwind_rust_trace_render(
    trace: *const bindings::unwind_stacktrace,
    text: *mut u8,
    size: usize,
    scratch: *mut u8,
    scratch_size: usize,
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
    render(frames, text, unsafe {
        core::slice::from_raw_parts_mut(scratch, scratch_size)
    })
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
