// SPDX-License-Identifier: GPL-2.0

//! Tracers that cannot wait share the entry's one stack too.

use super::task::{give_buffer, Current, MAX_FRAMES};
use crate::{
    portable::{end::End, entry::Outcome},
    walk::{self, fetch::Want, task::UserTask},
};
use kernel::{bindings, prelude::*, task::Task};

/// Answers with the entry's stack, if that has been taken and is long enough.
///
/// # Safety
///
/// As for [`unwind_rust_walk_at_once`].
#[inline(always)]
unsafe fn reuse(task: &Current, request: &mut bindings::unwind_at_once) -> Option<()> {
    let outcome = task.any_stack()?;
    // SAFETY: The registers are valid. Nothing that can interrupt this writes to the buffer.
    let (count, end) =
        unsafe { task.frames_from(bindings::unwind_shim_user_ip(request.regs), outcome) }?;
    // The next walk can get further than one that lacked work or a table.
    if !matches!(end, End::Outermost | End::NoRule) && count < request.capacity {
        return None;
    }
    request.walk.frames = count.min(request.capacity);
    request.reused = true;
    // SAFETY: Both have that many frames, and are different memory.
    unsafe {
        request
            .frames
            .copy_from_nonoverlapping(task.frames(), request.walk.frames as usize)
    };
    Some(())
}

/// # Safety
///
/// See `immediate/shim.h`.
#[export]
unsafe extern "C" fn unwind_rust_walk_at_once(request: *mut bindings::unwind_at_once) {
    // SAFETY: It is the current task, for this call, and the caller vouches for the request.
    let (Some(task), request) = (unsafe { (Current::new(Task::current_raw()), &mut *request) })
    else {
        return;
    };
    // SAFETY: Guaranteed by the caller.
    if unsafe { reuse(&task, request) }.is_some() {
        return;
    }
    // SAFETY: Guaranteed by the caller.
    unsafe { walk::take_at_once(&task.user, request) };

    let bindings::unwind_shim_walk { frames, end, .. } = request.walk;
    let fits = frames as usize <= MAX_FRAMES;
    let Some(end) = End::ALL
        .get(end as usize)
        .filter(|_| request.may_keep && fits)
    else {
        return;
    };
    if !task.has_buffer() {
        request.lacks = true;
        return;
    }
    // SAFETY: `may_keep` says that the entry will end and that this is no NMI. The buffer has room
    // for the frames, and the entry calls the closure only while nothing else uses it.
    unsafe {
        task.keep_early(|| {
            task.frames()
                .copy_from_nonoverlapping(request.frames, frames as usize);
            task.guessed().write(request.walk.guessed);
            Outcome::Frames(frames, *end)
        });
    }
}

/// # Safety
///
/// See `immediate/shim.h`.
#[export]
unsafe extern "C" fn unwind_rust_fetch(
    task: *mut bindings::task_struct,
    regs: *mut bindings::pt_regs,
    want: *const Want,
) -> bool {
    // SAFETY: Guaranteed by the caller.
    unsafe { give_buffer(task).is_some() & walk::fetch::fetch(&UserTask::new(), regs, &*want) }
}
