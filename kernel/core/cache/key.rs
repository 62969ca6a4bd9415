// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a slot is for, and where it is.
//!
//! A slot does not hold its key's kind. Keys of one address and different kinds are a fixed
//! distance apart, so a lookup never meets a slot of another kind that has its address.

use super::{super::table::Row, storage::Size};

/// A key may be in any slot of its aligned group, which is one cache line.
pub(super) const WAYS: usize = 8;
/// The sizes of the aligned blocks of code that can share a rule, largest first.
const BLOCK_BYTES: [u64; 3] = [512, 128, 32];

/// Fibonacci hashing, by a factor that fits in an instruction.
const MULTIPLIER: u64 = 0x61c8_8647;
const HASH_SHIFT: u32 = 23;
const KINDS: usize = 4;
const KIND_DISTANCE: usize = 4 * WAYS;

/// An odd number that moves any address two or three groups on, where none of its keys is. So
/// with this added to its start, a mapping's slots match nothing that is looked for in their group.
pub(super) const ELSEWHERE: u64 = 0xaacd_2f4a_a3b3_4377;

const _: () = {
    let moved = ELSEWHERE.wrapping_mul(MULTIPLIER);
    assert!(moved as usize == (2 * WAYS) << HASH_SHIFT | 1);
    assert!(Size::FIRST.slots >= KINDS * KIND_DISTANCE);
};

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

#[derive(Clone, Copy)]
pub(super) enum Key {
    Code(Code),
    /// Every interrupted address in a block, as a timer seldom stops at the same address twice.
    /// Its middle tells both its place and its size.
    Block(u64),
    /// The mapping that starts here. Only the slot's id counts.
    Mapping(u64),
}

#[inline(always)]
const fn hash(address: u64) -> usize {
    (address.wrapping_mul(MULTIPLIER) >> HASH_SHIFT) as usize
}

impl Key {
    /// The keys for `code`, whose rule is from `row`. For an interrupted address they cover all the
    /// blocks that the row holds for, within the largest one around it: at most nine.
    #[inline(always)]
    pub(super) fn all_for(code: Code, row: Option<&Row>) -> impl Iterator<Item = Self> {
        const LARGEST: u64 = BLOCK_BYTES[0];
        const SMALLEST: u64 = BLOCK_BYTES[2];
        let (base, place) = (code.address() & !(LARGEST - 1), code.address() % LARGEST);
        let (mut start, end) = match (code, row) {
            (Code::Interrupted(_), Some(row)) => (
                (place.saturating_sub(row.into_row)).wrapping_add(SMALLEST - 1) & !(SMALLEST - 1),
                place.saturating_add(row.to_row_end).min(LARGEST) & !(SMALLEST - 1),
            ),
            _ => (0, 0),
        };
        let mut own = (!(start..end).contains(&place)).then_some(Self::Code(code));
        core::iter::from_fn(move || {
            own.take().or_else(|| {
                let left = end.saturating_sub(start);
                let fits = |size: &u64| *size <= left && start & size.wrapping_sub(1) == 0;
                let size = BLOCK_BYTES.into_iter().find(fits)?;
                let block = Self::block(base | start, size);
                start = start.wrapping_add(size);
                Some(block)
            })
        })
    }

    #[inline(always)]
    pub(super) fn blocks(address: u64) -> impl Iterator<Item = Self> {
        BLOCK_BYTES
            .into_iter()
            .map(move |size| Self::block(address, size))
    }

    #[inline(always)]
    const fn block(address: u64, size: u64) -> Self {
        Self::Block(address & size.wrapping_neg() | size >> 1)
    }

    #[inline(always)]
    pub(super) const fn address(self) -> u64 {
        match self {
            Self::Code(code) => code.address(),
            Self::Block(address) | Self::Mapping(address) => address,
        }
    }

    /// Its own slot, before that is cut to the size of the cache.
    #[inline(always)]
    pub(super) const fn place(self) -> usize {
        let kind: usize = match self {
            Self::Code(Code::Return(_)) => 0,
            Self::Code(Code::Interrupted(_)) => 1,
            Self::Block(_) => 2,
            Self::Mapping(_) => 3,
        };
        hash(self.address()).wrapping_add(kind.wrapping_mul(KIND_DISTANCE))
    }

    /// The same for the key of `address` that is in slot `index` of `slots`.
    #[inline(always)]
    pub(super) const fn place_like(address: u64, index: usize, slots: usize) -> usize {
        let group = WAYS.wrapping_neg();
        let distance = (index & group).wrapping_sub(hash(address) & group);
        hash(address).wrapping_add(distance & slots.wrapping_sub(1))
    }
}
