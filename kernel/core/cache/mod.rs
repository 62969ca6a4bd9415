// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The rules of one address space, shared by its threads and by nobody else.
//!
//! Readers take no lock. Writers take one that is never held over a read of memory or a file.
//! Nothing hooks `munmap`: when the address space's layout version has moved, every mapping is
//! suspended, and gets its rules back when a walk finds it unchanged.

mod rule;
mod slots;

pub use rule::Rule;
pub use slots::{Code, Slots};

use super::{
    methods::Methods,
    table::{Row, Tables},
    word::Word,
};
use core::ops::Deref;
use slots::Key;

/// How many mappings the cache knows before it starts again.
pub const MAX_MAPPINGS: usize = 160;
/// How many functions the indexes of files without a search table hold, together.
pub const MAX_INDEX_ENTRIES: usize = 128 * 1024;

/// An executable mapping. Two that are equal hold the same code at the same place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mapping {
    /// Its first address.
    pub start: u64,
    /// The address after its last.
    pub end: u64,
    /// The file offset of `start`.
    pub offset: u64,
    /// Tells the file, and this version of it, from any other.
    pub file_identity: [u64; 4],
}

/// The index of a file that has no search table.
#[derive(Clone, Default)]
pub enum Index<I> {
    /// Not built, or dropped to make room.
    #[default]
    Missing,
    /// The file is too large or too broken for one.
    Refused,
    /// Ready.
    Built(I),
}

/// What is known of one mapping.
#[derive(Clone)]
pub struct Record<I> {
    /// The mapping.
    pub mapping: Mapping,
    /// Where its file's tables are, once found.
    pub tables: Option<Tables>,
    /// Its index, if the tables need one.
    pub index: Index<I>,
}

impl<I> Record<I> {
    /// Nothing known yet.
    pub const fn new(mapping: Mapping) -> Self {
        Self {
            mapping,
            tables: None,
            index: Index::Missing,
        }
    }
}

/// The part of the cache that needs the lock. A mapping's id is its position plus one.
pub trait Records<I>: core::ops::DerefMut<Target = [Record<I>]> {
    /// Adds a record. The cache keeps at most [`MAX_MAPPINGS`].
    fn push(&mut self, record: Record<I>);

    /// Drops every record.
    fn clear(&mut self);
}

/// The memory of one cache.
pub trait Storage {
    /// The host's atomic.
    type Word: Word;
    /// A counted reference to an index, which a walk can keep using without the lock.
    type Index: Clone + Deref<Target = [u64]>;
    /// The host's list.
    type Records: Records<Self::Index>;

    /// The lock-free part.
    fn slots(&self) -> &Slots<Self::Word>;

    /// Runs `change` under the lock.
    fn locked<T>(&self, change: impl FnOnce(&mut Self::Records) -> T) -> T;

    /// Allocates `capacity` words, and keeps as many as `fill` returns.
    fn new_index(
        &self,
        capacity: usize,
        fill: impl FnOnce(&mut [u64]) -> Option<usize>,
    ) -> Option<Self::Index>;
}

/// Taken before a mapping is looked up, to notice that the answer has become old.
#[derive(Clone, Copy)]
pub struct Ticket(u64);

/// A mapping's id, and the proof that the id still means that mapping.
#[derive(Clone, Copy)]
pub struct Admitted {
    id: u8,
    flushes: u64,
}

/// One walk's view of a cache.
pub struct Cache<'a, S> {
    storage: &'a S,
    methods: Methods,
}

impl<S> Clone for Cache<'_, S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<S> Copy for Cache<'_, S> {}

const METHODS_BITS: u32 = 8;

impl<'a, S: Storage> Cache<'a, S> {
    /// Starts a walk. `version` must change with every change of a mapping; `None` says that it
    /// cannot tell.
    #[inline]
    pub fn open(storage: &'a S, methods: Methods, version: impl Fn() -> Option<u32>) -> Self {
        let cache = Self { storage, methods };
        if version().is_none_or(|version| cache.slots().stamp.load() != cache.stamp(version.into()))
        {
            cache.suspend_all(version);
        }
        cache
    }

    fn stamp(self, version: u64) -> u64 {
        version << METHODS_BITS | self.methods.bits()
    }

    #[inline(never)]
    fn suspend_all(self, version: impl Fn() -> Option<u32>) {
        self.storage.locked(|records| {
            // Read again under the lock, so that the stamp never goes back.
            let version = version().map_or(u64::MAX, u64::from);
            self.slots().suspend(records.len() as u8);
            if !self.methods_current() && !records.is_empty() {
                self.flush(records);
            }
            self.slots().stamp.store(self.stamp(version));
        });
    }

    /// The lock-free part.
    #[inline]
    pub fn slots(self) -> &'a Slots<S::Word> {
        self.storage.slots()
    }

    /// The memory behind the cache.
    pub fn storage(self) -> &'a S {
        self.storage
    }

    fn methods_current(self) -> bool {
        Methods::from_bits(self.slots().stamp.load()) == self.methods
    }

    fn flush(self, records: &mut S::Records) {
        self.slots().flush();
        records.clear();
    }

    /// See [`Ticket`].
    pub fn ticket(self) -> Ticket {
        Ticket(self.slots().suspensions.load())
    }

    /// Brings back the rules of `mapping`, or makes room for them, and returns what is known of it.
    pub fn admit(self, mapping: &Mapping, ticket: Ticket) -> (Admitted, Record<S::Index>) {
        let slots = self.slots();
        self.storage.locked(|records| {
            let fresh = ticket.0 == slots.suspensions.load();
            let known = records.iter().zip(1u8..=u8::MAX).find(|(record, _)| {
                record.mapping.start == mapping.start && record.mapping == *mapping
            });
            let (record, id) = match known {
                Some((record, id)) => (record.clone(), id),
                None => {
                    if records.len() >= MAX_MAPPINGS {
                        slots.suspend(records.len() as u8);
                        self.flush(records);
                    }
                    records.push(Record::new(*mapping));
                    (Record::new(*mapping), records.len() as u8)
                }
            };
            slots.place(id, fresh.then_some(mapping.start));
            let flushes = slots.flushes.load();
            (Admitted { id, flushes }, record)
        })
    }

    /// Keeps the tables and index that a walk found for an admitted mapping.
    pub fn update(self, admitted: Admitted, found: &Record<S::Index>) {
        let entries = |record: &Record<S::Index>| match &record.index {
            Index::Built(index) => index.len(),
            _ => 0,
        };
        self.storage.locked(|records| {
            if admitted.flushes != self.slots().flushes.load() {
                return;
            }
            if entries(found) != 0 {
                let total = records
                    .iter()
                    .map(entries)
                    .fold(entries(found), usize::saturating_add);
                for record in records.iter_mut().filter(|_| total > MAX_INDEX_ENTRIES) {
                    record.index = Index::Missing;
                }
            }
            if let Some(record) = records.get_mut(usize::from(admitted.id).wrapping_sub(1)) {
                *record = found.clone();
            }
        });
    }

    /// Keeps `rule` for `code`, and for the code around it if the rule is from `row`. `turn` is any
    /// number that varies between calls.
    pub fn insert(
        self,
        admitted: Admitted,
        start: u64,
        code: Code,
        rule: Rule,
        row: Option<&Row>,
        turn: usize,
    ) {
        let block = match (code, row) {
            (Code::Interrupted(address), Some(row)) => Key::block_within(row, address),
            _ => None,
        };
        let insert = |key: Key| {
            if let Ok(offset) = u32::try_from(key.address().wrapping_sub(start)) {
                self.slots().insert(key, admitted.id, offset, rule, turn);
            }
        };
        self.storage.locked(|_| {
            if admitted.flushes == self.slots().flushes.load() && self.methods_current() {
                insert(Key::Code(code));
                block.into_iter().for_each(insert);
            }
        });
    }
}
