// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The table of tracers, and the order in which one is taken out of it.

use super::atomic::Atomic;

/// How many tracers can be registered: the bits of an atomic, less two for an entry's own flags.
pub const MAX_TRACERS: usize = 62;
const FIRST_BIT: u32 = 2;
const FREE: u64 = 0;

/// A tracer's place in the table, and its bit in each task's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TracerId(u32);

impl TracerId {
    /// The bits of all IDs.
    pub const ALL_BITS: u64 = u64::MAX << FIRST_BIT;

    /// The ID with this bit number, if that is one.
    pub fn from_number(number: i32) -> Option<Self> {
        let number = u32::try_from(number).ok()?;
        (FIRST_BIT..u64::BITS)
            .contains(&number)
            .then_some(Self(number))
    }

    /// The number of the ID's bit.
    pub const fn number(self) -> i32 {
        self.0 as i32
    }

    /// The ID's bit.
    pub const fn bit(self) -> u64 {
        1u64.wrapping_shl(self.0)
    }

    /// The IDs whose bits are set.
    pub fn each_in(bits: u64) -> impl Iterator<Item = Self> {
        let mut left = bits & Self::ALL_BITS;
        core::iter::from_fn(move || {
            let id = (left != 0).then_some(Self(left.trailing_zeros()))?;
            left &= !id.bit();
            Some(id)
        })
    }
}

/// Why a tracer was not registered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// Every ID is taken.
    Full,
    /// This tracer has an ID already.
    Registered,
}

/// The waits and the sweep that cancelling needs.
pub trait Cancel {
    /// Makes the tracer's requests fail, and waits for those under way.
    fn stop_requests(&self);

    /// Calls [`Entry::forget`](super::entry::Entry::forget) for every task.
    fn forget_in_every_task(&self, id: TracerId);

    /// Waits for the deliveries that are calling tracers now.
    fn wait_for_callbacks(&self);
}

/// The tracers, each known by a number that is not zero.
pub struct Registry<W>(pub [W; MAX_TRACERS]);

impl<W: Atomic> Registry<W> {
    fn ids(&self) -> impl Iterator<Item = (TracerId, &W)> {
        TracerId::each_in(TracerId::ALL_BITS).zip(&self.0)
    }

    /// Gives `tracer` an ID. Takes no lock, as perf registers before the scheduler runs.
    pub fn register(&self, tracer: u64) -> Result<TracerId, Refusal> {
        if self.0.iter().any(|owner| owner.load() == tracer) {
            return Err(Refusal::Registered);
        }
        let (id, _) = self
            .ids()
            .find(|(_, owner)| owner.replace(FREE, tracer))
            .ok_or(Refusal::Full)?;
        Ok(id)
    }

    /// The tracer that has `id`.
    pub fn tracer(&self, id: TracerId) -> Option<u64> {
        let owner = self.0.get(id.0.wrapping_sub(FIRST_BIT) as usize)?;
        Some(owner.load()).filter(|tracer| *tracer != FREE)
    }

    /// Takes `tracer` out, if it is in. The caller runs one cancel at a time.
    pub fn cancel(&self, tracer: u64, host: &impl Cancel) {
        let Some((id, owner)) = self.ids().find(|(_, owner)| owner.load() == tracer) else {
            return;
        };
        host.stop_requests();
        host.forget_in_every_task(id);
        // A delivery that took the bit before the sweep is the last that can use the ID.
        host.wait_for_callbacks();
        owner.store(FREE);
    }
}
