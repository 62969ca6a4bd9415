// SPDX-License-Identifier: GPL-2.0

//! The functions that C calls. `<linux/unwind_deferred.h>` and `shim.h` declare them.

use super::{
    storage::RuleCache,
    task::{count, current_entry, entry_of, Current},
    tracers::Work,
    walk::{self, METHODS},
};
use crate::portable::{
    end::End,
    entry::{self, Outcome},
    methods::Methods,
    registry::{Refusal, Slot, MAX_TRACERS},
    word::Word,
};
use kernel::{bindings, prelude::*, task::might_sleep};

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
/// `work` must be null, or valid until it is cancelled.
#[export]
unsafe extern "C" fn unwind_deferred_init(
    work: *mut bindings::unwind_work,
    func: bindings::unwind_callback_t,
) -> c_int {
    if work.is_null() || func.is_none() {
        return EINVAL.to_errno();
    }
    // SAFETY: Guaranteed by the caller.
    match unsafe { Work::new(work) }.register(func) {
        Ok(()) => 0,
        Err(Refusal::Full) => EBUSY.to_errno(),
        Err(Refusal::Registered) => EEXIST.to_errno(),
    }
}

/// # Safety
///
/// `work` must be null or valid, and no other cancel may be running.
#[export]
unsafe extern "C" fn unwind_rust_cancel(work: *mut bindings::unwind_work) {
    if !work.is_null() {
        // SAFETY: Guaranteed by the caller.
        unsafe { Work::new(work) }.cancel();
    }
}

/// # Safety
///
/// `task` must be valid.
#[export]
unsafe extern "C" fn unwind_rust_forget(task: *mut bindings::task_struct, slot: c_int) {
    if let Some(slot) = Slot::from_number(slot) {
        // SAFETY: Guaranteed by the caller.
        unsafe { entry_of(task) }.forget(slot);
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
            Current::from_raw(task),
            Work::new(work),
            &mut *cookie.cast::<core::mem::MaybeUninit<u64>>(),
        )
    };
    let cookie = cookie.write(0);
    let (Some(task), Some(slot)) = (task, work.slot()) else {
        return EINVAL.to_errno();
    };
    if task.has_flag(bindings::PF_EXITING) && (!until_exit || task.entry().closed()) {
        return EINVAL.to_errno();
    }
    count(bindings::unwind_stat_UNWIND_STAT_REQUESTS);
    let request = task.entry().request(&task, slot);
    *cookie = request.cookie;
    request.repeated.into()
}

/// The task work that a request queues.
#[export]
extern "C" fn unwind_rust_deliver(_work: *mut bindings::callback_head) {
    // A task delivers for the last time before it lets go of its mm.
    if let Some(task) = Current::get() {
        task.entry().deliver(&task);
    }
}

#[export]
extern "C" fn unwind_deferred_flush() {
    // Off the list first: a request during the delivery queues the same work again.
    // SAFETY: Only changes the current task's list of work.
    if current_entry().pending() && unsafe { bindings::unwind_shim_unqueue() } {
        unwind_rust_deliver(core::ptr::null_mut());
    }
}

/// Called with interrupts off, on the way to user space, if the entry has any state.
#[export]
extern "C" fn unwind_deferred_leave() {
    if !current_entry().leave() {
        // The request came after the last check for work. Left alone, it would be served in the
        // next entry, with that one's stack.
        // SAFETY: Interrupts are off.
        unsafe { bindings::unwind_shim_reenter_soon() }
    }
}

#[export]
extern "C" fn unwind_deferred_exec() {
    let entry = current_entry();
    // Each tracer can make one more round necessary.
    for _ in 0..=MAX_TRACERS {
        if entry.leave() {
            return;
        }
        // These asked after the last flush. No stack is better than the new program's.
        entry.discard_stack();
        unwind_deferred_flush();
    }
}

#[export]
extern "C" fn unwind_deferred_task_exit(_current: *mut bindings::task_struct) {
    current_entry().close();
    unwind_deferred_flush();
}

/// # Safety
///
/// `trace` must be valid for writes.
#[export]
unsafe extern "C" fn unwind_user_faultable(trace: *mut bindings::unwind_stacktrace) -> c_int {
    // A walk with warm caches does not sleep, and would hide an atomic caller.
    might_sleep();
    let Some(task) = Current::get() else {
        return EINVAL.to_errno();
    };
    let Some(outcome) = task.entry().stack(&task) else {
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
    // SAFETY: Guaranteed by the caller.
    let (Some(task), Some(slot)) = (Current::get(), unsafe { Work::new(work) }.slot()) else {
        return false;
    };
    let Some(outcome) = task.entry().served(slot) else {
        return false;
    };
    // SAFETY: Guaranteed by the caller.
    unsafe { trace.write(task.trace(outcome)) };
    true
}

#[export]
extern "C" fn unwind_user_end() -> bindings::unwind_user_end {
    match current_entry().cached() {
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
    let Some(task) = Current::get() else {
        return 0;
    };
    // SAFETY: Guaranteed by the caller; they are zeroed because a slice must be initialised.
    let frames = unsafe {
        trace.entries.write_bytes(0, max_entries as usize);
        core::slice::from_raw_parts_mut(trace.entries.cast(), max_entries as usize)
    };
    trace.nr = walk::walk(&task, 0, frames).map_or(0, |walk| walk.frames as u32);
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
    // SAFETY: The buffer is null or the task's own, and the task will not run again. One page
    // never comes from vmalloc, so this can run in any context.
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
        unsafe { RuleCache::free(cache.cast()) }
    }
}

/// # Safety
///
/// `text` must point to `size` initialised bytes that nothing else uses.
#[export]
unsafe extern "C" fn unwind_rust_get_methods(text: *mut u8, size: usize) {
    // SAFETY: Guaranteed by the caller.
    let text = unsafe { core::slice::from_raw_parts_mut(text, size) };
    for (to, from) in text
        .iter_mut()
        .zip(Methods::from_bits(METHODS.load()).text())
    {
        *to = from;
    }
}

/// # Safety
///
/// `text` must point to `size` initialised bytes.
#[export]
unsafe extern "C" fn unwind_rust_set_methods(text: *const u8, size: usize) -> bool {
    // SAFETY: Guaranteed by the caller.
    let methods = Methods::parse(unsafe { core::slice::from_raw_parts(text, size) });
    methods
        .inspect(|methods| METHODS.store(methods.bits()))
        .is_some()
}
