// SPDX-License-Identifier: GPL-2.0

//! `smp_load_acquire()` and `smp_store_release()`, which on x86 are a volatile access and a
//! compiler barrier. Those of `Atomic` are calls unless helpers are inlined: too slow for a walk.

use core::sync::atomic::{compiler_fence, Ordering};
use kernel::sync::atomic::Atomic;

#[inline(always)]
pub(super) fn load_acquire(atomic: &Atomic<u64>) -> u64 {
    let mut pointer = atomic.as_ptr();
    if cfg!(debug_assertions) {
        // It changes nothing, but folds the alignment check of `read_volatile`, whose panic would
        // be a call in a user-access section. In plain sight, the mask would be dropped first.
        pointer = (core::hint::black_box(pointer as usize) & !7) as *mut u64;
    }
    // SAFETY: The pointer is valid and aligned, and the kernel's memory model makes such a
    // volatile read atomic.
    let value = unsafe { pointer.read_volatile() };
    compiler_fence(Ordering::Acquire);
    value
}

#[inline(always)]
pub(super) fn store_release(atomic: &Atomic<u64>, value: u64) {
    compiler_fence(Ordering::Release);
    // SAFETY: As in `load_acquire`; an `Atomic` may be written through a shared reference.
    unsafe { atomic.as_ptr().write_volatile(value) }
}
