// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The part of the cache that is read without a lock.
//!
//! A slot is one atomic, so it is never torn:
//!
//! ```text
//! 63 ...... 54 | 53 ........................ 24 | 23 ... 0
//! mapping's id | address - start of its mapping |   rule
//! ```
//!
//! It matches an address only while `starts[id]` holds the mapping's start, so one store
//! suspends or restores all of a mapping's rules.

use super::{
    super::atomic::Atomic,
    key::{Code, Key, ELSEWHERE, WAYS},
    rule::Rule,
    storage::Size,
};
use core::ops::Range;

const TAG_SHIFT: u32 = 24;
const OFFSET_BITS: u32 = 30;
const ID_SHIFT: u32 = TAG_SHIFT + OFFSET_BITS;

const _: () = assert!(Size::LARGEST.ids <= 1 << (u64::BITS - ID_SHIFT));

/// The atomics of a cache. All zero is an empty one. Both lengths are those of a [`Size`].
pub struct Slots<'a, W> {
    /// The slots themselves. A group fills from the key's own way on, and only a flush frees one.
    pub words: &'a [W],
    /// For each id, what makes an address of a slot's tag. It is odd while that is suspended.
    pub starts: &'a [W],
}

impl<W> Clone for Slots<'_, W> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<W> Copy for Slots<'_, W> {}

#[inline(always)]
fn wrapped<W>(words: &[W], index: usize) -> Option<&W> {
    words.get(index & words.len().wrapping_sub(1))
}

#[inline(always)]
const fn id_of(slot: u64) -> u16 {
    (slot >> ID_SHIFT) as u16
}

impl<'a, W: Atomic> Slots<'a, W> {
    /// How much they hold.
    pub fn size(self) -> Size {
        Size {
            slots: self.words.len(),
            ids: self.starts.len(),
        }
    }

    #[inline(always)]
    fn start(self, id: impl Into<u64>) -> u64 {
        wrapped(self.starts, id.into() as usize).map_or(ELSEWHERE, W::load)
    }

    /// What [`Slots::start`] is unless the mapping is suspended.
    #[inline]
    fn true_start(self, id: u16) -> u64 {
        let start = self.start(id);
        start.wrapping_sub(if start & 1 == 0 { 0 } else { ELSEWHERE })
    }

    #[inline(always)]
    fn ways(self, key: Key) -> impl Iterator<Item = &'a W> {
        let own = key.place();
        (0..WAYS).map_while(move |way| wrapped(self.words, own ^ way))
    }

    /// The rule for `code`, if it is cached and its mapping is known to be in place.
    #[inline(always)]
    pub fn find(self, code: Code) -> Option<Rule> {
        self.find_key(Key::Code(code)).or_else(|| match code {
            Code::Interrupted(address) => self.find_block(address),
            Code::Return(_) => None,
        })
    }

    #[inline(never)]
    fn find_block(self, address: u64) -> Option<Rule> {
        Key::blocks(address).find_map(|key| self.find_key(key))
    }

    #[inline(always)]
    fn find_key(self, key: Key) -> Option<Rule> {
        let own = key.place() & self.words.len().wrapping_sub(1);
        let matches = |slot: u64| {
            self.start(slot >> ID_SHIFT).wrapping_add(slot >> TAG_SHIFT) == key.address()
        };
        let mut slot = wrapped(self.words, own)?.load();
        // Not a loop over all ways, so that the first try needs no counter.
        if !matches(slot) {
            let (mut way, words) = (0_usize, self.words);
            loop {
                way = way.wrapping_add(1);
                if slot == 0 || way == WAYS {
                    return None;
                }
                slot = words.get(own ^ way)?.load();
                if matches(slot) {
                    break;
                }
            }
        }
        Some(Rule::from_bits(slot as u32))
    }

    /// The ids in the group of `key`, suspended or not.
    pub(super) fn ids_near(self, key: Key) -> impl Iterator<Item = u16> + use<'a, W> {
        self.ways(key).map(|slot| id_of(slot.load()))
    }

    /// Takes the key's own slot or an empty one, else one of a suspended mapping, else the one that
    /// `turn` picks. Says whether the key is new. Fails too far into a mapping.
    #[inline(always)]
    pub(super) fn insert(self, key: Key, id: u16, rule: Rule, turn: usize) -> Option<bool> {
        let tag = key.address().wrapping_sub(self.true_start(id));
        if tag >> OFFSET_BITS != id.into() {
            return None;
        }
        let new = tag << TAG_SHIFT | u64::from(rule.bits());
        for slot in self.ways(key) {
            let old = slot.load();
            if old == 0 || old >> TAG_SHIFT == tag {
                slot.store(new);
                return Some(old == 0);
            }
        }
        self.evict(key, new, turn);
        Some(true)
    }

    #[cold]
    fn evict(self, key: Key, new: u64, turn: usize) {
        let victim = self
            .ways(key)
            .find(|slot| self.start(id_of(slot.load())) & 1 != 0)
            .or_else(|| self.ways(key).nth(turn % WAYS));
        if let Some(slot) = victim {
            slot.store(new);
        }
    }

    /// Makes the rules of mapping `id` those from `start` on, and apply if it `is_in_place`. Says
    /// whether that is a change.
    #[inline]
    pub(super) fn place(self, id: u16, start: u64, is_in_place: bool) -> bool {
        let start = (start & !1).wrapping_sub(u64::from(id) << OFFSET_BITS);
        let start = start.wrapping_add(if is_in_place { 0 } else { ELSEWHERE });
        let changed = self
            .starts
            .get(usize::from(id))
            .filter(|at| at.load() != start);
        changed.inspect(|at| at.store(start)).is_some()
    }

    /// Suspends the first `count` mappings.
    pub(super) fn suspend(self, count: usize) {
        for at in self.starts.iter().skip(1).take(count) {
            let start = at.load();
            if start & 1 == 0 {
                at.store(start.wrapping_add(ELSEWHERE));
            }
        }
    }

    pub(super) fn clear(self) {
        self.words.iter().for_each(|slot| slot.store(0));
    }

    /// Copies some slots to a larger cache that nobody else sees yet. Returns how many.
    pub(super) fn copy_slots(self, part: Range<usize>, to: Slots<'_, W>) -> usize {
        let mut copied = 0_usize;
        let words = self.words.get(part.clone()).unwrap_or_default();
        for (slot, index) in words.iter().map(W::load).zip(part) {
            if slot == 0 {
                continue;
            }
            let address = self.true_start(id_of(slot)).wrapping_add(slot >> TAG_SHIFT);
            let own = Key::place_like(address, index, self.words.len());
            let mut ways = (0..WAYS).map_while(|way| wrapped(to.words, own ^ way));
            if let Some(free) = ways.find(|free| free.load() == 0) {
                free.store(slot);
                copied = copied.wrapping_add(1);
            }
        }
        copied
    }

    pub(super) fn copy_starts(self, to: Slots<'_, W>) {
        for (from, to) in self.starts.iter().zip(to.starts) {
            to.store(from.load());
        }
    }
}
