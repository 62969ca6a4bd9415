// SPDX-License-Identifier: GPL-2.0

//! The memory of a rule cache's slots and records, in one piece:
//!
//! ```text
//! header | slots | starts of the mappings | records
//! ```

use super::allocation::{allocate, Shared};
use crate::{
    host::{bindings, KernelAtomic},
    portable::cache::{Record, Records, Size, Slots},
};
use core::{
    cell::UnsafeCell,
    mem::{ManuallyDrop, MaybeUninit},
    ops::{Deref, DerefMut},
    ptr::NonNull,
    slice,
};

/// A cache line, so that each group of slots is one too.
#[repr(C)]
struct Header {
    /// `unwind_shim_free_later` writes here while readers are still about.
    link: UnsafeCell<[u64; 6]>,
    size: Size,
}

/// The room that a cache starts with, and keeps.
#[repr(C)]
pub(super) struct FirstRoom {
    header: Header,
    words: [KernelAtomic; Size::FIRST.slots + Size::FIRST.ids],
    records: UnsafeCell<[MaybeUninit<Record<Shared>>; Size::FIRST.mappings()]>,
}

/// Where a room is. It does not keep that alive.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Place(*mut Header);

impl Place {
    #[inline(always)]
    pub(super) fn of_first(room: *const FirstRoom) -> Self {
        Self(room.cast_mut().cast())
    }

    #[inline(always)]
    pub(super) fn from_bits(bits: u64) -> Self {
        Self(bits as *mut Header)
    }

    #[inline(always)]
    pub(super) fn bits(self) -> u64 {
        self.0 as u64
    }

    /// Makes an empty room here.
    ///
    /// # Safety
    ///
    /// There must be memory for one of `size`, which nothing else uses.
    #[inline(always)]
    pub(super) unsafe fn set_up(self, size: Size) {
        // SAFETY: Guaranteed by the caller. All zero is a valid atomic, and records need nothing.
        unsafe {
            (&raw mut (*self.0).size).write(size);
            let words = self.0.add(1).cast::<KernelAtomic>();
            words.write_bytes(0, size.slots.wrapping_add(size.ids));
        }
    }

    /// # Safety
    ///
    /// A room must have been set up here, and stay for `'a`.
    #[inline(always)]
    pub(super) unsafe fn slots<'a>(self) -> Slots<'a, KernelAtomic> {
        // SAFETY: Guaranteed by the caller, and the size never changes.
        unsafe {
            let (size, words) = ((*self.0).size, self.0.add(1).cast::<KernelAtomic>());
            Slots {
                words: slice::from_raw_parts(words, size.slots),
                starts: slice::from_raw_parts(words.add(size.slots), size.ids),
            }
        }
    }

    /// Frees it once every section with preemption off has ended. Any context.
    ///
    /// # Safety
    ///
    /// It must be from [`Room::keep`], hold no records, and be out of reach of new readers.
    pub(super) unsafe fn retire(self) {
        // SAFETY: It came from `allocate`, and nobody reads the link.
        unsafe { bindings::unwind_shim_free_later(self.0.cast()) }
    }

    /// # Safety
    ///
    /// It must be from [`Room::keep`], hold no records, and not be used again.
    pub(super) unsafe fn free(self) {
        drop(Room(self));
    }
}

/// A room that no cache uses yet.
///
/// # Invariants
///
/// Owns a room that came from [`allocate`] and is set up.
pub(super) struct Room(Place);

impl Room {
    /// May sleep.
    pub(super) fn new(size: Size) -> Option<Self> {
        let words = size.slots.checked_add(size.ids)?;
        let bytes = (size.mappings().checked_mul(size_of::<Record<Shared>>())?)
            .checked_add(words.checked_mul(size_of::<KernelAtomic>())?)?
            .checked_add(size_of::<Header>())?;
        const { assert!(align_of::<Record<Shared>>() <= align_of::<u64>()) };
        let place = Place(allocate::<u8>(bytes)?.as_ptr().cast());
        // SAFETY: That much was just allocated.
        unsafe { place.set_up(size) };
        Some(Self(place))
    }

    pub(super) fn slots(&self) -> Slots<'_, KernelAtomic> {
        // SAFETY: By the invariant.
        unsafe { self.0.slots() }
    }

    /// Leaves it to the caller to free.
    pub(super) fn keep(self) -> Place {
        ManuallyDrop::new(self).0
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::unwind_shim_free(self.0 .0.cast()) }
    }
}

/// The records of one room.
///
/// # Invariants
///
/// `items` has space for `capacity` records, which nothing else uses. The first `len` are there.
pub(super) struct RecordList {
    items: NonNull<Record<Shared>>,
    len: usize,
    capacity: usize,
}

impl RecordList {
    /// # Safety
    ///
    /// A room must have been set up at `place`. It must outlast the list, and have no other.
    #[inline(always)]
    pub(super) unsafe fn new(place: Place) -> Self {
        // SAFETY: Guaranteed by the caller, and the records follow the words.
        unsafe {
            let size = (*place.0).size;
            let words = place.0.add(1).cast::<KernelAtomic>();
            Self {
                items: NonNull::new_unchecked(words.add(size.slots).add(size.ids).cast()),
                len: 0,
                capacity: size.mappings(),
            }
        }
    }

    /// Moves the records to another room, or drops them if they do not fit.
    ///
    /// # Safety
    ///
    /// As for [`RecordList::new`].
    pub(super) unsafe fn move_to(&mut self, place: Place) {
        // SAFETY: Guaranteed by the caller.
        let mut new = unsafe { Self::new(place) };
        if self.len <= new.capacity {
            // SAFETY: Both have that much space, in different rooms.
            unsafe { new.items.copy_from_nonoverlapping(self.items, self.len) };
            // INVARIANT: They have moved.
            new.len = core::mem::take(&mut self.len);
        }
        *self = new;
    }
}

impl Deref for RecordList {
    type Target = [Record<Shared>];

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        // SAFETY: By the invariant.
        unsafe { slice::from_raw_parts(self.items.as_ptr(), self.len) }
    }
}

impl DerefMut for RecordList {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        // SAFETY: By the invariant, and the borrow is exclusive.
        unsafe { slice::from_raw_parts_mut(self.items.as_ptr(), self.len) }
    }
}

impl Records<Shared> for RecordList {
    #[inline]
    fn push(&mut self, record: Record<Shared>) {
        if self.len < self.capacity {
            // SAFETY: By the invariant there is space, and no record in it.
            unsafe { self.items.add(self.len).write(record) };
            self.len = self.len.wrapping_add(1);
        }
    }

    fn clear(&mut self) {
        let records: *mut [Record<Shared>] = &raw mut **self;
        // INVARIANT: Holds for an empty list.
        self.len = 0;
        // SAFETY: They were there, and are no longer part of the list.
        unsafe { records.drop_in_place() }
    }
}

impl Drop for RecordList {
    fn drop(&mut self) {
        self.clear();
    }
}
