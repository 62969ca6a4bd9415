// SPDX-License-Identifier: GPL-2.0

//! Brings pages of a file into the page cache, as a fault would.

use super::{
    file::File,
    task::{GaveUp, UserTask},
};
use crate::host::bindings;

const READ_AHEAD_PAGES: u32 = 4;
/// A larger request would be cut to the device's readahead window.
const REQUEST_BYTES: u64 = 64 << 10;

// From `<linux/errno.h>`.
const EINTR: i32 = -4;
const ENOMEM: i32 = -12;
const ERESTARTSYS: i32 = -512;

/// # Invariants
///
/// Owns a reference to the folio.
struct Folio(*mut bindings::folio);

impl Folio {
    /// # Safety
    ///
    /// `raw` must be null, or a reference that is handed over.
    unsafe fn new(raw: *mut bindings::folio) -> Option<Self> {
        (!raw.is_null()).then(|| Self(raw))
    }

    fn await_read(&self, task: &UserTask) -> Result<(), GaveUp> {
        // SAFETY: By the invariant.
        task.wait(|sleep| unsafe { bindings::unwind_shim_await_folio(self.0, sleep) })
    }
}

impl Drop for Folio {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::unwind_shim_put_folio(self.0) }
    }
}

/// Holds a file's invalidate lock for reading, as adding a folio to its page cache needs.
struct PagesLock<'a>(&'a File);

impl<'a> PagesLock<'a> {
    fn try_new(file: &'a File) -> Option<Self> {
        // SAFETY: The file is valid.
        unsafe { bindings::unwind_shim_try_lock_pages(file.as_ptr()) }.then(|| Self(file))
    }
}

impl Drop for PagesLock<'_> {
    fn drop(&mut self) {
        // SAFETY: This task took it in `try_new`.
        unsafe { bindings::unwind_shim_unlock_pages(self.0.as_ptr()) }
    }
}

/// # Invariants
///
/// The file has `read_folio`.
pub(super) struct Pager<'a> {
    file: &'a File,
    task: &'a UserTask,
}

impl<'a> Pager<'a> {
    /// # Safety
    ///
    /// See the invariant.
    pub(super) unsafe fn new(file: &'a File, task: &'a UserTask) -> Self {
        Self { file, task }
    }

    pub(super) fn file(&self) -> &File {
        self.file
    }

    pub(super) fn start_reading(&self, offset: u64, size: u64) {
        let mut done = 0;
        while done < size && self.task.may_wait() {
            let start = offset.saturating_add(done);
            let bytes = size.wrapping_sub(done).min(REQUEST_BYTES);
            // SAFETY: The file is valid, and by the invariant it has `read_folio`.
            unsafe { bindings::unwind_shim_start_reading(self.file.as_ptr(), start, bytes) };
            done = done.wrapping_add(bytes);
        }
    }

    /// Reads a few pages from `offset`, and waits for the first.
    pub(super) fn read_ahead(&self, offset: u64) {
        let file = self.file.as_ptr();
        // SAFETY: The file is valid and has `read_folio`, and the shim hands over a reference.
        let first = unsafe {
            Folio::new(bindings::unwind_shim_read_ahead(
                file,
                offset,
                READ_AHEAD_PAGES,
            ))
        };
        if let Some(first) = first {
            // The caller looks whether the page has come.
            let _ = first.await_read(self.task);
        }
    }

    /// Reads one folio. True for an I/O error or a time-out. A kill, a race or a lack of memory
    /// says nothing of the file.
    pub(super) fn read_fails(&self, offset: u64) -> bool {
        let file = self.file.as_ptr();
        let Some(_lock) = PagesLock::try_new(self.file) else {
            return false;
        };
        // SAFETY: The file is valid and its pages locked, and the shim hands over a reference.
        let Some(folio) = (unsafe { Folio::new(bindings::unwind_shim_make_folio(file, offset)) })
        else {
            return false;
        };
        // SAFETY: A reference to the folio is held.
        let lock = |sleep| unsafe { bindings::unwind_shim_lock_folio(folio.0, sleep) };
        if let Err(why) = self.task.wait(lock) {
            return why == GaveUp::TimedOut;
        }
        // SAFETY: The file has `read_folio`, and its pages are locked. So is the folio, whose lock
        // is handed over.
        match unsafe { bindings::unwind_shim_read_and_unlock_folio(file, folio.0) } {
            0 => match folio.await_read(self.task) {
                // SAFETY: A reference to the folio is held.
                Ok(()) => !unsafe { bindings::unwind_shim_is_folio_read(folio.0) },
                Err(why) => why == GaveUp::TimedOut,
            },
            EINTR | ENOMEM | ERESTARTSYS => false,
            error => error < 0,
        }
    }
}
