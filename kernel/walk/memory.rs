// SPDX-License-Identifier: GPL-2.0

//! The user memory of the current task, while it is stopped for a walk.

use super::{
    task::{Allowance, UserTask},
    vma::{self, Busy, Vma},
};
use crate::{
    host::bindings,
    portable::{
        arch::Arch,
        walk::{Memory, Peeking},
    },
};
use core::mem::MaybeUninit;

/// The current task during a walk.
///
/// # Invariants
///
/// Page faults are disabled while it exists, so an access to user memory cannot wait. The registers
/// of `facts` are valid. With `at_once`, it is in one RCU read-side section, with interrupts off.
pub(super) struct Stopped<'a> {
    pub(super) facts: &'a bindings::unwind_shim_task,
    pub(super) allowance: Allowance<'a>,
    at_once: bool,
}

impl Stopped<'_> {
    /// Runs `walk`, which may sleep, unless the task has not been in user space yet.
    #[inline(always)]
    pub(super) fn with<R>(task: &UserTask, walk: impl FnOnce(&Stopped<'_>) -> R) -> Option<R> {
        // SAFETY: Null stands for the task's own registers.
        unsafe { Self::at(task, core::ptr::null_mut(), false, walk) }
    }

    /// The same at other registers, and with `at_once` in any context.
    ///
    /// # Safety
    ///
    /// `regs` must be null or valid. `at_once` needs an RCU read-side section and interrupts off.
    #[inline(always)]
    pub(super) unsafe fn at<R>(
        task: &UserTask,
        regs: *mut bindings::pt_regs,
        at_once: bool,
        walk: impl FnOnce(&Stopped<'_>) -> R,
    ) -> Option<R> {
        let mut facts = MaybeUninit::uninit();
        // SAFETY: A `UserTask` has an mm, `regs` is null or valid, and `facts` valid for writes.
        if !unsafe { bindings::unwind_shim_walk_begin(facts.as_mut_ptr(), regs) } {
            return None;
        }
        // INVARIANT: The shim disabled page faults, and the caller guarantees the rest.
        let result = walk(&Stopped {
            // SAFETY: The shim filled it, as it returned true.
            facts: unsafe { facts.assume_init_ref() },
            allowance: Allowance::new(task, !at_once),
            at_once,
        });
        // SAFETY: Pairs with the `unwind_shim_walk_begin` above.
        unsafe { bindings::unwind_shim_walk_end() };
        Some(result)
    }

    #[inline(always)]
    pub(super) fn is_at_once(&self) -> bool {
        self.at_once
    }

    pub(super) fn vma(&self, address: u64) -> Result<Option<Vma>, Busy> {
        let task = self.allowance.task;
        if !self.at_once {
            return Vma::at(task, address, true);
        }
        // A second try outlasts a writer that began or ended during the first.
        // SAFETY: By the invariant.
        let glimpse = || unsafe { Vma::glimpse(task, address) };
        glimpse().or_else(|Busy| glimpse())
    }

    #[inline]
    fn read_resident(&self, address: u64, size: u8) -> Option<u64> {
        let mut value = 0;
        // SAFETY: Page faults are disabled, and the shim confines the address to user space.
        unsafe { bindings::unwind_shim_read(address, size.into(), &mut value) }.then_some(value)
    }

    #[cold]
    fn read_paged_out(&self, address: u64, size: u8) -> Option<u64> {
        if !self.allowance.take_wait() {
            return None;
        }
        let last = address.checked_add(u64::from(size).checked_sub(1)?)?;
        for byte in [address, last] {
            let fault_in = |tried| vma::fault_in(self.allowance.task, byte, tried);
            if !fault_in(false)? && !fault_in(true)? {
                return None;
            }
        }
        self.read_resident(address, size)
    }
}

impl Memory for &Stopped<'_> {
    #[inline(always)]
    fn peek(&self, arch: Arch, address: u64) -> u64 {
        // SAFETY: Page faults are disabled, and the shim confines the address to user space.
        unsafe {
            match arch {
                Arch::WIDE => bindings::unwind_shim_peek64(address),
                Arch::NARROW => bindings::unwind_shim_peek32(address),
            }
        }
    }

    #[inline(always)]
    fn peek_pair(&self, arch: Arch, first: u64, second: u64) -> (u64, u64) {
        let gap = first.wrapping_sub(second) % 512;
        // SAFETY: Page faults are disabled, the shim confines the address to user space, and the
        // gap is small enough.
        let words = unsafe {
            match arch {
                Arch::WIDE => bindings::unwind_shim_pair64(second, gap),
                Arch::NARROW => bindings::unwind_shim_pair32(second, gap),
            }
        };
        (words.upper, words.lower)
    }

    #[inline(always)]
    fn peeking<T: Peeking>(&self, work: T) -> T::Output {
        super::arch::peeking(self, work)
    }

    #[inline]
    fn read(&self, address: u64, size: u8) -> Option<u64> {
        self.read_resident(address, size)
            .or_else(|| self.read_paged_out(address, size))
    }

    #[inline(always)]
    fn unprobed(&self, found: u64, place: u64) -> Option<u64> {
        if found != self.facts.return_probe {
            return Some(found);
        }
        // SAFETY: It reads the current task's return probes, and withstands a freed one.
        let original = unsafe { bindings::unwind_shim_probed_return(place) };
        (original != 0).then_some(original)
    }
}
