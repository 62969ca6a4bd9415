// SPDX-License-Identifier: GPL-2.0

//! What `walk` asks of its host, from the `kernel` crate. `walk/mod.rs` has the list.

#[cfg_attr(CONFIG_X86_64, path = "arch/x86.rs")]
mod arch;
mod atomic;

pub(crate) use atomic::KernelAtomic;
pub(crate) use kernel::bindings;

use kernel::{fs, prelude::*, sync::aref::ARef, task::Task, time};

/// Where the address of the current address space's rule cache is kept.
///
/// # Safety
///
/// The current task must have an mm, and keep it for `'a`.
#[inline(always)]
pub(crate) unsafe fn cache_home<'a>() -> Option<&'a KernelAtomic> {
    // Not `CurrentTask::mm`, which hides the one that a worker has borrowed.
    // SAFETY: Only the task itself changes this.
    let mm = unsafe { (*Task::current_raw()).mm };
    // SAFETY: The mm is valid for `'a`. While it has users, the field is only accessed from here.
    Some(unsafe { KernelAtomic::from_ptr(&raw const (*mm).__bindgen_anon_1.unwind_rules) })
}

pub(crate) use cache_home as new_cache_home;

/// Gives `read` the mapping at `address`, under its own lock. Can fail for one that exists.
#[inline(always)]
pub(crate) fn with_vma_lock<R>(
    address: u64,
    read: impl FnOnce(*mut bindings::vm_area_struct) -> R,
) -> Option<R> {
    let task = current!();
    let vma = task.mm()?.lock_vma_under_rcu(address as usize)?;
    Some(read(vma.as_ptr()))
}

pub(crate) fn sleep(microseconds: u32) {
    time::delay::fsleep(time::Delta::from_micros(microseconds.into()));
}

/// A counted reference to a file.
#[derive(Clone)]
pub(crate) struct FileRef(ARef<fs::LocalFile>);

impl FileRef {
    /// # Safety
    ///
    /// `file` must be that of a locked mapping.
    #[inline]
    pub(crate) unsafe fn new(file: *mut bindings::file) -> Self {
        // SAFETY: The mapping holds a reference, which also makes `fdget_pos` take its lock.
        Self(unsafe { fs::LocalFile::from_raw_file(file) }.into())
    }

    #[inline]
    pub(crate) fn as_ptr(&self) -> *mut bindings::file {
        self.0.as_ptr()
    }
}
