// SPDX-License-Identifier: GPL-2.0

//! A mapped file, and the way in which its file system lets a walk read it.

use crate::host::{bindings, FileRef};
use core::mem::MaybeUninit;

// From `<uapi/linux/magic.h>`.
const F2FS: u64 = 0xf2f5_2010;
const FUSE: u64 = 0x6573_5546;
const XFS: u64 = 0x5846_5342;

/// How to get bytes that are not in the page cache.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Miss {
    /// Bring the page in, as a fault would. `->read_iter()` could wait unkillably for a lock.
    ReadPage,
    /// shmem: copy them, which may wait for swap.
    CopyWaiting,
    /// DAX has no page cache: copy them, unless that would wait.
    CopyAtOnce,
    /// Do without them.
    GiveUp,
}

impl Miss {
    /// `None` if the file has no bytes to read at all.
    #[inline(always)]
    pub(super) fn of(facts: &bindings::unwind_shim_file, generic_fault: bool) -> Option<Self> {
        let copy = |how| {
            Some(if facts.has_read_iter {
                how
            } else {
                Self::GiveUp
            })
        };
        match () {
            () if !facts.readable => None,
            // A read that the server has accepted cannot be killed. virtiofs is FUSE too.
            () if facts.magic == FUSE => Some(Self::GiveUp),
            () if facts.dax => copy(Self::CopyAtOnce),
            () if facts.shmem => copy(Self::CopyWaiting),
            () if !facts.has_read_folio => None,
            // The fault handlers of these two only wrap the generic one.
            () if generic_fault || matches!(facts.magic, XFS | F2FS) => Some(Self::ReadPage),
            // Any other may take a lock that reading needs, as those of cluster file systems do.
            () => Some(Self::GiveUp),
        }
    }
}

#[derive(Clone)]
pub(crate) struct File {
    file: FileRef,
    generic_fault: bool,
}

impl File {
    /// # Safety
    ///
    /// `file` must be that of a locked mapping.
    #[inline(always)]
    pub(super) unsafe fn new(file: *mut bindings::file, generic_fault: bool) -> Self {
        Self {
            // SAFETY: Guaranteed by the caller.
            file: unsafe { FileRef::new(file) },
            generic_fault,
        }
    }

    #[inline(always)]
    pub(crate) fn as_ptr(&self) -> *mut bindings::file {
        self.file.as_ptr()
    }

    pub(crate) fn facts(&self) -> bindings::unwind_shim_file {
        let mut facts = MaybeUninit::uninit();
        // SAFETY: The file is valid, and `facts` is valid for writes.
        unsafe { bindings::unwind_shim_describe_file(self.as_ptr(), facts.as_mut_ptr()) };
        // SAFETY: The shim filled it.
        unsafe { facts.assume_init() }
    }

    /// The file's facts, and what a miss needs.
    #[inline(always)]
    pub(super) fn access(&self) -> (bindings::unwind_shim_file, Option<Miss>) {
        let facts = self.facts();
        (facts, Miss::of(&facts, self.generic_fault))
    }
}
