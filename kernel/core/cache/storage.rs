// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a cache needs from the host that keeps its memory.
//!
//! Its slots and records are in a *room*. The first lasts as long as the cache. A cache that
//! outgrows its room moves to a larger one, and a flush takes it back to the first.

use super::{super::atomic::Atomic, record::Record, slots::Slots, turn::Turn};
use core::ops::{Deref, DerefMut};

/// The size of a room. Both numbers are powers of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    /// At least 128.
    pub slots: usize,
    /// One more than the mappings that fit, as none has id 0.
    pub ids: usize,
}

impl Size {
    /// Enough for a process that is sampled a few times.
    pub const FIRST: Self = Self {
        slots: 512,
        ids: 16,
    };
    /// Beyond this a new rule replaces an old one, and a new mapping starts the cache again.
    pub const LARGEST: Self = Self {
        slots: 128 * 1024,
        ids: 1024,
    };

    /// How many records fit.
    pub const fn mappings(self) -> usize {
        self.ids.saturating_sub(1)
    }
}

/// What stays in place when a cache moves. All zero is that of an empty one.
#[derive(Default)]
pub struct State<W> {
    /// The layout and methods that the mappings' starts are valid for.
    pub(super) stamp: W,
    /// How often the mapping ids were given up for reuse.
    pub(super) flushes: W,
    /// How often the mappings were suspended.
    pub(super) suspensions: W,
    /// How many keys were put into this room. One that pushed another out counts too.
    pub(super) keys: W,
    /// Not zero if a larger room is wanted.
    pub(super) crowded: W,
    pub(super) growing: Turn<W>,
}

impl<W: Atomic> State<W> {
    /// Whether [`grow`](super::grow) has anything to do.
    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.crowded.load() != 0
    }
}

/// The part of the cache that needs the lock. A mapping's id is its position plus one.
pub trait Records<I>: DerefMut<Target = [Record<I>]> {
    /// Adds a record. The cache keeps no more than its room has ids for.
    fn push(&mut self, record: Record<I>);

    /// Drops every record.
    fn clear(&mut self);
}

/// The memory of one cache.
pub trait Storage {
    /// The host's atomic.
    type Word: Atomic;
    /// A counted reference to an index, which a walk can keep using without the lock.
    type Index: Clone + Deref<Target = [u64]>;
    /// The host's list.
    type Records: Records<Self::Index>;
    /// A room that is not in use yet.
    type Room;

    /// See [`State`].
    fn state(&self) -> &State<Self::Word>;

    /// Runs `read`, which is short and does not sleep, on the slots of the present room.
    fn reading<T>(&self, read: impl FnOnce(Slots<'_, Self::Word>) -> T) -> T;

    /// The same under the lock, unless that needs a wait which is not allowed.
    fn locked<T>(
        &self,
        change: impl FnOnce(&mut Self::Records, Slots<'_, Self::Word>) -> T,
    ) -> Option<T>;

    /// The size that the cache may reach.
    fn largest(&self) -> Size {
        Size::LARGEST
    }

    /// Allocates an empty room.
    fn new_room(&self, size: Size) -> Option<Self::Room>;

    /// The slots of `room`, or of the first.
    fn slots_of<'a>(&'a self, room: Option<&'a Self::Room>) -> Slots<'a, Self::Word>;

    /// Makes `room`, or the first, the present one, and moves `records` there.
    fn move_to(&self, records: &mut Self::Records, room: Option<Self::Room>);

    /// Says, outside the lock, that [`empty`](super::empty) would now free memory.
    fn has_grown(&self) {}

    /// Allocates `capacity` keys, and keeps as many as `fill` returns.
    fn new_index(
        &self,
        capacity: usize,
        fill: impl FnOnce(&mut [u64]) -> Option<usize>,
    ) -> Option<Self::Index>;
}
