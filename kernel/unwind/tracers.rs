// SPDX-License-Identifier: GPL-2.0

//! The core's registry on `struct unwind_work`.

use super::word::KernelWord;
use crate::portable::registry::{Cancel, Refusal, Registry, Slot, MAX_TRACERS};
use kernel::{
    bindings,
    sync::atomic::{Acquire, Atomic, Release},
};

/// Holds the addresses of the registered `unwind_work`s.
static REGISTRY: Registry<KernelWord> = Registry([const { KernelWord::new(0) }; MAX_TRACERS]);

/// In `unwind_work.bit` after a cancel. The 0 of a new work is no slot either.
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

    /// Its slot, unless it is not registered. Stays its own until preemption is enabled.
    pub(super) fn slot(&self) -> Option<Slot> {
        let slot = Slot::from_number(self.bit().load(Acquire))?;
        (REGISTRY.tracer(slot) == Some(self.0 as u64)).then_some(slot)
    }

    pub(super) fn register(&self, callback: bindings::unwind_callback_t) -> Result<(), Refusal> {
        let slot = REGISTRY.register(self.0 as u64)?;
        // SAFETY: The work is valid. It is called only after a request, which needs `bit`.
        unsafe { (*self.0).func = callback };
        self.bit().store(slot.number(), Release);
        Ok(())
    }

    pub(super) fn cancel(&self) {
        REGISTRY.cancel(self.0 as u64, self);
    }
}

impl Cancel for Work {
    fn stop_requests(&self) {
        self.bit().store(CANCELLED, Release);
        // SAFETY: A cancel runs in task context.
        unsafe { bindings::synchronize_rcu() }
    }

    fn forget_in_every_task(&self, slot: Slot) {
        // SAFETY: A cancel runs in task context.
        unsafe { bindings::unwind_shim_forget_in_every_task(slot.number()) }
    }

    fn wait_for_callbacks(&self) {
        // SAFETY: A cancel runs in task context.
        unsafe { bindings::unwind_shim_wait_for_callbacks() }
    }
}

/// Calls the tracer in `slot`.
///
/// # Safety
///
/// The caller must be in a section that [`Cancel::wait_for_callbacks`] waits for, and must have
/// found the slot's bit in the current task's state during that section.
pub(super) unsafe fn call(slot: Slot, mut trace: bindings::unwind_stacktrace, cookie: u64) {
    let Some(work) = REGISTRY.tracer(slot) else {
        return;
    };
    let work = work as *mut bindings::unwind_work;
    // SAFETY: The tracer made a request, so it is set up, and its cancel has not returned.
    if let Some(callback) = unsafe { (*work).func } {
        // SAFETY: This is the call that the tracer registered for.
        unsafe { callback(work, &mut trace, cookie) }
    }
}
