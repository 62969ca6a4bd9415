// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An atomic word, and a rule cache on the heap.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::*};
use std::sync::{Arc, Mutex, OnceLock};

use ustack_core::cache::{Index, Record, Records, Size, Slots, State, Storage};
use ustack_core::word::Word;

#[derive(Default)]
pub struct Atomic(AtomicU64);

impl Word for Atomic {
    #[inline]
    fn load(&self) -> u64 {
        self.0.load(Acquire)
    }

    #[inline]
    fn store(&self, value: u64) {
        self.0.store(value, Release);
    }

    fn replace(&self, old: u64, new: u64) -> bool {
        self.0.compare_exchange(old, new, SeqCst, SeqCst).is_ok()
    }

    fn set_bits(&self, bits: u64) -> u64 {
        self.0.fetch_or(bits, SeqCst)
    }

    fn clear_bits(&self, bits: u64) -> u64 {
        self.0.fetch_and(!bits, SeqCst)
    }
}

pub type SharedIndex = Arc<[u64]>;

#[derive(Default)]
pub struct RecordList(Vec<Record<SharedIndex>>);

impl Deref for RecordList {
    type Target = [Record<SharedIndex>];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for RecordList {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl Records<SharedIndex> for RecordList {
    fn push(&mut self, record: Record<SharedIndex>) {
        self.0.push(record);
    }

    fn clear(&mut self) {
        self.0.clear();
    }
}

pub struct Room<W> {
    words: Box<[W]>,
    starts: Box<[W]>,
}

impl<W: Default> Room<W> {
    fn new(size: Size) -> Self {
        let zeros = |count| (0..count).map(|_| W::default()).collect();
        Self {
            words: zeros(size.slots),
            starts: zeros(size.ids),
        }
    }
}

impl<W> Room<W> {
    #[inline]
    fn slots(&self) -> Slots<'_, W> {
        Slots {
            words: &self.words,
            starts: &self.starts,
        }
    }
}

/// Rooms are freed only with the cache, so that a reader's stays.
const MAX_ROOMS: usize = 512;

/// The cache of one address space. Make one with [`Heap::new`].
pub struct Heap<W = Atomic> {
    state: State<W>,
    /// The number of the present room.
    present: W,
    rooms: Box<[OnceLock<Room<W>>; MAX_ROOMS]>,
    records: Mutex<RecordList>,
    pub largest: Size,
    /// Makes the allocation of an index or a room fail.
    pub out_of_memory: AtomicBool,
    /// Makes the lock fail, as it does for a walk that has interrupted its holder.
    pub busy: AtomicBool,
    /// How many indexes were allocated.
    pub index_builds: AtomicUsize,
}

impl<W: Default> Default for Heap<W> {
    fn default() -> Self {
        let heap = Self {
            state: State::default(),
            present: W::default(),
            rooms: Box::new([const { OnceLock::new() }; MAX_ROOMS]),
            records: Mutex::default(),
            largest: Size::LARGEST,
            out_of_memory: false.into(),
            busy: false.into(),
            index_builds: 0.into(),
        };
        heap.rooms[0].get_or_init(|| Room::new(Size::FIRST));
        heap
    }
}

impl Heap {
    pub fn new() -> Self {
        Self::default()
    }
}

impl<W> Heap<W> {
    #[inline]
    fn room(&self, number: u64) -> &Room<W> {
        self.rooms[number as usize].get().unwrap()
    }

    /// The entries of all the indexes that are kept.
    pub fn index_entries(&self) -> usize {
        let entries = |record: &Record<SharedIndex>| match &record.index {
            Index::Built(index) => index.len(),
            _ => 0,
        };
        self.records.lock().unwrap().iter().map(entries).sum()
    }

    pub fn is_locked(&self) -> bool {
        self.records.try_lock().is_err()
    }
}

impl<W: Word + Default> Storage for Heap<W> {
    type Word = W;
    type Index = SharedIndex;
    type Records = RecordList;
    type Room = Room<W>;

    #[inline]
    fn state(&self) -> &State<W> {
        &self.state
    }

    #[inline]
    fn reading<T>(&self, read: impl FnOnce(Slots<'_, W>) -> T) -> T {
        read(self.room(self.present.load()).slots())
    }

    fn locked<T>(&self, change: impl FnOnce(&mut RecordList, Slots<'_, W>) -> T) -> Option<T> {
        (!self.busy.load(Relaxed)).then(|| {
            let mut records = self.records.lock().unwrap();
            let result = self.reading(|slots| change(&mut records, slots));
            let room = self.reading(|slots| slots.size());
            assert!(
                records.len() <= room.mappings(),
                "the kernel has no more room"
            );
            result
        })
    }

    fn largest(&self) -> Size {
        self.largest
    }

    fn new_room(&self, size: Size) -> Option<Room<W>> {
        (!self.out_of_memory.load(Relaxed)).then(|| Room::new(size))
    }

    fn slots_of<'a>(&'a self, room: Option<&'a Room<W>>) -> Slots<'a, W> {
        room.unwrap_or(self.room(0)).slots()
    }

    fn move_to(&self, _: &mut RecordList, room: Option<Room<W>>) {
        let number = room.map_or(0, |room| {
            let free = self.rooms.iter().position(|it| it.get().is_none()).unwrap();
            self.rooms[free].get_or_init(|| room);
            free
        });
        self.present.store(number as u64);
    }

    fn new_index(
        &self,
        capacity: usize,
        fill: impl FnOnce(&mut [u64]) -> Option<usize>,
    ) -> Option<SharedIndex> {
        if self.out_of_memory.load(Relaxed) {
            return None;
        }
        self.index_builds.fetch_add(1, Relaxed);
        let mut words = vec![0; capacity];
        let count = fill(&mut words)?;
        Some(words[..count].into())
    }
}

/// What a test does around the lock of a [`Heap`]. [`With`] makes a [`Storage`] of it.
pub trait Guarded {
    type Word: Word + Default;

    fn heap(&self) -> &Heap<Self::Word>;

    fn guard<T>(&self, locked: impl FnOnce() -> Option<T>) -> Option<T>;
}

#[derive(Default)]
pub struct With<G>(pub G);

impl<G: Guarded> Storage for With<G> {
    type Word = G::Word;
    type Index = SharedIndex;
    type Records = RecordList;
    type Room = Room<G::Word>;

    fn state(&self) -> &State<G::Word> {
        self.0.heap().state()
    }

    fn reading<T>(&self, read: impl FnOnce(Slots<'_, G::Word>) -> T) -> T {
        self.0.heap().reading(read)
    }

    fn locked<T>(
        &self,
        change: impl FnOnce(&mut RecordList, Slots<'_, G::Word>) -> T,
    ) -> Option<T> {
        self.0.guard(|| self.0.heap().locked(change))
    }

    fn largest(&self) -> Size {
        self.0.heap().largest
    }

    fn new_room(&self, size: Size) -> Option<Self::Room> {
        self.0.heap().new_room(size)
    }

    fn slots_of<'a>(&'a self, room: Option<&'a Self::Room>) -> Slots<'a, G::Word> {
        self.0.heap().slots_of(room)
    }

    fn move_to(&self, records: &mut RecordList, room: Option<Self::Room>) {
        self.0.heap().move_to(records, room);
    }

    fn new_index(
        &self,
        capacity: usize,
        fill: impl FnOnce(&mut [u64]) -> Option<usize>,
    ) -> Option<SharedIndex> {
        self.0.heap().new_index(capacity, fill)
    }
}
