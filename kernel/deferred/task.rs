// SPDX-License-Identifier: GPL-2.0

//! The core's entry state machine on `task_struct`, and the task's buffer of frames.

use super::tracers;
use crate::{
    host::KernelAtomic,
    portable::{
        atomic::Atomic,
        end::End,
        entry::{self, Entry, Outcome},
        registry::TracerId,
        walk::Walk,
    },
    walk::{self, allocation::allocate, task::UserTask},
};
use core::mem::offset_of;
use kernel::bindings;

/// As many as the C unwinder has with 4 KiB pages. perf's record has a 16-bit size.
pub(super) const MAX_FRAMES: usize = 510;
const FRAMES_OFFSET: usize = offset_of!(bindings::unwind_cache, entries);
const BUFFER_BYTES: usize = FRAMES_OFFSET + MAX_FRAMES * size_of::<u64>();

/// The state of any task. No reference to the whole `unwind_task_info` is ever made, because
/// NMIs and other CPUs write to it.
///
/// # Safety
///
/// `task` must be valid for `'a`. The task's frames and its queued work depend on this state, so
/// each step must be taken only where [`entry`] says that it runs.
#[inline(always)]
pub(super) unsafe fn entry_of<'a>(task: *mut bindings::task_struct) -> Entry<'a, KernelAtomic> {
    // SAFETY: The task is valid, and these fields are only accessed atomically once it runs.
    unsafe {
        let info = &raw const (*task).unwind_info;
        Entry {
            asked: KernelAtomic::from_ptr(&raw const (*info).unwind_mask),
            waiting: KernelAtomic::from_ptr(&raw const (*info).waiting),
            cookie: KernelAtomic::from_ptr(&raw const (*info).id),
            progress: KernelAtomic::from_ptr(&raw const (*info).progress),
        }
    }
}

/// Holds null, or the address of a buffer that the task owns until it is freed.
///
/// # Safety
///
/// `task` must be valid for `'a`.
#[inline(always)]
unsafe fn buffer_of<'a>(task: *mut bindings::task_struct) -> &'a KernelAtomic {
    // SAFETY: The task is valid, and the field is only accessed atomically until it is freed.
    unsafe { KernelAtomic::from_ptr(&raw const (*task).unwind_info.cache) }
}

/// Gives the task a buffer unless it has one. May sleep.
///
/// # Safety
///
/// `task` must be valid.
#[cold]
pub(super) unsafe fn give_buffer(task: *mut bindings::task_struct) -> Option<()> {
    // SAFETY: Guaranteed by the caller.
    let home = unsafe { buffer_of(task) };
    if home.load() != 0 {
        return Some(());
    }
    let buffer = allocate::<u8>(BUFFER_BYTES)?;
    // SAFETY: That much was just allocated.
    unsafe { buffer.write_bytes(0, BUFFER_BYTES) };
    if !home.replace(0, buffer.as_ptr() as u64) {
        // SAFETY: A worker or the task was first, so nobody has seen this one.
        unsafe { bindings::unwind_shim_free(buffer.as_ptr().cast()) };
    }
    Some(())
}

/// The current task, when it is one that runs in user space.
///
/// # Invariants
///
/// `raw` is the current task.
pub(crate) struct Current {
    raw: *mut bindings::task_struct,
    pub(crate) user: UserTask,
}

impl Current {
    /// # Safety
    ///
    /// `raw` must be the current task, and the result must not outlast this call into the unwinder.
    #[inline(always)]
    pub(crate) unsafe fn new(raw: *mut bindings::task_struct) -> Option<Self> {
        // SAFETY: Only the task itself changes these.
        let (flags, mm) = unsafe { ((*raw).flags, (*raw).mm) };
        // A user worker has registers, but never returns to them.
        if flags & (bindings::PF_KTHREAD | bindings::PF_USER_WORKER) != 0 || mm.is_null() {
            return None;
        }
        // SAFETY: It has an mm, and the unwinder does not take that away.
        let user = unsafe { UserTask::new() };
        Some(Self { raw, user })
    }

    #[inline(always)]
    fn entry(&self) -> Entry<'_, KernelAtomic> {
        // SAFETY: The current task is valid. The methods below keep to the protocol.
        unsafe { entry_of(self.raw) }
    }

    /// Whether a request comes too late. With `until_exit`, that is only after the last delivery.
    #[inline(always)]
    pub(super) fn is_gone(&self, until_exit: bool) -> bool {
        // SAFETY: Only the task itself writes its flags.
        let exiting = unsafe { (*self.raw).flags } & bindings::PF_EXITING != 0;
        exiting && (!until_exit || self.entry().closed())
    }

    /// # Safety
    ///
    /// `tracer` must stay registered during the call, and the task must not be [`Self::is_gone`].
    #[inline(always)]
    pub(super) unsafe fn request(&self, tracer: TracerId) -> entry::Request {
        self.entry().request(&Driver(self), tracer)
    }

    /// # Safety
    ///
    /// The task's work must just have been taken off its list.
    #[inline(always)]
    pub(super) unsafe fn deliver(&self) {
        self.entry().deliver(&Driver(self));
    }

    /// This entry's stack, now. `None` if called from inside its walk.
    pub(super) fn stack(&self) -> Option<Outcome> {
        self.entry().stack(&Driver(self))
    }

    pub(crate) fn cached(&self) -> Option<Outcome> {
        self.entry().cached()
    }

    pub(super) fn served(&self, tracer: TracerId) -> Option<Outcome> {
        self.entry().served(tracer)
    }

    /// Walks into `frames`, past the entry's cache.
    #[inline(always)]
    pub(super) fn walk(&self, cookie: u64, frames: &mut [u64]) -> Option<Walk> {
        let walk = walk::take(&self.user, frames)?;
        // SAFETY: Takes any numbers.
        unsafe { bindings::unwind_count_walk(cookie, &walk::summary(&walk)) };
        Some(walk)
    }

    fn buffer(&self) -> &KernelAtomic {
        // SAFETY: The current task is valid.
        unsafe { buffer_of(self.raw) }
    }

    pub(super) fn has_buffer(&self) -> bool {
        self.buffer().load() != 0
    }

    pub(super) fn frames(&self) -> *mut u64 {
        (self.buffer().load() as *mut u64).wrapping_byte_add(FRAMES_OFFSET)
    }

    /// How many frames of an early stack were guessed, in a field that only the C unwinder needs.
    pub(super) fn guessed(&self) -> *mut u32 {
        let offset = offset_of!(bindings::unwind_cache, nr_entries);
        (self.buffer().load() as *mut u32).wrapping_byte_add(offset)
    }

    /// The number of frames in the buffer and their end, if they start at `ip`. Within an entry a
    /// signal, `execve` or a debugger can move the task.
    ///
    /// # Safety
    ///
    /// `outcome` must be what is in the buffer.
    #[inline(always)]
    pub(super) unsafe fn frames_from(&self, ip: u64, outcome: Outcome) -> Option<(u32, End)> {
        let Outcome::Frames(count @ 1.., end) = outcome else {
            return None;
        };
        // SAFETY: Guaranteed by the caller.
        (unsafe { self.frames().read() } == ip).then_some((count, end))
    }

    pub(super) fn any_stack(&self) -> Option<Outcome> {
        self.entry().any_stack()
    }

    /// # Safety
    ///
    /// See [`Entry::keep_early`]. Interrupts must be off, and this must not be in an NMI.
    #[inline(always)]
    pub(super) unsafe fn keep_early(&self, fill: impl FnOnce() -> Outcome) {
        self.entry().keep_early(&Driver(self), fill);
    }

    /// What C is given for `outcome`, which must be this entry's.
    #[inline]
    pub(super) fn trace(&self, outcome: Outcome) -> bindings::unwind_stacktrace {
        match outcome {
            Outcome::Frames(nr, _) => bindings::unwind_stacktrace {
                nr,
                entries: self.frames().cast(),
            },
            Outcome::Unavailable => bindings::unwind_stacktrace::default(),
        }
    }
}

/// Does for the core what it decides.
///
/// # Invariants
///
/// Nothing but this task's own [`Entry`] calls it.
struct Driver<'a>(&'a Current);

impl entry::Task for Driver<'_> {
    fn fresh_cookie(&self) -> u64 {
        // SAFETY: Can be called in any context.
        unsafe { bindings::unwind_shim_fresh_cookie() }
    }

    fn queue_delivery(&self) {
        // SAFETY: The current task is valid.
        let work = unsafe { &raw mut (*self.0.raw).unwind_info.work };
        // SAFETY: The entry calls this only as it sets `PENDING`, which stays set until the work
        // is off the list again, so the work is ours to set up and to queue.
        unsafe {
            (*work).func = Some(bindings::unwind_rust_deliver);
            bindings::unwind_shim_queue(work);
        }
    }

    fn walk(&self, cookie: u64) -> Outcome {
        let task = self.0;
        // SAFETY: The current task is valid.
        if !task.has_buffer() && unsafe { give_buffer(task.raw) }.is_none() {
            return Outcome::Unavailable;
        }
        // SAFETY: The buffer is initialised and has room for them. The entry shows the frames to
        // nobody during a walk, and to no tracer before it, so nothing else refers to them.
        let frames = unsafe { core::slice::from_raw_parts_mut(task.frames(), MAX_FRAMES) };
        task.walk(cookie, frames)
            .map_or(Outcome::Unavailable, |walk| {
                Outcome::Frames(walk.frames as u32, walk.end)
            })
    }

    /// Any other end may be for lack of time or room.
    fn adopts(&self, early: Outcome, cookie: u64) -> bool {
        // SAFETY: Takes null for the task's own registers.
        let ip = unsafe { bindings::unwind_shim_user_ip(core::ptr::null_mut()) };
        // SAFETY: The entry passes what is in the buffer.
        let Some((frames, end @ End::Outermost)) = (unsafe { self.0.frames_from(ip, early) })
        else {
            return false;
        };
        // SAFETY: The buffer exists, and the function takes any numbers.
        unsafe { bindings::unwind_count_adoption(cookie, frames, end as u32, *self.0.guessed()) };
        true
    }

    fn reused(&self) {
        // SAFETY: Can be called in any context.
        unsafe { bindings::unwind_count_reuse() }
    }

    fn with_tracers(&self, calls: impl FnOnce()) {
        tracers::holding_off_cancels(calls);
    }

    fn call(&self, tracer: TracerId, outcome: Outcome, cookie: u64) {
        // SAFETY: The entry calls this inside `with_tracers`, for a bit that it took there, with
        // its own outcome.
        unsafe { tracers::call(tracer, self.0.trace(outcome), cookie) }
    }
}
