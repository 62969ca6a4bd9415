// SPDX-License-Identifier: GPL-2.0

//! The core's atomic word, in the kernel's memory model.

use crate::portable::word::Word;
use core::sync::atomic::{compiler_fence, Ordering};
use kernel::{
    bindings,
    sync::atomic::{Atomic, Full},
};

/// Has the layout of a `u64`, and all zero is a valid one.
#[repr(transparent)]
pub(crate) struct KernelWord(Atomic<u64>);

impl KernelWord {
    pub(super) const fn new(value: u64) -> Self {
        Self(Atomic::new(value))
    }

    /// # Safety
    ///
    /// `ptr` must point to an aligned 8-byte integer that is valid, and only accessed atomically,
    /// for `'a`.
    pub(super) unsafe fn from_ptr<'a, T>(ptr: *const T) -> &'a Self {
        const { assert!(size_of::<T>() == size_of::<Self>()) };
        // SAFETY: Guaranteed by the caller, as `Self` is transparent over such an integer.
        unsafe { &*ptr.cast() }
    }
}

// `Atomic::load` and `store` are calls unless helpers are inlined, which the warm loop cannot
// afford. On x86, `smp_load_acquire()` and `smp_store_release()` are a volatile access and a
// compiler barrier, as here.
#[cfg(CONFIG_X86_64)]
impl Word for KernelWord {
    #[inline(always)]
    fn load(&self) -> u64 {
        // SAFETY: The pointer is valid and aligned, and the kernel's memory model makes such a
        // volatile read atomic.
        let value = unsafe { self.0.as_ptr().read_volatile() };
        compiler_fence(Ordering::Acquire);
        value
    }

    #[inline(always)]
    fn store(&self, value: u64) {
        compiler_fence(Ordering::Release);
        // SAFETY: As in `load`; an `Atomic` may be written through a shared reference.
        unsafe { self.0.as_ptr().write_volatile(value) }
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
