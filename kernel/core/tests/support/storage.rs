// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An atomic word, and a rule cache on the heap.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::*};
use std::sync::{Arc, Mutex};

use ustack_core::cache::{Index, Record, Records, Slots, Storage, MAX_MAPPINGS};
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
        assert!(self.0.len() < MAX_MAPPINGS, "the kernel has no more room");
        self.0.push(record);
    }

    fn clear(&mut self) {
        self.0.clear();
    }
}

/// The cache of one address space. Make one with [`Heap::new`].
#[derive(Default)]
pub struct Heap<W = Atomic> {
    slots: Box<Slots<W>>,
    records: Mutex<RecordList>,
    /// Makes the allocation of an index fail.
    pub out_of_memory: AtomicBool,
    /// How many indexes were allocated.
    pub index_builds: AtomicUsize,
}

impl Heap {
    pub fn new() -> Self {
        Self::default()
    }
}

impl<W> Heap<W> {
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

impl<W: Word> Storage for Heap<W> {
    type Word = W;
    type Index = SharedIndex;
    type Records = RecordList;

    #[inline]
    fn slots(&self) -> &Slots<W> {
        &self.slots
    }

    fn locked<T>(&self, change: impl FnOnce(&mut RecordList) -> T) -> T {
        change(&mut self.records.lock().unwrap())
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
