// SPDX-License-Identifier: GPL-2.0

//! The core's atomic, in the kernel's memory model.

use super::arch;
use crate::portable::atomic;
use kernel::{
    bindings,
    sync::atomic::{Atomic, Full},
};

/// Has the layout of a `u64`, and all zero is a valid one.
#[repr(transparent)]
pub(crate) struct KernelAtomic(Atomic<u64>);

impl KernelAtomic {
    pub(crate) const fn new(value: u64) -> Self {
        Self(Atomic::new(value))
    }

    /// # Safety
    ///
    /// `ptr` must point to an aligned 8-byte integer that is valid, and only accessed atomically,
    /// for `'a`.
    pub(crate) unsafe fn from_ptr<'a, T>(ptr: *const T) -> &'a Self {
        const { assert!(size_of::<T>() == size_of::<Self>()) };
        // SAFETY: Guaranteed by the caller, as `Self` is transparent over such an integer.
        unsafe { &*ptr.cast() }
    }

    /// Fully ordered. Returns the new value.
    #[inline]
    pub(crate) fn add(&self, change: i64) -> u64 {
        let before = self.0.fetch_add(change as u64, Full);
        before.wrapping_add_signed(change)
    }
}

impl atomic::Atomic for KernelAtomic {
    #[inline(always)]
    fn load(&self) -> u64 {
        arch::load_acquire(&self.0)
    }

    #[inline(always)]
    fn store(&self, value: u64) {
        arch::store_release(&self.0, value)
    }

    #[inline]
    fn replace(&self, old: u64, new: u64) -> bool {
        self.0.cmpxchg(old, new, Full).is_ok()
    }

    #[inline]
    fn set_bits(&self, bits: u64) -> u64 {
        // SAFETY: An `Atomic<u64>` is an `atomic64_t`.
        unsafe { bindings::atomic64_fetch_or(bits as i64, self.0.as_ptr().cast()) as u64 }
    }

    #[inline]
    fn clear_bits(&self, bits: u64) -> u64 {
        // SAFETY: An `Atomic<u64>` is an `atomic64_t`.
        unsafe { bindings::atomic64_fetch_andnot(bits as i64, self.0.as_ptr().cast()) as u64 }
    }
}
