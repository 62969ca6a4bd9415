// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Where table bytes come from, and what reading them may cost.

/// Why a table gave no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// The bytes are malformed, or use something that is not supported.
    Bad,
    /// The bytes, or a register or memory that a rule needs, cannot be had right now.
    Unreadable,
    /// The [`Budget`] ran out.
    Budget,
}

/// The bytes of one file.
pub trait Source {
    /// The length of the file.
    fn size(&self) -> u64;

    /// Fills `buffer` from `offset`. Callers stay within [`Source::size`].
    fn read(&mut self, offset: u64, buffer: &mut [u8]) -> Result<(), Error>;

    /// The same at any offset, but only if the file has those bytes and they need no lookup.
    #[inline(always)]
    fn read_at_hand(&self, _offset: u64, _buffer: &mut [u8]) -> bool {
        false
    }
}

/// The work that a walk may still do, in units of about one instruction.
#[derive(Debug)]
pub struct Budget {
    left: u32,
    /// The page of the file that was read last, which is cheap to read again.
    pub(super) page: u64,
}

impl Budget {
    /// A budget of `units`.
    pub const fn new(units: u32) -> Self {
        Self {
            left: units,
            page: u64::MAX,
        }
    }

    /// Takes `units`, or fails and leaves nothing.
    #[inline]
    pub fn spend(&mut self, units: u32) -> Result<(), Error> {
        let left = self.left.checked_sub(units);
        self.left = left.unwrap_or(0);
        left.map(drop).ok_or(Error::Budget)
    }

    /// The units that remain.
    pub const fn left(&self) -> u32 {
        self.left
    }
}
