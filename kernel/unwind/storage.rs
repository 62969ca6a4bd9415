// SPDX-License-Identifier: GPL-2.0

//! The memory of an address space's rule cache: made at its first walk, freed with it.

use super::{
    memory::{uninit_box, zeroed_words},
    task::Current,
    word::KernelWord,
};
use crate::portable::{
    cache::{Record, Records, Slots, Storage, MAX_MAPPINGS},
    word::Word,
};
use core::{
    mem::MaybeUninit,
    ops::{Deref, DerefMut},
};
use kernel::{
    alloc::flags::{__GFP_NOWARN, GFP_KERNEL_ACCOUNT, GFP_NOWAIT},
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use pin_init::init_from_closure;

#[derive(Clone)]
pub(super) struct Index(Arc<KVVec<u64>>);

impl Deref for Index {
    type Target = [u64];

    fn deref(&self) -> &[u64] {
        &self.0
    }
}

/// A list in place, so that a process that uses three records pays to set up only three.
///
/// # Invariants
///
/// The first `len` of `items` are initialised.
pub(super) struct RecordList {
    len: usize,
    items: [MaybeUninit<Record<Index>>; MAX_MAPPINGS],
}

impl Deref for RecordList {
    type Target = [Record<Index>];

    fn deref(&self) -> &Self::Target {
        // SAFETY: By the invariant.
        unsafe { core::slice::from_raw_parts(self.items.as_ptr().cast(), self.len) }
    }
}

impl DerefMut for RecordList {
    fn deref_mut(&mut self) -> &mut Self::Target {
        // SAFETY: By the invariant, and the borrow is exclusive.
        unsafe { core::slice::from_raw_parts_mut(self.items.as_mut_ptr().cast(), self.len) }
    }
}

impl Records<Index> for RecordList {
    fn push(&mut self, record: Record<Index>) {
        if let Some(item) = self.items.get_mut(self.len) {
            item.write(record);
            // INVARIANT: It was just initialised.
            self.len = self.len.wrapping_add(1);
        }
    }

    fn clear(&mut self) {
        let records: *mut [Record<Index>] = &raw mut **self;
        // INVARIANT: Holds for an empty list.
        self.len = 0;
        // SAFETY: They were initialised, and are no longer part of the list.
        unsafe { records.drop_in_place() }
    }
}

impl Drop for RecordList {
    fn drop(&mut self) {
        self.clear();
    }
}

#[pin_data]
pub(super) struct RuleCache {
    slots: Slots<KernelWord>,
    #[pin]
    records: Mutex<RecordList>,
}

// The allocator rounds up to a power of two.
const _: () = assert!(size_of::<RuleCache>() <= 64 * 1024);

impl RuleCache {
    /// The cache of the current address space, unless there is no memory for one.
    #[inline]
    pub(super) fn of(task: &Current) -> Option<&Self> {
        // SAFETY: A task keeps its mm. The field is written only by `replace` below until the
        // mm has no more users.
        let field =
            unsafe { KernelWord::from_ptr(&raw const (*task.mm()).__bindgen_anon_1.unwind_rules) };
        if field.load() == 0 {
            Self::install(field);
        }
        // SAFETY: The field is null or an initialised cache, which is freed only with the mm.
        unsafe { (field.load() as *const Self).as_ref() }
    }

    #[cold]
    fn install(field: &KernelWord) {
        let Some(memory) = uninit_box::<Self>() else {
            return;
        };
        // SAFETY: All zero is a valid, empty `Slots`.
        let slots = unsafe {
            init_from_closure(|slots: *mut Slots<KernelWord>| {
                slots.write_bytes(0, 1);
                Ok::<(), core::convert::Infallible>(())
            })
        };
        // SAFETY: A list with a `len` of 0 needs no items.
        let list = unsafe {
            init_from_closure(|list: *mut RecordList| {
                (&raw mut (*list).len).write(0);
                Ok::<(), core::convert::Infallible>(())
            })
        };
        let init = pin_init!(Self { slots <- slots, records <- new_mutex!(list) });
        let Ok(cache) = memory.write_pin_init(init);
        // SAFETY: It is only turned into a pointer, and `free` drops it in place.
        let cache = KVBox::into_raw(unsafe { Pin::into_inner_unchecked(cache) });
        if !field.replace(0, cache as u64) {
            // SAFETY: Another thread was first, so nobody has seen this one.
            unsafe { Self::free(cache) };
        }
    }

    /// # Safety
    ///
    /// `cache` must have been made by [`RuleCache::install`], and must not be used again.
    pub(super) unsafe fn free(cache: *mut Self) {
        // SAFETY: Guaranteed by the caller.
        drop(unsafe { KVBox::from_raw(cache) });
    }
}

impl Storage for RuleCache {
    type Word = KernelWord;
    type Index = Index;
    type Records = RecordList;

    #[inline(always)]
    fn slots(&self) -> &Slots<KernelWord> {
        &self.slots
    }

    fn locked<T>(&self, change: impl FnOnce(&mut RecordList) -> T) -> T {
        change(&mut self.records.lock())
    }

    fn new_index(
        &self,
        capacity: usize,
        fill: impl FnOnce(&mut [u64]) -> Option<usize>,
    ) -> Option<Index> {
        let mut roomy = zeroed_words(capacity)?;
        let used = fill(&mut roomy)?;
        // The cap counts entries, so no more than those is kept.
        let mut words = zeroed_words(used)?;
        for (to, from) in words.iter_mut().zip(&roomy) {
            *to = *from;
        }
        // Charged, but without reclaim, so that it cannot start the OOM killer.
        let flags = GFP_NOWAIT | __GFP_NOWARN | (GFP_KERNEL_ACCOUNT & !GFP_KERNEL);
        Some(Index(Arc::new(words, flags).ok()?))
    }
}
