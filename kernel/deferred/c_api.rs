// SPDX-License-Identifier: GPL-2.0

//! The functions that C calls. `<linux/unwind_deferred.h>` and `shim.h` declare them.

use super::{
    task::{entry_of, Current},
    tracers::Work,
};
use crate::portable::{
    end::End,
    entry::{self, Outcome},
    registry::{Refusal, TracerId, MAX_TRACERS},
};
use kernel::{
    bindings,
    prelude::*,
    task::{might_sleep, Task},
};

const _: () = {
    assert!(entry::PENDING == bindings::UNWIND_PENDING as u64);
    assert!(entry::OPEN == bindings::UNWIND_USED as u64);
    assert!(End::Outermost as u32 == bindings::unwind_user_end_UNWIND_USER_END_OUTERMOST);
    assert!(End::TooDeep as u32 == bindings::unwind_user_end_UNWIND_USER_END_TOO_DEEP);
    assert!(End::NoRule as u32 == bindings::unwind_user_end_UNWIND_USER_END_NO_RULE);
    assert!(End::BadTable as u32 == bindings::unwind_user_end_UNWIND_USER_END_BAD_TABLE);
    assert!(End::Unreadable as u32 == bindings::unwind_user_end_UNWIND_USER_END_UNREADABLE);
    assert!(End::Budget as u32 == bindings::unwind_user_end_UNWIND_USER_END_BUDGET);
    assert!(End::ALL.len() as u32 == bindings::unwind_user_end_UNWIND_USER_END_UNAVAILABLE);
};

/// # Safety
///
/// `work` must be null, or valid until it is cancelled. Until then `func` must be safe to call.
#[export]
unsafe extern "C" fn unwind_deferred_init(
    work: *mut bindings::unwind_work,
    func: bindings::unwind_callback_t,
) -> c_int {
    if work.is_null() || func.is_none() {
        return EINVAL.to_errno();
    }
    // SAFETY: Guaranteed by the caller.
    match unsafe { Work::new(work).register(func) } {
        Ok(()) => 0,
        Err(Refusal::Full) => EBUSY.to_errno(),
        Err(Refusal::Registered) => EEXIST.to_errno(),
    }
}

/// # Safety
///
/// `work` must be null or valid, the caller able to sleep, and no other cancel running.
#[export]
unsafe extern "C" fn unwind_rust_cancel(work: *mut bindings::unwind_work) {
    if !work.is_null() {
        // SAFETY: Guaranteed by the caller.
        unsafe { Work::new(work).cancel() };
    }
}

/// # Safety
///
/// `task` must be valid, and `tracer` in the middle of its cancel.
#[export]
unsafe extern "C" fn unwind_rust_forget(task: *mut bindings::task_struct, tracer: c_int) {
    if let Some(tracer) = TracerId::from_number(tracer) {
        // SAFETY: Guaranteed by the caller.
        unsafe { entry_of(task) }.forget(tracer);
    }
}

/// # Safety
///
/// `task` must be the current task, `work` and `cookie` must be valid, and preemption off.
#[export]
unsafe extern "C" fn unwind_rust_request(
    task: *mut bindings::task_struct,
    work: *mut bindings::unwind_work,
    cookie: *mut u64,
    until_exit: bool,
) -> c_int {
    // SAFETY: Guaranteed by the caller.
    let (task, work, cookie) = unsafe {
        (
            Current::new(task),
            Work::new(work),
            &mut *cookie.cast::<core::mem::MaybeUninit<u64>>(),
        )
    };
    let cookie = cookie.write(0);
    let (Some(task), Some(tracer)) = (task, work.id()) else {
        return EINVAL.to_errno();
    };
    if task.is_gone(until_exit) {
        return EINVAL.to_errno();
    }
    // SAFETY: Can be called in any context.
    unsafe { bindings::unwind_count_request() };
    // SAFETY: The task is not gone, and a cancel waits until preemption is on again.
    let request = unsafe { task.request(tracer) };
    *cookie = request.cookie;
    request.repeated.into()
}

/// The task work that a request queues.
///
/// # Safety
///
/// It must just have been taken off the current task's list.
#[export]
unsafe extern "C" fn unwind_rust_deliver(_work: *mut bindings::callback_head) {
    // A task delivers for the last time before it lets go of its mm.
    // SAFETY: It is the current task, for this call.
    if let Some(task) = unsafe { Current::new(Task::current_raw()) } {
        // SAFETY: Guaranteed by the caller.
        unsafe { task.deliver() };
    }
}

/// # Safety
///
/// The caller must be able to sleep, and not be a tracer's callback.
#[export]
unsafe extern "C" fn unwind_deferred_flush() {
    let task = Task::current_raw();
    // SAFETY: The current task is valid, and this only reads.
    if !unsafe { entry_of(task) }.pending() {
        return;
    }
    // Off the list first: a request during the delivery queues the same work again.
    // SAFETY: The work is the current task's own, and is delivered only if it was on the list.
    unsafe {
        let work = &raw mut (*task).unwind_info.work;
        if bindings::task_work_cancel(task, work) {
            unwind_rust_deliver(work);
        }
    }
}

/// # Safety
///
/// Only on the way to user space, with interrupts off: the entry's frames are given up.
#[export]
unsafe extern "C" fn unwind_deferred_leave() {
    // SAFETY: Guaranteed by the caller.
    if !unsafe { entry_of(Task::current_raw()) }.leave() {
        // The request came after the last check for work. Left alone, it would be served in the
        // next entry, with that one's stack.
        // SAFETY: Interrupts are off.
        unsafe { bindings::unwind_shim_reenter_soon() }
    }
}

/// # Safety
///
/// Only in `execve`, once the address space is replaced: the entry's frames are given up.
#[export]
unsafe extern "C" fn unwind_deferred_exec() {
    // SAFETY: Guaranteed by the caller.
    let entry = unsafe { entry_of(Task::current_raw()) };
    // Each tracer can make one more round necessary.
    for _ in 0..=MAX_TRACERS {
        if entry.leave() {
            return;
        }
        // These asked after the last flush. No stack is better than the new program's.
        entry.discard_stack();
        // SAFETY: `execve` can sleep.
        unsafe { unwind_deferred_flush() };
    }
}

/// # Safety
///
/// `task` must be the current task, in `do_exit`.
#[export]
unsafe extern "C" fn unwind_deferred_task_exit(task: *mut bindings::task_struct) {
    // SAFETY: Guaranteed by the caller.
    unsafe { entry_of(task) }.close();
    // SAFETY: `do_exit` can sleep.
    unsafe { unwind_deferred_flush() };
}

/// # Safety
///
/// `trace` must be valid for writes.
#[export]
unsafe extern "C" fn unwind_user_faultable(trace: *mut bindings::unwind_stacktrace) -> c_int {
    // A walk with warm caches does not sleep, and would hide an atomic caller.
    might_sleep();
    // SAFETY: It is the current task, for this call.
    let Some(task) = (unsafe { Current::new(Task::current_raw()) }) else {
        return EINVAL.to_errno();
    };
    let Some(outcome) = task.stack() else {
        return EBUSY.to_errno();
    };
    // SAFETY: Guaranteed by the caller.
    unsafe { trace.write(task.trace(outcome)) };
    match outcome {
        Outcome::Frames(..) => 0,
        Outcome::Unavailable => ENOMEM.to_errno(),
    }
}

/// # Safety
///
/// `work` must be valid, and `trace` valid for writes.
#[export]
unsafe extern "C" fn unwind_deferred_served(
    work: *mut bindings::unwind_work,
    trace: *mut bindings::unwind_stacktrace,
) -> bool {
    // SAFETY: It is the current task, for this call, and the caller vouches for the work.
    let (task, work) = unsafe { (Current::new(Task::current_raw()), Work::new(work)) };
    let (Some(task), Some(tracer)) = (task, work.id()) else {
        return false;
    };
    let Some(outcome) = task.served(tracer) else {
        return false;
    };
    // SAFETY: Guaranteed by the caller.
    unsafe { trace.write(task.trace(outcome)) };
    true
}

#[export]
extern "C" fn unwind_user_end() -> bindings::unwind_user_end {
    // SAFETY: The current task is valid, and this only reads.
    match unsafe { entry_of(Task::current_raw()) }.cached() {
        Some(Outcome::Frames(_, end)) => end as u32,
        _ => bindings::unwind_user_end_UNWIND_USER_END_UNAVAILABLE,
    }
}

/// A walk of the caller's own, past the entry's cache.
///
/// # Safety
///
/// `trace` must be valid, and its `entries` valid for writes of `max_entries` words.
#[export]
unsafe extern "C" fn unwind_user(
    trace: *mut bindings::unwind_stacktrace,
    max_entries: c_uint,
) -> c_int {
    might_sleep();
    // SAFETY: Guaranteed by the caller.
    let trace = unsafe { &mut *trace };
    trace.nr = 0;
    if max_entries == 0 {
        return EINVAL.to_errno();
    }
    // SAFETY: It is the current task, for this call.
    let Some(task) = (unsafe { Current::new(Task::current_raw()) }) else {
        return 0;
    };
    // SAFETY: Guaranteed by the caller; they are zeroed because a slice must be initialised.
    let frames = unsafe {
        trace.entries.write_bytes(0, max_entries as usize);
        core::slice::from_raw_parts_mut(trace.entries.cast(), max_entries as usize)
    };
    trace.nr = task.walk(0, frames).map_or(0, |walk| walk.frames as u32);
    0
}

/// # Safety
///
/// `task` must be a new task that has not run yet.
#[export]
unsafe extern "C" fn unwind_task_init(task: *mut bindings::task_struct) {
    // SAFETY: Nothing else can reach it yet. This drops what fork copied from the parent.
    unsafe { (&raw mut (*task).unwind_info).write_bytes(0, 1) }
}

/// # Safety
///
/// `task` must be about to be freed.
#[export]
unsafe extern "C" fn unwind_task_free(task: *mut bindings::task_struct) {
    // SAFETY: The buffer is null or the task's own, and the task will not run again. It is
    // too small to come from vmalloc, so this can run in any context.
    unsafe { bindings::kfree((*task).unwind_info.cache.cast()) }
}

/// # Safety
///
/// `mm` must be valid and have no users left.
#[export]
unsafe extern "C" fn unwind_mm_free(mm: *mut bindings::mm_struct) {
    // SAFETY: Guaranteed by the caller.
    let cache = unsafe { (*mm).__bindgen_anon_1.unwind_rules };
    if !cache.is_null() {
        // SAFETY: Only a user of the mm can reach its cache.
        unsafe { bindings::unwind_rust_free_rules(cache) }
    }
}
