// SPDX-License-Identifier: GPL-2.0

//! The core's entry state machine on `task_struct`, and the task's buffer of frames.

use super::{memory::allocate, tracers, walk, word::KernelWord};
use crate::portable::{
    entry::{Entry, Outcome, Task},
    registry::Slot,
    word::Word,
};
use core::mem::offset_of;
use kernel::{bindings, page::PAGE_SIZE};

const ENTRIES_OFFSET: usize = offset_of!(bindings::unwind_cache, entries);
/// What fits in a page with the buffer's header: 510.
const MAX_FRAMES: usize = (PAGE_SIZE - ENTRIES_OFFSET) / size_of::<u64>();

/// The state of any task. No reference to the whole `unwind_task_info` is ever made, because
/// NMIs and other CPUs write to it.
///
/// # Safety
///
/// `task` must be valid for `'a`.
#[inline(always)]
pub(super) unsafe fn entry_of<'a>(task: *mut bindings::task_struct) -> Entry<'a, KernelWord> {
    // SAFETY: The task is valid, and these fields are only accessed atomically once it runs.
    unsafe {
        let info = &raw const (*task).unwind_info;
        Entry {
            asked: KernelWord::from_ptr(&raw const (*info).unwind_mask),
            waiting: KernelWord::from_ptr(&raw const (*info).waiting),
            cookie: KernelWord::from_ptr(&raw const (*info).id),
            progress: KernelWord::from_ptr(&raw const (*info).progress),
        }
    }
}

/// The state of the current task, whatever kind it is.
#[inline]
pub(super) fn current_entry<'a>() -> Entry<'a, KernelWord> {
    // SAFETY: The current task outlives whatever runs in it.
    unsafe { entry_of(bindings::get_current()) }
}

/// The current task, when it is one that runs in user space.
///
/// # Invariants
///
/// It is the current task and has an mm of its own. A value lasts only for one call into the
/// unwinder, during which neither changes.
pub(crate) struct Current(*mut bindings::task_struct);

impl Current {
    #[inline]
    pub(crate) fn get() -> Option<Self> {
        // SAFETY: It is the current task.
        unsafe { Self::from_raw(bindings::get_current()) }
    }

    /// # Safety
    ///
    /// `task` must be the current task.
    #[inline(always)]
    pub(super) unsafe fn from_raw(task: *mut bindings::task_struct) -> Option<Self> {
        let task = Self(task);
        // INVARIANT: Checked here. A user worker has registers, but never returns to them.
        (!task.has_flag(bindings::PF_KTHREAD | bindings::PF_USER_WORKER) && !task.mm().is_null())
            .then_some(task)
    }

    pub(super) fn has_flag(&self, flags: u32) -> bool {
        // SAFETY: Only the task itself writes its flags.
        unsafe { (*self.0).flags & flags != 0 }
    }

    pub(super) fn mm(&self) -> *mut bindings::mm_struct {
        // SAFETY: Only the task itself changes its mm.
        unsafe { (*self.0).mm }
    }

    #[inline(always)]
    pub(crate) fn entry(&self) -> Entry<'_, KernelWord> {
        // SAFETY: The current task is valid.
        unsafe { entry_of(self.0) }
    }

    /// Holds null, or the address of a page that the task owns until it is freed.
    fn buffer(&self) -> &KernelWord {
        // SAFETY: The current task is valid, and its field is only accessed through here.
        unsafe { KernelWord::from_ptr(&raw const (*self.0).unwind_info.cache) }
    }

    fn entries(&self) -> *mut u64 {
        (self.buffer().load() as *mut u64).wrapping_byte_add(ENTRIES_OFFSET)
    }

    #[cold]
    fn allocate_buffer(&self) -> Option<()> {
        let page = allocate::<u8>(PAGE_SIZE)?;
        // SAFETY: That much was just allocated.
        unsafe { page.write_bytes(0, PAGE_SIZE) };
        self.buffer().store(page.as_ptr() as u64);
        Some(())
    }

    /// What C is given for `outcome`, which must be this entry's.
    #[inline]
    pub(super) fn trace(&self, outcome: Outcome) -> bindings::unwind_stacktrace {
        match outcome {
            Outcome::Frames(nr, _) => bindings::unwind_stacktrace {
                nr,
                entries: self.entries().cast(),
            },
            Outcome::Unavailable => bindings::unwind_stacktrace::default(),
        }
    }
}

pub(super) fn count(stat: bindings::unwind_stat) {
    // SAFETY: Callers pass one of the enum's named counters.
    unsafe { bindings::unwind_shim_count(stat) }
}

impl Task for Current {
    fn fresh_cookie(&self) -> u64 {
        // SAFETY: Can be called in any context.
        unsafe { bindings::unwind_shim_fresh_cookie() }
    }

    fn queue_delivery(&self) {
        // SAFETY: The current task is valid.
        let work = unsafe { &raw mut (*self.0).unwind_info.work };
        // SAFETY: The core calls this only as it sets `PENDING`, which stays set until the work
        // is off the list again, so the work is ours to set up and to queue.
        unsafe {
            (*work).func = Some(bindings::unwind_rust_deliver);
            bindings::unwind_shim_queue(work);
        }
    }

    fn walk(&self, cookie: u64) -> Outcome {
        if self.buffer().load() == 0 && self.allocate_buffer().is_none() {
            return Outcome::Unavailable;
        }
        // SAFETY: The buffer is initialised and has room for them. The core walks once for each
        // entry and shows the frames only afterwards, so nothing else refers to them.
        let frames = unsafe { core::slice::from_raw_parts_mut(self.entries(), MAX_FRAMES) };
        walk::walk(self, cookie, frames).map_or(Outcome::Unavailable, |walk| {
            Outcome::Frames(walk.frames as u32, walk.end)
        })
    }

    fn reused(&self) {
        count(bindings::unwind_stat_UNWIND_STAT_REUSES);
    }

    fn with_tracers(&self, calls: impl FnOnce()) {
        // SAFETY: Takes a static SRCU's read lock, in task context.
        let index = unsafe { bindings::unwind_shim_callbacks_begin() };
        calls();
        // SAFETY: Releases the lock taken above.
        unsafe { bindings::unwind_shim_callbacks_end(index) };
    }

    fn call(&self, slot: Slot, outcome: Outcome, cookie: u64) {
        count(bindings::unwind_stat_UNWIND_STAT_CALLBACKS);
        // SAFETY: The core calls this inside `with_tracers`, for a bit that it took there.
        unsafe { tracers::call(slot, self.trace(outcome), cookie) }
    }
}
