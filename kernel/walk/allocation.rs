// SPDX-License-Identifier: GPL-2.0

//! Memory that is charged to the current task's cgroup, and whose lack is only an error.

use crate::host::{bindings, KernelAtomic};
use core::{mem::ManuallyDrop, ops::Deref, ptr::NonNull, slice};

/// Being traced must not make a task compact memory for anything larger.
const MAX_BYTES_TO_TRY_HARD: usize = 4096;
/// Anything larger is made of single pages, as `kmalloc` would round it up to a power of two.
const MAX_CONTIGUOUS_BYTES: usize = 32 << 10;

/// Room for `count` values, not yet initialised. May sleep.
pub(crate) fn allocate<T>(count: usize) -> Option<NonNull<T>> {
    const { assert!(align_of::<T>() <= align_of::<u64>()) };
    let size = size_of::<T>().checked_mul(count)?.max(1);
    let (try_hard, by_page) = (size <= MAX_BYTES_TO_TRY_HARD, size > MAX_CONTIGUOUS_BYTES);
    // SAFETY: Takes any size.
    let memory = unsafe { bindings::unwind_shim_alloc(size, try_hard, by_page) };
    NonNull::new(memory.cast())
}

/// Numbers that start as zeros.
///
/// # Invariants
///
/// Owns `len` initialised numbers at `start`, which came from [`allocate`].
pub(super) struct Buffer {
    start: NonNull<u64>,
    len: usize,
}

impl Buffer {
    pub(super) fn new(len: usize) -> Option<Self> {
        let start = allocate(len)?;
        // SAFETY: `len` numbers were just allocated.
        unsafe { start.write_bytes(0, len) };
        Some(Self { start, len })
    }

    pub(super) fn bytes(&self) -> u64 {
        (self.len as u64).wrapping_mul(size_of::<u64>() as u64)
    }

    pub(super) fn numbers(&mut self) -> &mut [u64] {
        // SAFETY: By the invariant, and the borrow is exclusive.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::unwind_shim_free(self.start.as_ptr().cast()) }
    }
}

#[repr(C)]
struct Header {
    users: KernelAtomic,
    len: u64,
}

/// Numbers that threads share and nobody changes.
///
/// # Invariants
///
/// Is one of the `users` of a header from [`allocate`], which `len` numbers follow.
pub(super) struct Shared(NonNull<Header>);

impl Shared {
    pub(super) fn copy_of(numbers: &[u64]) -> Option<Self> {
        let mut buffer = ManuallyDrop::new(Buffer::new(numbers.len().checked_add(2)?)?);
        let header = [1, numbers.len() as u64];
        for (to, from) in buffer
            .numbers()
            .iter_mut()
            .zip(header.iter().chain(numbers))
        {
            *to = *from;
        }
        // INVARIANT: A `Header` is laid out as two numbers, and this is its one user.
        Some(Self(buffer.start.cast()))
    }

    fn header(&self) -> &Header {
        // SAFETY: By the invariant.
        unsafe { self.0.as_ref() }
    }
}

impl Deref for Shared {
    type Target = [u64];

    fn deref(&self) -> &[u64] {
        // SAFETY: By the invariant.
        unsafe { slice::from_raw_parts(self.0.add(1).cast().as_ptr(), self.header().len as usize) }
    }
}

impl Clone for Shared {
    fn clone(&self) -> Self {
        self.header().users.add(1);
        Self(self.0)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if self.header().users.add(-1) == 0 {
            // Later, as this may be in a walk that cannot wait, or under the cache's lock.
            // SAFETY: This was its last user.
            unsafe { bindings::unwind_shim_free_later(self.0.as_ptr().cast()) }
        }
    }
}
