// SPDX-License-Identifier: GPL-2.0

//! What `walk` asks of its host, from `shim.h`. `walk/mod.rs` has the list.

use crate::portable::atomic::Atomic;
use core::{
    ptr::NonNull,
    sync::atomic::{AtomicU64, Ordering::*},
};

#[allow(clippy::all, clippy::restriction, dead_code, non_camel_case_types)]
pub(crate) mod bindings {
    include!(env!("USTACK_BINDINGS"));
}

/// Rust's own atomic, as only Rust accesses these while they are shared. All zero is a valid one.
#[repr(transparent)]
pub(crate) struct KernelAtomic(AtomicU64);

impl KernelAtomic {
    pub(crate) const fn new(value: u64) -> Self {
        Self(AtomicU64::new(value))
    }

    /// Returns the new value.
    pub(crate) fn add(&self, change: i64) -> u64 {
        let before = self.0.fetch_add(change as u64, SeqCst);
        before.wrapping_add_signed(change)
    }
}

impl Atomic for KernelAtomic {
    #[inline(always)]
    fn load(&self) -> u64 {
        self.0.load(Acquire)
    }

    #[inline(always)]
    fn store(&self, value: u64) {
        self.0.store(value, Release);
    }

    fn replace(&self, old: u64, new: u64) -> bool {
        self.0.compare_exchange(old, new, SeqCst, SeqCst).is_ok()
    }

    fn set_bits(&self, bits: u64) -> u64 {
        self.0.fetch_or(bits, SeqCst)
    }

    fn clear_bits(&self, bits: u64) -> u64 {
        self.0.fetch_and(!bits, SeqCst)
    }
}

/// Where the address of the current address space's rule cache is kept, if it has a home.
///
/// # Safety
///
/// The current task must have an mm, and keep it for `'a`.
#[inline(always)]
pub(crate) unsafe fn cache_home<'a>() -> Option<&'a KernelAtomic> {
    // SAFETY: The task has an mm. Its home is aligned, and is left alone while the mm has users.
    unsafe { bindings::ustack_shim_home().cast::<KernelAtomic>().as_ref() }
}

/// The same, but it makes a home unless memory runs out. May sleep.
///
/// # Safety
///
/// As for [`cache_home`].
pub(crate) unsafe fn new_cache_home<'a>() -> Option<&'a KernelAtomic> {
    // SAFETY: As in `cache_home`.
    unsafe {
        bindings::ustack_shim_new_home()
            .cast::<KernelAtomic>()
            .as_ref()
    }
}

/// Gives `read` the mapping at `address`, under its own lock. Can fail for one that exists.
#[inline(always)]
pub(crate) fn with_vma_lock<R>(
    address: u64,
    read: impl FnOnce(*mut bindings::vm_area_struct) -> R,
) -> Option<R> {
    // SAFETY: Takes any address, in any task.
    let vma = NonNull::new(unsafe { bindings::ustack_shim_lock_vma(address) })?.as_ptr();
    let result = read(vma);
    // SAFETY: It was locked above.
    unsafe { bindings::ustack_shim_unlock_vma(vma) };
    Some(result)
}

pub(crate) fn sleep(microseconds: u32) {
    // SAFETY: Takes any time.
    unsafe { bindings::ustack_shim_sleep(microseconds) }
}

/// # Invariants
///
/// Owns a reference to the file.
pub(crate) struct FileRef(NonNull<bindings::file>);

impl FileRef {
    /// # Safety
    ///
    /// `file` must have a reference that is held during the call.
    #[inline]
    pub(crate) unsafe fn new(file: *mut bindings::file) -> Self {
        // SAFETY: Guaranteed by the caller, so it is not null.
        unsafe {
            bindings::ustack_shim_get_file(file);
            Self(NonNull::new_unchecked(file))
        }
    }

    #[inline]
    pub(crate) fn as_ptr(&self) -> *mut bindings::file {
        self.0.as_ptr()
    }
}

impl Clone for FileRef {
    fn clone(&self) -> Self {
        // SAFETY: By the invariant.
        unsafe { Self::new(self.as_ptr()) }
    }
}

impl Drop for FileRef {
    fn drop(&mut self) {
        // SAFETY: By the invariant the reference is ours.
        unsafe { bindings::ustack_shim_put_file(self.as_ptr()) }
    }
}
