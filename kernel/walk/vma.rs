// SPDX-License-Identifier: GPL-2.0

//! Copies of the current task's mappings. No lock is held while one is used.

use super::{file::File, task::UserTask};
use crate::{
    host::{self, bindings},
    portable::arch::PROBE_TRAMPOLINE,
};
use core::{
    marker::PhantomData,
    mem::{ManuallyDrop, MaybeUninit},
    slice,
};

/// A writer was at work and waiting was not allowed, or the task was killed.
pub(crate) struct Busy;

/// Holds the current task's mmap lock for reading.
struct MmapLock<'a>(PhantomData<&'a UserTask>);

impl<'a> MmapLock<'a> {
    fn new(task: &'a UserTask, wait: bool) -> Result<Self, Busy> {
        // SAFETY: A `UserTask` has an mm.
        let lock = |sleep| unsafe { bindings::unwind_shim_lock_mm(sleep) };
        let is_locked = match wait && task.may_wait() {
            true => task.wait(lock).is_ok(),
            false => lock(false),
        };
        is_locked.then(|| Self(PhantomData)).ok_or(Busy)
    }

    /// The first mapping that ends after `address`. The pointer is valid while the lock is held.
    fn vma_from(&self, address: u64) -> Option<(*mut bindings::vm_area_struct, Vma)> {
        // SAFETY: The lock is held.
        let raw = unsafe { bindings::unwind_shim_vma_from(address) };
        // SAFETY: The lock keeps it as it is.
        (!raw.is_null()).then(|| (raw, unsafe { Vma::copy_of(raw) }))
    }

    fn vma(&self, address: u64) -> Option<(*mut bindings::vm_area_struct, Vma)> {
        self.vma_from(address)
            .filter(|(_, vma)| vma.start <= address)
    }
}

impl Drop for MmapLock<'_> {
    fn drop(&mut self) {
        // SAFETY: This task took it in `new`.
        unsafe { bindings::unwind_shim_unlock_mm() }
    }
}

/// Pages in `address`. Unless that has been `tried`, it fails after it has waited without the lock.
/// `None` if a walk must not wait for that address.
pub(super) fn fault_in(task: &UserTask, address: u64, tried: bool) -> Option<bool> {
    // Held into the fault, so that userfaultfd cannot be armed after the check.
    let lock = MmapLock::new(task, true).ok()?;
    let (raw, vma) = lock.vma(address).filter(|(_, vma)| vma.may_fault)?;
    let in_memory = match &vma.backing {
        Backing::Anonymous => true,
        // Another file's fault handler could wait, unkillably, with the mmap lock held. And to
        // read a hole in shmem would fill it.
        Backing::File(file) => {
            // SAFETY: The lock is held.
            file.facts().shmem && !unsafe { bindings::unwind_shim_is_hole(raw, address) }
        }
        _ => false,
    };
    in_memory.then(|| {
        let _released_by_the_shim = ManuallyDrop::new(lock);
        // SAFETY: `raw` holds the address. The lock is held, and is not released again.
        unsafe { bindings::unwind_shim_fault_in_and_unlock(raw, address, tried) }
    })
}

/// What is behind a mapping.
pub(crate) enum Backing {
    Anonymous,
    File(File),
    /// A file that was seen with no lock, and to which no reference is held.
    Glimpsed(bindings::unwind_shim_file),
    Vdso(&'static [u8]),
    /// The code that optimised uprobes call.
    ProbeTrampoline,
    /// Another mapping that the kernel made.
    Special,
}

pub(crate) struct Vma {
    pub(crate) start: u64,
    pub(crate) end: u64,
    pub(crate) offset: u64,
    pub(crate) backing: Backing,
    pub(super) executable: bool,
    /// A fault here neither waits for a handler in user space nor touches a device.
    may_fault: bool,
}

/// # Safety
///
/// `name` must be null or a C string.
unsafe fn is_named(name: *const u8, wanted: &core::ffi::CStr) -> bool {
    let mut wanted = wanted.to_bytes_with_nul().iter().enumerate();
    // SAFETY: The string goes on at least as far as it has matched, as its end matches last.
    !name.is_null() && wanted.all(|(index, byte)| unsafe { name.add(index).read() } == *byte)
}

impl Vma {
    /// The mapping that holds `address`. Only with `wait` can it sleep, and then killably.
    pub(crate) fn at(task: &UserTask, address: u64, wait: bool) -> Result<Option<Self>, Busy> {
        // SAFETY: The host holds the mapping's lock during the call.
        match host::with_vma_lock(address, |raw| unsafe { Self::copy_of(raw) }) {
            Some(vma) => Ok(Some(vma)),
            None => Ok(MmapLock::new(task, wait)?.vma(address).map(|(_, vma)| vma)),
        }
    }

    /// The first mapping that ends after `address`. May sleep.
    pub(super) fn next(task: &UserTask, address: u64) -> Option<Self> {
        Some(MmapLock::new(task, true).ok()?.vma_from(address)?.1)
    }

    /// As [`Vma::at`], in any context.
    ///
    /// # Safety
    ///
    /// Page faults must be disabled, and this must be in an RCU read-side section.
    pub(super) unsafe fn glimpse(_: &UserTask, address: u64) -> Result<Option<Self>, Busy> {
        let mut seen = MaybeUninit::<bindings::unwind_shim_glimpse>::uninit();
        let seen = seen.as_mut_ptr();
        // SAFETY: Guaranteed by the caller, a `UserTask` has an mm, and `seen` is valid for writes.
        if !unsafe { bindings::unwind_shim_glimpse(address, seen) } {
            return Err(Busy);
        }
        // SAFETY: The shim set `found`; if that is true also `vma`, whose pointers are to static
        // data, and `file` if there is one.
        Ok(unsafe {
            (*seen)
                .found
                .then(|| Self::new(&(*seen).vma, || Backing::Glimpsed((*seen).file)))
        })
    }

    /// # Safety
    ///
    /// `raw` must be valid and locked.
    #[inline(always)]
    unsafe fn copy_of(raw: *mut bindings::vm_area_struct) -> Self {
        let mut facts = MaybeUninit::uninit();
        // SAFETY: Guaranteed by the caller, and `facts` is valid for writes.
        unsafe { bindings::unwind_shim_describe_vma(raw, facts.as_mut_ptr()) };
        // SAFETY: The shim filled it, and the mapping is locked.
        unsafe {
            let facts = facts.assume_init_ref();
            Self::new(facts, || {
                Backing::File(File::new(facts.file, facts.generic_fault))
            })
        }
    }

    /// # Safety
    ///
    /// The name and the vDSO of `facts` must be valid.
    #[inline(always)]
    unsafe fn new(facts: &bindings::unwind_shim_vma, file: impl FnOnce() -> Backing) -> Self {
        let backing = if !facts.file.is_null() {
            file()
        } else if facts.anonymous {
            Backing::Anonymous
        } else if !facts.vdso.is_null() {
            // SAFETY: A vDSO image is part of the kernel, and does not change after boot.
            Backing::Vdso(unsafe { slice::from_raw_parts(facts.vdso.cast(), facts.vdso_size) })
        } else {
            // SAFETY: The name is null or a C string.
            match unsafe { is_named(facts.name.cast(), PROBE_TRAMPOLINE) } {
                true => Backing::ProbeTrampoline,
                false => Backing::Special,
            }
        };
        Self {
            start: facts.start,
            end: facts.end,
            offset: facts.offset,
            backing,
            executable: facts.executable,
            may_fault: facts.readable && !facts.userfault && !facts.device,
        }
    }
}
