// SPDX-License-Identifier: GPL-2.0

//! Table bytes from the page cache.
//!
//! They come from the file and not from the process's mapping of it, which the process can edit,
//! and which would fault, grow its RSS and wait on userfaultfd.

use super::{process::Waits, vma::File};
use crate::portable::table::{Error, Source};
use kernel::bindings;

/// A page-cache folio.
///
/// # Invariants
///
/// Owns a reference to `folio`, whose `size` bytes are at `data`.
struct Folio(bindings::unwind_shim_folio);

impl Folio {
    fn cached(file: &File, offset: u64) -> Option<Self> {
        let mut raw = bindings::unwind_shim_folio::default();
        // SAFETY: The file is valid, and `raw` is valid for writes.
        let found = unsafe { bindings::unwind_shim_get_folio(file.as_ptr(), offset, &mut raw) };
        // INVARIANT: The shim filled it and took a reference.
        found.then(|| Self(raw))
    }

    /// Copies what it has from `offset` on, and returns how much that was.
    #[inline]
    fn copy(&self, offset: u64, buffer: &mut [u8]) -> usize {
        let skip = offset.wrapping_sub(self.0.offset);
        let count = buffer.len().min(self.0.size.saturating_sub(skip) as usize);
        if count != 0 {
            let from = self.0.data.wrapping_byte_add(skip as usize);
            // SAFETY: `count` bytes are within both the folio and `buffer`. Others may write to
            // the folio, so no reference to it is made, and the copy is C's.
            unsafe { bindings::memcpy(buffer.as_mut_ptr().cast(), from, count) };
        }
        count
    }
}

impl Drop for Folio {
    fn drop(&mut self) {
        // SAFETY: By the invariant the reference is ours.
        unsafe { bindings::unwind_shim_put_folio(self.0.folio) }
    }
}

pub(crate) struct CachedFile<'a> {
    /// The folio last read, as reads come in runs.
    folio: Option<Folio>,
    file: File,
    size: u64,
    readahead: bool,
    /// `None` if only cached pages are read, as for FUSE, where a read that the server has accepted
    /// cannot be killed.
    waits: Option<&'a Waits>,
}

impl<'a> CachedFile<'a> {
    /// `None` unless the file is an ordinary one that can be read through the page cache.
    pub(crate) fn new(
        file: File,
        facts: &bindings::unwind_shim_file,
        waits: Option<&'a Waits>,
    ) -> Option<Self> {
        facts.ordinary.then(|| Self {
            folio: None,
            file,
            size: facts.size,
            readahead: facts.readahead,
            waits: waits.filter(|_| !facts.fuse),
        })
    }

    #[inline]
    fn read(&mut self, offset: u64, buffer: &mut [u8]) -> Result<(), Error> {
        let copied = self
            .folio
            .as_ref()
            .map_or(0, |folio| folio.copy(offset, buffer));
        match buffer.get_mut(copied..) {
            Some(rest @ [_, ..]) => self.read_elsewhere(offset.wrapping_add(copied as u64), rest),
            _ => Ok(()),
        }
    }

    #[inline(never)]
    fn read_elsewhere(&mut self, mut offset: u64, mut buffer: &mut [u8]) -> Result<(), Error> {
        while !buffer.is_empty() {
            self.folio = Folio::cached(&self.file, offset);
            if self.folio.is_none() {
                if !self.waits.is_some_and(Waits::take) {
                    return Err(Error::Unreadable);
                }
                if !self.readahead {
                    return self.read_without_folio(offset, buffer);
                }
                // SAFETY: The file is valid, and `new` saw that it has `read_folio`.
                unsafe { bindings::unwind_shim_read_ahead(self.file.as_ptr(), offset) };
                self.folio = Folio::cached(&self.file, offset);
            }
            let copied = self
                .folio
                .as_ref()
                .map_or(0, |folio| folio.copy(offset, buffer));
            if copied == 0 {
                return Err(Error::Unreadable);
            }
            offset = offset.wrapping_add(copied as u64);
            buffer = buffer.get_mut(copied..).unwrap_or_default();
        }
        Ok(())
    }

    #[cold]
    fn read_without_folio(&self, offset: u64, buffer: &mut [u8]) -> Result<(), Error> {
        let (to, size) = (buffer.as_mut_ptr().cast(), buffer.len());
        // SAFETY: `new` saw that the file has `read_iter`, and `to` is valid for `size` bytes.
        let done = unsafe { bindings::unwind_shim_read_file(self.file.as_ptr(), offset, to, size) };
        done.then_some(()).ok_or(Error::Unreadable)
    }
}

/// An ELF file that is mapped as code.
pub(crate) enum Image<'a> {
    File(CachedFile<'a>),
    Vdso(&'static [u8]),
}

impl Source for Image<'_> {
    #[inline]
    fn size(&self) -> u64 {
        match self {
            Self::File(file) => file.size,
            Self::Vdso(bytes) => bytes.len() as u64,
        }
    }

    fn read(&mut self, offset: u64, buffer: &mut [u8]) -> Result<(), Error> {
        let bytes = match self {
            Self::File(file) => return file.read(offset, buffer),
            Self::Vdso(bytes) => bytes
                .get(offset as usize..)
                .and_then(|rest| rest.get(..buffer.len())),
        };
        for (to, from) in buffer.iter_mut().zip(bytes.ok_or(Error::Bad)?) {
            *to = *from;
        }
        Ok(())
    }
}
