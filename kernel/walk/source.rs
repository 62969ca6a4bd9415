// SPDX-License-Identifier: GPL-2.0

//! Table bytes from the page cache.
//!
//! They come from the file and not from the process's mapping of it, which the process can edit,
//! and which would fault, grow its RSS and wait on userfaultfd.

use super::{
    allocation::Buffer,
    file::{File, Miss},
    page_in::Pager,
    storage::RuleCache,
    task::Allowance,
    window::Window,
};
use crate::{
    host::bindings,
    portable::table::{Error, Source},
};
use core::ffi::c_void;

/// How much is copied at once from a file that has no folio for it.
const COPY_BYTES: u64 = 4096;

/// # Invariants
///
/// `miss` is what [`File::access`] gave for `file`.
struct Held<'a> {
    file: File,
    miss: Miss,
    allowance: &'a Allowance<'a>,
}

enum Pages<'a> {
    Held(Held<'a>),
    /// Those of [`Image::glimpsed`], of which only the page cache can serve.
    Glimpsed(*mut bindings::address_space),
    /// The first window has them all.
    Vdso,
}

impl Held<'_> {
    fn pager(&self) -> Option<Pager<'_>> {
        // SAFETY: By the invariant, such a file has `read_folio`.
        (self.miss == Miss::ReadPage)
            .then(|| unsafe { Pager::new(&self.file, self.allowance.task) })
    }

    #[cold]
    fn fetch(&self, offset: u64, file_size: u64) -> Option<Window> {
        self.read_page(offset)
            .or_else(|| self.copy(offset, file_size))
    }

    fn read_page(&self, offset: u64) -> Option<Window> {
        let (pager, task) = (self.pager()?, self.allowance.task);
        let backoff = RuleCache::existing(task).map(|cache| &cache.backoff);
        let (identity, now) = (self.file.facts().identity, || task.clock().milliseconds);
        if backoff.is_some_and(|backoff| !backoff.allows(&identity, now()))
            || !self.allowance.take_wait()
        {
            return None;
        }
        pager.read_ahead(offset);
        let mut window = Window::EMPTY;
        if window.move_to_cached(&self.file, offset) {
            return Some(window);
        }
        // Some file systems have no readahead, and it skips a folio that a failed read left.
        if task.may_wait() && pager.read_fails(offset) {
            backoff?.failed(&identity, now());
        }
        window.move_to_cached(&self.file, offset).then_some(window)
    }

    fn copy(&self, offset: u64, file_size: u64) -> Option<Window> {
        let wait = match self.miss {
            Miss::CopyWaiting if self.allowance.take_wait() => true,
            Miss::CopyAtOnce if self.allowance.take_copy() => false,
            _ => return None,
        };
        let mut copy = Buffer::new(const { COPY_BYTES as usize / size_of::<u64>() })?;
        let data: *mut c_void = copy.numbers().as_mut_ptr().cast();
        let offset = offset & COPY_BYTES.wrapping_neg();
        let size = file_size.saturating_sub(offset).min(COPY_BYTES);
        let file = self.file.as_ptr();
        // SAFETY: By the invariant the file has `read_iter`, and `data` has room for `size` bytes.
        let done =
            unsafe { bindings::unwind_shim_read_iter(file, offset, data, size as usize, wait) };
        done.then(|| Window::of_copy(copy, offset, size))
    }
}

/// An ELF file that is mapped as code.
pub(crate) struct Image<'a> {
    /// The parts that were read last: mostly one of the search table, and one of what it leads to.
    windows: [Window; 2],
    is_second_older: bool,
    pages: Pages<'a>,
    size: u64,
}

impl<'a> Image<'a> {
    pub(super) fn vdso(bytes: &'static [u8]) -> Self {
        Self {
            windows: [Window::of_static(bytes), Window::EMPTY],
            is_second_older: true,
            pages: Pages::Vdso,
            size: bytes.len() as u64,
        }
    }

    /// What tells `file` from any other, and its bytes unless it is a device or the like.
    #[inline(always)]
    pub(crate) fn open(file: File, allowance: &'a Allowance<'a>) -> ([u64; 4], Option<Self>) {
        let (facts, miss) = file.access();
        let held = miss.map(|miss| Held {
            file,
            miss,
            allowance,
        });
        Self::of(&facts, held.map(Pages::Held))
    }

    /// The same for a file that no reference is held to.
    ///
    /// # Safety
    ///
    /// `facts` must have been glimpsed in this RCU section. That must last, with interrupts off,
    /// for `'a`.
    pub(super) unsafe fn glimpsed(facts: &bindings::unwind_shim_file) -> ([u64; 4], Option<Self>) {
        let has_bytes = Miss::of(facts, false).is_some();
        Self::of(facts, has_bytes.then_some(Pages::Glimpsed(facts.pages)))
    }

    #[inline(always)]
    fn of(
        facts: &bindings::unwind_shim_file,
        pages: Option<Pages<'a>>,
    ) -> ([u64; 4], Option<Self>) {
        let open = |pages| Self {
            windows: [Window::EMPTY; 2],
            is_second_older: false,
            pages,
            size: facts.size,
        };
        (facts.identity, pages.map(open))
    }

    /// `None` if pages that are not in the page cache cannot be read into it.
    pub(super) fn pager(&self) -> Option<Pager<'_>> {
        match &self.pages {
            Pages::Held(held) => held.pager(),
            _ => None,
        }
    }

    /// Replaces the older window with the one that holds `offset`.
    #[inline(always)]
    fn move_window(&mut self, offset: u64) -> Option<&Window> {
        let [first, second] = &mut self.windows;
        let (older, newer) = match self.is_second_older {
            true => (second, first),
            false => (first, second),
        };
        match &self.pages {
            Pages::Held(held) if older.move_to_cached(&held.file, offset) => {}
            Pages::Held(held) => {
                // No folio stays pinned during a wait.
                newer.release();
                *older = held.fetch(offset, self.size)?;
            }
            // SAFETY: The caller of `Image::glimpsed` vouches for the life of `self`.
            Pages::Glimpsed(pages) => unsafe { older.try_move_to(*pages, offset) }.then_some(())?,
            Pages::Vdso => return None,
        }
        older.end_at(self.size);
        self.is_second_older ^= true;
        Some(older)
    }
}

impl Source for Image<'_> {
    #[inline(always)]
    fn size(&self) -> u64 {
        self.size
    }

    #[inline(never)]
    fn read(&mut self, mut offset: u64, mut buffer: &mut [u8]) -> Result<(), Error> {
        while !buffer.is_empty() {
            let window = match self.windows.iter().find(|it| it.holds(offset)) {
                Some(window) => window,
                None => self.move_window(offset).ok_or(Error::Unreadable)?,
            };
            let count = window.bytes_from(offset).min(buffer.len() as u64);
            let (part, rest) = buffer
                .split_at_mut_checked(count as usize)
                .ok_or(Error::Bad)?;
            if count == 0 || !window.read(offset, part) {
                return Err(Error::Unreadable);
            }
            (offset, buffer) = (offset.wrapping_add(count), rest);
        }
        Ok(())
    }

    #[inline(always)]
    fn read_at_hand(&self, offset: u64, buffer: &mut [u8]) -> bool {
        let [first, second] = &self.windows;
        let is_in_first = first.holds(offset);
        if is_in_first { first } else { second }.read(offset, buffer)
    }
}
