// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Search of a sorted table in the file, in few reads and on few pages.

use super::Error;

/// After this many guesses the table is taken to be lopsided, and the rest is bisected.
const GUESSES: u32 = 12;

/// The functions that may still be the last one at or before the target.
pub(super) struct Search {
    /// Functions before this one start at or before the target.
    low: u32,
    /// This function and all after it start after the target.
    high: u32,
    /// How far the target is from the function before `low`.
    below: u32,
    /// How far the target is from function `high`.
    above: u32,
    guesses: u32,
}

impl Search {
    /// `count` functions lie in code that spans `below` bytes before the target and `above` after.
    #[inline]
    pub(super) fn new(count: u32, below: u32, above: u32) -> Self {
        Self {
            low: 0,
            high: count,
            below,
            above,
            guesses: GUESSES,
        }
    }

    /// Narrows the search down to at most `few` functions, and returns the first and the end.
    /// `distance` gives the target less the start of a function.
    #[inline(always)]
    pub(super) fn narrow(
        mut self,
        few: u32,
        mut distance: impl FnMut(u32) -> Result<i64, Error>,
    ) -> Result<(u32, u32), Error> {
        let mut last_side = None;
        while self.high.wrapping_sub(self.low.saturating_sub(1)) > few {
            let probe = self.guess();
            let distance = distance(probe)?;
            let size = u32::try_from(distance.unsigned_abs()).unwrap_or(u32::MAX);
            // Guesses that keep falling on one side creep. Halve the weight of the other
            // end each time: the Illinois method.
            let side = Some(distance >= 0);
            let pull = u32::from(side == core::mem::replace(&mut last_side, side));
            if distance >= 0 {
                (self.low, self.below) = (probe.wrapping_add(1), size);
                self.above = self.above.wrapping_shr(pull);
            } else {
                (self.high, self.above) = (probe, size);
                self.below = self.below.wrapping_shr(pull);
            }
            if self.low == self.high {
                break;
            }
        }
        Ok((self.low.saturating_sub(1), self.high))
    }

    /// A function in `low..high`, as if the functions were all of one size.
    #[inline]
    fn guess(&mut self) -> u32 {
        let count = self.high.wrapping_sub(self.low);
        let Some(guesses) = self.guesses.checked_sub(1) else {
            return self.low.wrapping_add(count / 2);
        };
        self.guesses = guesses;
        let span = u64::from(self.below)
            .wrapping_add(self.above.into())
            .wrapping_add(1);
        let share = u64::from(count).wrapping_mul(self.below.into());
        self.low
            .wrapping_add(share.checked_div(span).unwrap_or(0) as u32)
    }
}
