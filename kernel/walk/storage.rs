// SPDX-License-Identifier: GPL-2.0

//! The memory of an address space's rule cache: made at its first walk, freed with it.

use super::{
    allocation::{allocate, Buffer, Shared},
    room::{FirstRoom, Place, RecordList, Room},
    task::UserTask,
};
use crate::{
    host::{self, bindings, KernelAtomic},
    portable::{
        atomic::Atomic,
        cache::{Backoff, Records, Size, Slots, State, Storage, Turn},
    },
};
use core::cell::UnsafeCell;

/// Stands for memory in the list of files that are not asked for a while.
const MEMORY: [u64; 4] = [1; 4];
/// Marks a home that holds no cache, but twice the time at which to try for one again.
const PAUSED: u64 = 1;
const PAUSE_MS: u64 = 1000;

/// # Invariants
///
/// `present` is the [`Place`] of `first` or of a [`Room`] that this owns, and `records` are that
/// room's. Both are changed, and `records` read, only by whoever has taken `turn`. A room that was
/// present is freed only after every section with preemption off has ended.
///
/// `owner` is null or from `unwind_shim_new_owner`.
#[repr(C)]
pub(super) struct RuleCache {
    first: FirstRoom,
    present: KernelAtomic,
    state: State<KernelAtomic>,
    turn: Turn<KernelAtomic>,
    records: UnsafeCell<RecordList>,
    pub(super) backoff: Backoff<KernelAtomic>,
    owner: KernelAtomic,
}

// The allocator rounds up to a power of two.
const _: () = assert!(size_of::<RuleCache>() <= 8 * 1024);

fn milliseconds() -> u64 {
    // SAFETY: Can be called in any context.
    unsafe { bindings::unwind_shim_milliseconds() }
}

impl RuleCache {
    /// The cache of the task's address space, unless there is no memory for one. May sleep.
    #[inline(always)]
    pub(super) fn of(task: &UserTask) -> Option<&Self> {
        Self::existing(task).or_else(|| {
            // SAFETY: A `UserTask` keeps its mm.
            Self::install(unsafe { host::new_cache_home() }?);
            Self::existing(task)
        })
    }

    /// The same, if a walk has made one.
    #[inline(always)]
    pub(super) fn existing(_: &UserTask) -> Option<&Self> {
        // SAFETY: A `UserTask` keeps its mm.
        let home = unsafe { host::cache_home() }?;
        // SAFETY: A home holds what `install` put there, which outlasts the mm's walks.
        unsafe { Self::in_home(home.load())?.as_ref() }
    }

    #[inline(always)]
    fn in_home(value: u64) -> Option<*mut Self> {
        (value != 0 && value & PAUSED == 0).then_some(value as *mut Self)
    }

    #[cold]
    fn install(home: &KernelAtomic) {
        let before = home.load();
        if Self::in_home(before).is_some() || before != 0 && milliseconds() < before >> 1 {
            return;
        }
        let Some(cache) = allocate::<Self>(1).map(|cache| cache.as_ptr()) else {
            home.replace(before, milliseconds().wrapping_add(PAUSE_MS) << 1 | PAUSED);
            return;
        };
        // SAFETY: It was just allocated, and never moves. All zero is an empty `State` and
        // `Backoff`, a free `Turn` and no owner.
        unsafe {
            let first = Place::of_first(&raw const (*cache).first);
            first.set_up(Size::FIRST);
            (&raw mut (*cache).present).write(KernelAtomic::new(first.bits()));
            (&raw mut (*cache).state).write_bytes(0, 1);
            (&raw mut (*cache).turn).write_bytes(0, 1);
            (&raw mut (*cache).records).write(UnsafeCell::new(RecordList::new(first)));
            (&raw mut (*cache).backoff).write_bytes(0, 1);
            (&raw mut (*cache).owner).write_bytes(0, 1);
        }
        if !home.replace(before, cache as u64) {
            // SAFETY: Another thread was first, so nobody has seen this one.
            unsafe { Self::free(cache as u64) };
        }
    }

    /// # Safety
    ///
    /// `value` must be what [`RuleCache::install`] put in a home, and must not be used again.
    pub(super) unsafe fn free(value: u64) {
        let Some(pointer) = Self::in_home(value) else {
            return;
        };
        // SAFETY: Guaranteed by the caller.
        let cache = unsafe { &*pointer };
        // SAFETY: By the invariant. Once that has returned, reclaim does not use the cache either.
        unsafe { bindings::unwind_shim_free_owner(cache.owner.load() as *mut _) };
        // SAFETY: Nobody else is left.
        unsafe { &mut *cache.records.get() }.clear();
        if cache.present() != cache.first() {
            // SAFETY: By the invariant, and it has just been cleared.
            unsafe { cache.present().free() };
        }
        // SAFETY: It came from `allocate`, and holds nothing more that needs to be dropped.
        unsafe { bindings::unwind_shim_free(pointer.cast()) };
    }

    #[inline(always)]
    pub(super) fn is_crowded(&self) -> bool {
        self.state.is_crowded()
    }

    #[inline(always)]
    fn present(&self) -> Place {
        Place::from_bits(self.present.load())
    }

    fn first(&self) -> Place {
        Place::of_first(&raw const self.first)
    }

    /// Reclaim finds a cache by its owner, so none grows without one. May sleep.
    #[cold]
    fn get_owner(&self) -> Option<()> {
        if self.owner.load() == 0 {
            // SAFETY: `free` frees the owner before the cache.
            let new = unsafe { bindings::unwind_shim_new_owner(core::ptr::from_ref(self).cast()) };
            if !self.owner.replace(0, new as u64) {
                // SAFETY: Another thread was first, so nobody has seen this one.
                unsafe { bindings::unwind_shim_free_owner(new) };
            }
        }
        (self.owner.load() != 0).then_some(())
    }

    /// May sleep. After a failure, nothing is allocated for a while.
    fn allocating<T>(&self, allocate: impl FnOnce() -> Option<T>) -> Option<T> {
        if !self.backoff.allows(&MEMORY, milliseconds()) {
            return None;
        }
        let allocated = self.get_owner().and_then(|()| allocate());
        if allocated.is_none() {
            self.backoff.failed(&MEMORY, milliseconds());
        }
        allocated
    }
}

/// One walk's use of a cache.
///
/// # Invariants
///
/// With `at_once`, preemption is off while it exists.
pub(super) struct Access<'a> {
    pub(super) cache: &'a RuleCache,
    /// The walk may not wait, as it may have interrupted the one whose turn it is.
    at_once: bool,
}

impl<'a> Access<'a> {
    pub(super) fn waiting(cache: &'a RuleCache) -> Self {
        let at_once = false;
        Self { cache, at_once }
    }

    /// # Safety
    ///
    /// See the invariant.
    #[inline(always)]
    pub(super) unsafe fn new(cache: &'a RuleCache, at_once: bool) -> Self {
        Self { cache, at_once }
    }

    /// `work` does not sleep.
    #[inline(always)]
    fn without_preemption<T>(&self, work: impl FnOnce() -> T) -> T {
        if !self.at_once {
            // SAFETY: It is undone below.
            unsafe { bindings::unwind_shim_preempt_disable() };
        }
        let result = work();
        if !self.at_once {
            // SAFETY: Pairs with the call above.
            unsafe { bindings::unwind_shim_preempt_enable() };
        }
        result
    }
}

impl Storage for Access<'_> {
    type Word = KernelAtomic;
    type Index = Shared;
    type Records = RecordList;
    type Room = Room;

    #[inline(always)]
    fn state(&self) -> &State<KernelAtomic> {
        &self.cache.state
    }

    #[inline(always)]
    fn reading<T>(&self, read: impl FnOnce(Slots<'_, KernelAtomic>) -> T) -> T {
        // SAFETY: By the cache's invariant the room stays while preemption is off.
        self.without_preemption(
            #[inline(always)]
            || read(unsafe { self.cache.present().slots() }),
        )
    }

    #[inline(always)]
    fn locked<T>(
        &self,
        change: impl FnOnce(&mut RecordList, Slots<'_, KernelAtomic>) -> T,
    ) -> Option<T> {
        let RuleCache { turn, records, .. } = self.cache;
        // So a turn is short, and one who waits for it waits for another CPU.
        self.without_preemption(|| {
            while !turn.try_take() {
                if self.at_once {
                    return None;
                }
                core::hint::spin_loop();
            }
            // SAFETY: By the cache's invariant, as the turn is ours and preemption is off.
            let result = unsafe { change(&mut *records.get(), self.cache.present().slots()) };
            turn.give_back();
            Some(result)
        })
    }

    fn new_room(&self, size: Size) -> Option<Room> {
        (!self.at_once).then(|| self.cache.allocating(|| Room::new(size)))?
    }

    fn slots_of<'b>(&'b self, room: Option<&'b Room>) -> Slots<'b, KernelAtomic> {
        // SAFETY: The first room is part of the cache.
        room.map_or_else(|| unsafe { self.cache.first().slots() }, Room::slots)
    }

    fn move_to(&self, records: &mut RecordList, room: Option<Room>) {
        let cache = self.cache;
        // Whoever holds this cache's records has its turn.
        if !core::ptr::eq(records, cache.records.get()) {
            return;
        }
        let (old, new) = (cache.present(), room.map_or(cache.first(), Room::keep));
        if old == new {
            return;
        }
        // SAFETY: The cache owns the new room from now on, and it is not the records' own.
        unsafe { records.move_to(new) };
        cache.present.store(new.bits());
        if old != cache.first() {
            // SAFETY: By the invariant it was kept, and its records have left.
            unsafe { old.retire() };
        }
    }

    #[cold]
    fn has_grown(&self) {
        if !self.at_once {
            // SAFETY: By the cache's invariant.
            unsafe { bindings::unwind_shim_offer(self.cache.owner.load() as *mut _) };
        }
    }

    fn new_index(
        &self,
        capacity: usize,
        fill: impl FnOnce(&mut [u64]) -> Option<usize>,
    ) -> Option<Shared> {
        let mut roomy = self.cache.allocating(|| Buffer::new(capacity))?;
        let used = fill(roomy.numbers())?;
        // The cap counts functions, so no more than those is kept.
        let keys = roomy.numbers().get(..used)?;
        self.cache.allocating(|| Shared::copy_of(keys))
    }
}
