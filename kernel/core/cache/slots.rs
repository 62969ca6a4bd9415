// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The part of the cache that is read without a lock.
//!
//! A slot is one word, so it is never torn:
//!
//! ```text
//! 63 ........................ 32 | 31 ... 8 | 7 ........ 0
//! address - start of its mapping |   rule   | mapping's id
//! ```
//!
//! It matches an address only while `starts[id]` holds the mapping's start, so one store
//! suspends or restores all of a mapping's rules.

use super::{
    super::{table::Row, word::Word},
    rule::Rule,
};

const RETURN_SLOTS: usize = 4096;
const INTERRUPTED_SLOTS: usize = 256;
const BLOCK_SLOTS: usize = 512;
/// The sizes of the aligned blocks of code that can share a rule, largest first.
const BLOCK_BYTES: [u64; 3] = [512, 128, 32];
/// An address may be in any slot of its aligned group, but is looked for in its own first.
const WAYS: usize = 4;
/// A start that nothing matches. Real ones are page-aligned, so an address that is this far from
/// one is looked for in another group, and is the middle of no block.
const SUSPENDED: u64 = 0xdead << 48 | 8;

/// An address of code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    /// The next instruction of a task that was stopped.
    Interrupted(u64),
    /// The instruction after a call.
    Return(u64),
}

impl Code {
    /// The address as it appears in a stack.
    pub const fn address(self) -> u64 {
        match self {
            Self::Interrupted(address) | Self::Return(address) => address,
        }
    }

    /// An address in the instruction whose rule applies. A call can be a function's last.
    pub const fn instruction(self) -> u64 {
        match self {
            Self::Interrupted(address) => address,
            Self::Return(address) => address.wrapping_sub(1),
        }
    }
}

/// What a slot is for.
#[derive(Clone, Copy)]
pub(super) enum Key {
    Code(Code),
    /// Every interrupted address in a block. Its middle tells both its place and its size.
    Block(u64),
}

impl Key {
    /// The largest block around `address` that `row`, which is that address's, holds for.
    pub(super) fn block_within(row: &Row, address: u64) -> Option<Self> {
        let fits = |size: &u64| {
            let into_block = address & size.wrapping_sub(1);
            into_block <= row.into_row && size.wrapping_sub(into_block) <= row.to_row_end
        };
        let size = BLOCK_BYTES.into_iter().find(fits)?;
        Some(Self::block(address, size))
    }

    #[inline(always)]
    const fn block(address: u64, size: u64) -> Self {
        Self::Block(address & size.wrapping_neg() | size >> 1)
    }

    #[inline(always)]
    pub(super) const fn address(self) -> u64 {
        match self {
            Self::Code(code) => code.address(),
            Self::Block(middle) => middle,
        }
    }
}

/// The words of the cache. All zero is an empty one.
pub struct Slots<W> {
    returns: [W; RETURN_SLOTS],
    /// Apart, because timer samples land anywhere and would push the return addresses out.
    interrupted: [W; INTERRUPTED_SLOTS],
    /// A timer seldom stops at the same address twice, but often near one that it has.
    blocks: [W; BLOCK_SLOTS],
    starts: [W; 256],
    /// The layout and methods that `starts` is valid for.
    pub(super) stamp: W,
    /// How often `starts` was suspended.
    pub(super) suspensions: W,
    /// How often the mapping ids were given up for reuse.
    pub(super) flushes: W,
}

impl<W: Default> Default for Slots<W> {
    fn default() -> Self {
        Self {
            returns: core::array::from_fn(|_| W::default()),
            interrupted: core::array::from_fn(|_| W::default()),
            blocks: core::array::from_fn(|_| W::default()),
            starts: core::array::from_fn(|_| W::default()),
            stamp: W::default(),
            suspensions: W::default(),
            flushes: W::default(),
        }
    }
}

impl<W: Word> Slots<W> {
    #[inline(always)]
    fn way(&self, key: Key, way: usize) -> Option<&W> {
        let address = key.address() as usize;
        match key {
            Key::Code(Code::Return(_)) => self.returns.get((address ^ way) % RETURN_SLOTS),
            Key::Code(Code::Interrupted(_)) => {
                self.interrupted.get((address ^ way) % INTERRUPTED_SLOTS)
            }
            Key::Block(_) => self
                .blocks
                .get((address >> 5 ^ address >> 9 ^ way) % BLOCK_SLOTS),
        }
    }

    #[inline(always)]
    fn start(&self, slot: u64) -> Option<&W> {
        self.starts.get(usize::from(slot as u8))
    }

    /// Runs `read`, which may call [`Slots::find`]. Gives nothing if ids were reused meanwhile,
    /// as an old slot may then have matched a new mapping.
    #[inline(always)]
    pub fn consistently<T>(&self, read: impl FnOnce() -> T) -> Option<T> {
        let flushes = self.flushes.load();
        let value = read();
        (self.flushes.load() == flushes).then_some(value)
    }

    /// The rule for `code`, if it is cached and its mapping is known to be in place.
    #[inline(always)]
    pub fn find(&self, code: Code) -> Option<Rule> {
        self.find_key(Key::Code(code)).or_else(|| match code {
            Code::Interrupted(address) => self.find_block(address),
            Code::Return(_) => None,
        })
    }

    #[inline(never)]
    fn find_block(&self, address: u64) -> Option<Rule> {
        BLOCK_BYTES
            .into_iter()
            .find_map(|size| self.find_key(Key::block(address, size)))
    }

    #[inline(always)]
    fn find_key(&self, key: Key) -> Option<Rule> {
        let try_way = |way| {
            let slot = self.way(key, way)?.load();
            let address = self.start(slot)?.load().wrapping_add(slot >> 32);
            (address == key.address()).then_some(Rule::from_bits(slot as u32))
        };
        try_way(0)
            .or_else(|| try_way(1))
            .or_else(|| try_way(2))
            .or_else(|| try_way(3))
    }

    /// Takes an empty slot, else one of a suspended mapping, else the one that `turn` picks.
    pub(super) fn insert(&self, key: Key, id: u8, offset: u32, rule: Rule, turn: usize) {
        let ways = || (0..WAYS).filter_map(|way| self.way(key, way));
        let suspended = |slot: &&W| {
            self.start(slot.load())
                .is_some_and(|at| at.load() == SUSPENDED)
        };
        let victim = ways()
            .find(|slot| slot.load() == 0)
            .or_else(|| ways().find(suspended))
            .or_else(|| self.way(key, turn % WAYS));
        if let Some(slot) = victim {
            slot.store(u64::from(offset) << 32 | u64::from(rule.bits()) | u64::from(id));
        }
    }

    /// Makes the rules of mapping `id` apply from `start`, or nowhere.
    pub(super) fn place(&self, id: u8, start: Option<u64>) {
        if let Some(word) = self.start(id.into()) {
            word.store(start.unwrap_or(SUSPENDED));
        }
    }

    /// Suspends the mappings with ids up to `last_id`.
    pub(super) fn suspend(&self, last_id: u8) {
        for start in self.starts.iter().skip(1).take(last_id.into()) {
            start.store(SUSPENDED);
        }
        self.suspensions
            .store(self.suspensions.load().wrapping_add(1));
    }

    pub(super) fn flush(&self) {
        for slot in self
            .returns
            .iter()
            .chain(&self.interrupted)
            .chain(&self.blocks)
        {
            slot.store(0);
        }
        // Last, so that a reader that sees the new count sees no old slot.
        self.flushes.store(self.flushes.load().wrapping_add(1));
    }
}
