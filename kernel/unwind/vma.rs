// SPDX-License-Identifier: GPL-2.0

//! Copies of the current task's mappings. No lock is held while one is used.

use super::task::Current;
use core::{
    mem::{ManuallyDrop, MaybeUninit},
    ptr::NonNull,
};
use kernel::{bindings, types::NotThreadSafe};

/// The mmap lock was taken and waiting was not allowed, or the task was killed.
pub(crate) struct Busy;

/// Holds the current task's mmap lock for reading.
pub(super) struct MmapLock(NotThreadSafe);

impl MmapLock {
    pub(super) fn new(_: &Current, wait: bool) -> Result<Self, Busy> {
        // SAFETY: A `Current` has an mm.
        match unsafe { bindings::unwind_shim_lock_mm(wait) } {
            true => Ok(Self(NotThreadSafe)),
            false => Err(Busy),
        }
    }

    pub(super) fn vma(&self, address: u64) -> Option<Vma> {
        // SAFETY: The lock is held, and the function fills the copy when it returns true.
        unsafe { Vma::filled_by(|out| bindings::unwind_shim_vma_locked(address as usize, out)) }
    }

    /// Pages in `address`, whose mapping must be anonymous or shmem, and not hazardous.
    /// Unless it has been `tried`, this fails after it has waited without the lock.
    pub(super) fn fault_in(self, address: u64, tried: bool) -> bool {
        let _released_by_the_shim = ManuallyDrop::new(self);
        // SAFETY: The lock is held, and is not released again.
        unsafe { bindings::unwind_shim_fault_in_and_unlock(address as usize, tried) }
    }
}

impl Drop for MmapLock {
    fn drop(&mut self) {
        // SAFETY: This task took it in `new`.
        unsafe { bindings::unwind_shim_unlock_mm() }
    }
}

/// What is behind a mapping.
pub(crate) enum Backing {
    Anonymous,
    File(File),
    Vdso(&'static [u8]),
    /// Another mapping that the kernel made, such as the uprobe trampolines.
    Special,
}

pub(crate) struct Vma {
    pub(crate) start: u64,
    pub(crate) end: u64,
    pub(crate) offset: u64,
    pub(crate) backing: Backing,
    pub(super) executable: bool,
    /// A fault here would wait for a user-space handler or touch a device.
    pub(super) hazardous: bool,
    /// Optimised uprobes call it.
    pub(super) probe_trampoline: bool,
}

impl Vma {
    /// The mapping that holds `address`. Only with `wait` can it sleep, and then killably.
    pub(crate) fn at(task: &Current, address: u64, wait: bool) -> Result<Option<Self>, Busy> {
        // SAFETY: A `Current` has an mm, and the function fills the copy when it returns true.
        match unsafe {
            Self::filled_by(|out| bindings::unwind_shim_vma_unlocked(address as usize, out))
        } {
            Some(vma) => Ok(Some(vma)),
            None => Ok(MmapLock::new(task, wait)?.vma(address)),
        }
    }

    /// # Safety
    ///
    /// If `fill` returns true, it must have filled its argument as the shim's `describe_vma` does.
    #[inline(always)]
    unsafe fn filled_by(fill: impl FnOnce(*mut bindings::unwind_shim_vma) -> bool) -> Option<Self> {
        let mut raw = MaybeUninit::uninit();
        if !fill(raw.as_mut_ptr()) {
            return None;
        }
        // SAFETY: Guaranteed by the caller.
        let raw = unsafe { raw.assume_init() };
        let backing = match NonNull::new(raw.file) {
            // INVARIANT: The shim took a reference for us.
            Some(file) => Backing::File(File(file)),
            None if raw.anonymous => Backing::Anonymous,
            None if raw.vdso.is_null() => Backing::Special,
            // SAFETY: A vDSO image is part of the kernel, and does not change after boot.
            None => Backing::Vdso(unsafe {
                core::slice::from_raw_parts(raw.vdso.cast(), raw.vdso_size)
            }),
        };
        Some(Self {
            start: raw.start as u64,
            end: raw.end as u64,
            offset: raw.offset,
            backing,
            executable: raw.executable,
            hazardous: raw.userfault || raw.device,
            probe_trampoline: raw.probe_trampoline,
        })
    }
}

/// A mapped file.
///
/// # Invariants
///
/// Owns a reference to the file.
pub(crate) struct File(NonNull<bindings::file>);

impl File {
    pub(crate) fn as_ptr(&self) -> *mut bindings::file {
        self.0.as_ptr()
    }

    pub(crate) fn describe(&self) -> bindings::unwind_shim_file {
        let mut description = bindings::unwind_shim_file::default();
        // SAFETY: The file is valid by the invariant.
        unsafe { bindings::unwind_shim_describe_file(self.as_ptr(), &mut description) };
        description
    }
}

impl Clone for File {
    fn clone(&self) -> Self {
        // SAFETY: The file is valid by the invariant.
        unsafe { bindings::get_file(self.as_ptr()) };
        // INVARIANT: A reference was just taken.
        Self(self.0)
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: By the invariant the reference is ours.
        unsafe { bindings::fput(self.as_ptr()) }
    }
}
