// SPDX-License-Identifier: GPL-2.0

//! A part of a file that is kept at hand, as reads come in runs.

use super::{allocation::Buffer, file::File};
use crate::host::bindings;
use core::{
    mem::{self, ManuallyDrop},
    ptr,
};

/// # Invariants
///
/// `part.size` bytes are at `part.data`, kept there as `keeper` says.
pub(super) struct Window {
    part: bindings::unwind_shim_folio,
    keeper: Keeper,
}

#[derive(Clone, Copy)]
enum Keeper {
    Static,
    /// A reference to `part.folio`.
    Folio,
    /// The same, from `unwind_shim_try_folio`, with interrupts still off.
    TriedFolio,
    /// `part.data` is that of a [`Buffer`], which this owns.
    Copy,
}

#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Unaligned<T>(T);

impl Window {
    pub(super) const EMPTY: Self = Self::of_static(&[]);

    pub(super) const fn of_static(bytes: &'static [u8]) -> Self {
        Self {
            part: bindings::unwind_shim_folio {
                folio: ptr::null_mut(),
                data: bytes.as_ptr().cast(),
                offset: 0,
                size: bytes.len() as u64,
            },
            keeper: Keeper::Static,
        }
    }

    /// `copy` starts with the `size` bytes at `offset`.
    pub(super) fn of_copy(copy: Buffer, offset: u64, size: u64) -> Self {
        let mut copy = ManuallyDrop::new(copy);
        Self {
            part: bindings::unwind_shim_folio {
                folio: ptr::null_mut(),
                data: copy.numbers().as_mut_ptr().cast(),
                offset,
                size: size.min(copy.bytes()),
            },
            keeper: Keeper::Copy,
        }
    }

    /// In place, as a move of the window would cost as much as the lookup.
    ///
    /// # Safety
    ///
    /// If `get` returns true, it must have filled its argument and taken what `keeper` stands for.
    #[inline(always)]
    unsafe fn move_to(
        &mut self,
        get: impl FnOnce(*mut bindings::unwind_shim_folio) -> bool,
        keeper: Keeper,
    ) -> bool {
        self.release();
        let is_found = get(&raw mut self.part);
        // INVARIANT: Guaranteed by the caller, or it is empty.
        match is_found {
            true => self.keeper = keeper,
            false => self.part.size = 0,
        }
        is_found
    }

    /// Moves to the folio that holds `offset`, if that is in the page cache.
    #[inline(always)]
    pub(super) fn move_to_cached(&mut self, file: &File, offset: u64) -> bool {
        // SAFETY: The file is valid, and the shim fills `out` and takes a reference.
        unsafe {
            let get = |out| bindings::unwind_shim_get_folio(file.as_ptr(), offset, out);
            self.move_to(get, Keeper::Folio)
        }
    }

    /// The same in any context.
    ///
    /// # Safety
    ///
    /// `pages` must have been glimpsed in this RCU section. Interrupts must be off until the drop.
    #[inline(always)]
    pub(super) unsafe fn try_move_to(
        &mut self,
        pages: *mut bindings::address_space,
        offset: u64,
    ) -> bool {
        // SAFETY: Guaranteed by the caller, and the shim fills `out` and takes a reference.
        unsafe {
            let get = |out| bindings::unwind_shim_try_folio(pages, offset, out);
            self.move_to(get, Keeper::TriedFolio)
        }
    }

    /// Leaves out the part of a folio that is past the end of its file.
    #[inline(always)]
    pub(super) fn end_at(&mut self, end: u64) {
        self.part.size = self.part.size.min(end.saturating_sub(self.part.offset));
    }

    #[inline(always)]
    pub(super) fn holds(&self, offset: u64) -> bool {
        offset.wrapping_sub(self.part.offset) < self.part.size
    }

    #[inline(always)]
    pub(super) fn bytes_from(&self, offset: u64) -> u64 {
        (self.part.size).saturating_sub(offset.wrapping_sub(self.part.offset))
    }

    /// Fills `buffer`, unless some of its bytes are elsewhere.
    #[inline(always)]
    pub(super) fn read(&self, offset: u64, buffer: &mut [u8]) -> bool {
        if !self.holds(offset) || self.bytes_from(offset) < buffer.len() as u64 {
            return false;
        }
        let skipped = offset.wrapping_sub(self.part.offset) as usize;
        let (from, to) = (
            self.part.data.wrapping_byte_add(skipped),
            buffer.as_mut_ptr(),
        );
        // SAFETY: That many bytes are within both the window and `buffer`. Others may write to a
        // folio, so no reference to it is made, and the copy is volatile or C's.
        unsafe {
            match buffer.len() {
                4 => ptr::write(to.cast(), from.cast::<Unaligned<u32>>().read_volatile()),
                8 => ptr::write(to.cast(), from.cast::<Unaligned<u64>>().read_volatile()),
                len => _ = bindings::memcpy(to.cast(), from, len),
            }
        }
        true
    }

    /// Makes it empty.
    #[inline(always)]
    pub(super) fn release(&mut self) {
        let bindings::unwind_shim_folio { folio, data, .. } = self.part;
        // INVARIANT: An empty window needs no keeper.
        self.part.size = 0;
        match mem::replace(&mut self.keeper, Keeper::Static) {
            // SAFETY: By the invariant the reference was ours.
            Keeper::Folio => unsafe { bindings::unwind_shim_put_folio(folio) },
            // SAFETY: By the invariant the reference was ours, and interrupts are off.
            Keeper::TriedFolio => unsafe { bindings::unwind_shim_give_back_folio(folio) },
            // SAFETY: By the invariant the buffer was ours.
            Keeper::Copy => unsafe { bindings::unwind_shim_free(data.cast_mut()) },
            Keeper::Static => {}
        }
    }
}

impl Drop for Window {
    #[inline(always)]
    fn drop(&mut self) {
        self.release();
    }
}
