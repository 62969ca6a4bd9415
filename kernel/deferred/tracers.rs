// SPDX-License-Identifier: GPL-2.0

//! The core's registry on `struct unwind_work`.

use crate::{
    host::KernelAtomic,
    portable::registry::{Cancel, Refusal, Registry, TracerId, MAX_TRACERS},
};
use kernel::{
    bindings,
    sync::atomic::{Acquire, Atomic, Release},
};

/// Holds the addresses of the registered `unwind_work`s.
static REGISTRY: Registry<KernelAtomic> = Registry([const { KernelAtomic::new(0) }; MAX_TRACERS]);

/// In `unwind_work.bit` after a cancel. The 0 of a new work is no ID either.
const CANCELLED: i32 = -1;

/// A tracer's `unwind_work`.
///
/// # Invariants
///
/// The pointer is valid, and stays so until it is cancelled if it is registered.
pub(super) struct Work(*mut bindings::unwind_work);

impl Work {
    /// # Safety
    ///
    /// See the invariant.
    pub(super) unsafe fn new(work: *mut bindings::unwind_work) -> Self {
        Self(work)
    }

    fn bit(&self) -> &Atomic<i32> {
        // SAFETY: The work is valid, and only this type accesses the field.
        unsafe { Atomic::from_ptr(&raw mut (*self.0).bit) }
    }

    /// Its ID, unless it is not registered. Stays its own until preemption is enabled.
    pub(super) fn id(&self) -> Option<TracerId> {
        let id = TracerId::from_number(self.bit().load(Acquire))?;
        (REGISTRY.tracer(id) == Some(self.0 as u64)).then_some(id)
    }

    /// # Safety
    ///
    /// `callback` must be safe to call with this work until it is cancelled.
    pub(super) unsafe fn register(
        &self,
        callback: bindings::unwind_callback_t,
    ) -> Result<(), Refusal> {
        let id = REGISTRY.register(self.0 as u64)?;
        // SAFETY: The work is valid. It is called only after a request, which needs `bit`.
        unsafe { (*self.0).func = callback };
        self.bit().store(id.number(), Release);
        Ok(())
    }

    /// # Safety
    ///
    /// The caller must be able to sleep, and no other cancel may be running.
    pub(super) unsafe fn cancel(&self) {
        REGISTRY.cancel(self.0 as u64, &Cancelling(self));
    }
}

/// Exists only during [`Work::cancel`].
struct Cancelling<'a>(&'a Work);

impl Cancel for Cancelling<'_> {
    fn stop_requests(&self) {
        self.0.bit().store(CANCELLED, Release);
        // SAFETY: A cancel runs in task context.
        unsafe { bindings::synchronize_rcu() }
    }

    fn forget_in_every_task(&self, id: TracerId) {
        // SAFETY: A cancel runs in task context.
        unsafe { bindings::unwind_shim_forget_in_every_task(id.number()) }
    }

    fn wait_for_callbacks(&self) {
        // SAFETY: A cancel runs in task context.
        unsafe { bindings::synchronize_srcu(&raw mut bindings::unwind_shim_callbacks) }
    }
}

/// Runs `calls` in the section that [`Cancel::wait_for_callbacks`] waits for.
#[inline(always)]
pub(super) fn holding_off_cancels(calls: impl FnOnce()) {
    let srcu = &raw mut bindings::unwind_shim_callbacks;
    // SAFETY: It is a static SRCU that needs no set-up.
    let index = unsafe { bindings::srcu_read_lock(srcu) };
    calls();
    // SAFETY: Releases the lock taken above.
    unsafe { bindings::srcu_read_unlock(srcu, index) };
}

/// Calls tracer `id`.
///
/// # Safety
///
/// The caller must be in [`holding_off_cancels`], and must have found the tracer's bit in the
/// current task's state there. `trace` must be that task's stack.
pub(super) unsafe fn call(id: TracerId, mut trace: bindings::unwind_stacktrace, cookie: u64) {
    let Some(work) = REGISTRY.tracer(id) else {
        return;
    };
    // SAFETY: Can be called in any context.
    unsafe { bindings::unwind_count_callback() };
    let work = work as *mut bindings::unwind_work;
    // SAFETY: The tracer made a request, so it is set up, and its cancel has not returned.
    if let Some(callback) = unsafe { (*work).func } {
        // SAFETY: This is the call that the tracer registered for.
        unsafe { callback(work, &mut trace, cookie) }
    }
}
