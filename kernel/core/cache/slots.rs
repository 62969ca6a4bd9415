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

use super::{super::word::Word, rule::Rule};

const RETURN_SLOTS: usize = 4096;
const INTERRUPTED_SLOTS: usize = 512;
/// An address may be in any slot of its aligned group, but is looked for in its own first.
const WAYS: usize = 4;
/// A start that nothing matches. Real ones are page-aligned, so an address that is this far from
/// one is looked for in another group.
const SUSPENDED: u64 = 0xdead << 48 | 0x100;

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

/// The words of the cache. All zero is an empty one.
pub struct Slots<W> {
    returns: [W; RETURN_SLOTS],
    /// Apart, because timer samples land anywhere and would push the return addresses out.
    interrupted: [W; INTERRUPTED_SLOTS],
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
            starts: core::array::from_fn(|_| W::default()),
            stamp: W::default(),
            suspensions: W::default(),
            flushes: W::default(),
        }
    }
}

impl<W: Word> Slots<W> {
    #[inline(always)]
    fn way(&self, code: Code, way: usize) -> Option<&W> {
        match code {
            Code::Return(address) => self.returns.get((address as usize ^ way) % RETURN_SLOTS),
            Code::Interrupted(address) => self
                .interrupted
                .get((address as usize ^ way) % INTERRUPTED_SLOTS),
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
        let try_way = |way| {
            let slot = self.way(code, way)?.load();
            let address = self.start(slot)?.load().wrapping_add(slot >> 32);
            (address == code.address()).then_some(Rule::from_bits(slot as u32))
        };
        try_way(0)
            .or_else(|| try_way(1))
            .or_else(|| try_way(2))
            .or_else(|| try_way(3))
    }

    /// Takes an empty slot, else one of a suspended mapping, else the one that `turn` picks.
    pub(super) fn insert(&self, code: Code, id: u8, offset: u32, rule: Rule, turn: usize) {
        let ways = || (0..WAYS).filter_map(|way| self.way(code, way));
        let suspended = |slot: &&W| {
            self.start(slot.load())
                .is_some_and(|at| at.load() == SUSPENDED)
        };
        let victim = ways()
            .find(|slot| slot.load() == 0)
            .or_else(|| ways().find(suspended))
            .or_else(|| self.way(code, turn % WAYS));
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
        for slot in self.returns.iter().chain(&self.interrupted) {
            slot.store(0);
        }
        // Last, so that a reader that sees the new count sees no old slot.
        self.flushes.store(self.flushes.load().wrapping_add(1));
    }
}
