// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The table of tracers, and the order in which one is taken out of it.

use super::word::Word;

/// How many tracers can be registered: a word's bits, less two for an entry's own flags.
pub const MAX_TRACERS: usize = 62;
const FIRST_BIT: u32 = 2;
const FREE: u64 = 0;

/// A tracer's place in the table, and its bit in each task's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot(u32);

impl Slot {
    /// The bits of all slots.
    pub const ALL_BITS: u64 = u64::MAX << FIRST_BIT;

    /// The slot with this bit number, if that is one.
    pub fn from_number(number: i32) -> Option<Self> {
        let number = u32::try_from(number).ok()?;
        (FIRST_BIT..u64::BITS)
            .contains(&number)
            .then_some(Self(number))
    }

    /// The number of the slot's bit.
    pub const fn number(self) -> i32 {
        self.0 as i32
    }

    /// The slot's bit.
    pub const fn bit(self) -> u64 {
        1u64.wrapping_shl(self.0)
    }

    /// The slots whose bits are set.
    pub fn each_in(bits: u64) -> impl Iterator<Item = Self> {
        let mut left = bits & Self::ALL_BITS;
        core::iter::from_fn(move || {
            let slot = (left != 0).then_some(Self(left.trailing_zeros()))?;
            left &= !slot.bit();
            Some(slot)
        })
    }
}

/// Why a tracer was not registered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// Every slot is taken.
    Full,
    /// This tracer has a slot already.
    Registered,
}

/// The waits and the sweep that cancelling needs.
pub trait Cancel {
    /// Makes the tracer's requests fail, and waits for those under way.
    fn stop_requests(&self);

    /// Calls [`Entry::forget`](super::entry::Entry::forget) for every task.
    fn forget_in_every_task(&self, slot: Slot);

    /// Waits for the deliveries that are calling tracers now.
    fn wait_for_callbacks(&self);
}

/// The tracers, each known by a number that is not zero.
pub struct Registry<W>(pub [W; MAX_TRACERS]);

impl<W: Word> Registry<W> {
    fn slots(&self) -> impl Iterator<Item = (Slot, &W)> {
        Slot::each_in(Slot::ALL_BITS).zip(&self.0)
    }

    /// Gives `tracer` a slot. Takes no lock, as perf registers before the scheduler runs.
    pub fn register(&self, tracer: u64) -> Result<Slot, Refusal> {
        if self.0.iter().any(|word| word.load() == tracer) {
            return Err(Refusal::Registered);
        }
        let (slot, _) = self
            .slots()
            .find(|(_, word)| word.replace(FREE, tracer))
            .ok_or(Refusal::Full)?;
        Ok(slot)
    }

    /// The tracer in `slot`.
    pub fn tracer(&self, slot: Slot) -> Option<u64> {
        let word = self.0.get(slot.0.wrapping_sub(FIRST_BIT) as usize)?;
        Some(word.load()).filter(|tracer| *tracer != FREE)
    }

    /// Takes `tracer` out, if it is in. The caller runs one cancel at a time.
    pub fn cancel(&self, tracer: u64, host: &impl Cancel) {
        let Some((slot, word)) = self.slots().find(|(_, word)| word.load() == tracer) else {
            return;
        };
        host.stop_requests();
        host.forget_in_every_task(slot);
        // A delivery that took the bit before the sweep is the last that can use the slot.
        host.wait_for_callbacks();
        word.store(FREE);
    }
}
