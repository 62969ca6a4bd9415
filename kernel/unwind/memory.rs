// SPDX-License-Identifier: GPL-2.0

//! Memory that is charged to the current task's cgroup, and whose lack is only an error.

use core::{mem::MaybeUninit, ptr::NonNull};
use kernel::{bindings, prelude::*};

/// `count` values from `kvmalloc`, not yet initialised. May sleep.
pub(super) fn allocate<T>(count: usize) -> Option<NonNull<T>> {
    const { assert!(align_of::<T>() <= bindings::ARCH_KMALLOC_MINALIGN) };
    let size = size_of::<T>()
        .checked_mul(count)
        .filter(|size| *size != 0)?;
    // SAFETY: Takes any size.
    NonNull::new(unsafe { bindings::unwind_shim_alloc(size) }.cast())
}

pub(super) fn uninit_box<T>() -> Option<KVBox<MaybeUninit<T>>> {
    let memory = allocate::<MaybeUninit<T>>(1)?;
    // SAFETY: It has the layout of a `T` and came from `kvmalloc`, as a `KVBox` does.
    Some(unsafe { KVBox::from_raw(memory.as_ptr()) })
}

pub(super) fn zeroed_words(len: usize) -> Option<KVVec<u64>> {
    if len == 0 {
        return Some(KVVec::new());
    }
    let start = allocate::<u64>(len)?;
    // SAFETY: `len` words were just allocated.
    unsafe { start.write_bytes(0, len) };
    // SAFETY: They are initialised, and came from `kvmalloc`, as those of a `KVVec` do.
    Some(unsafe { KVVec::from_raw_parts(start.as_ptr(), len, len) })
}
