// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Lets a lookup skip the part of a long call-frame program that an earlier one ran.

/// A stretch of a file that has only advances and new frame offsets. A function that pushes the
/// arguments of a thousand calls has one that costs nearly all the work of an immediate walk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shortcut {
    /// A file offset. A program is only skipped from where its first window ends.
    pub(super) from: u32,
    pub(super) len: u32,
    /// The sum of its advances.
    pub(super) distance: u32,
    /// The frame offset that it leaves.
    pub(super) offset: i32,
}

impl Shortcut {
    /// No program goes on at offset 0.
    pub const NONE: Self = Self {
        from: 0,
        len: 0,
        distance: 0,
        offset: 0,
    };
    /// A shorter one saves less than it costs to keep.
    const LEAST_BYTES: u32 = 1000;

    /// Where it ends, if it starts at `from`, stays before `end` and advances at most by `ahead`.
    #[inline]
    pub(super) fn leads_to(&self, from: u64, end: u64, ahead: u64) -> Option<u64> {
        let to = from.wrapping_add(self.len.into());
        (from == self.from.into() && to < end && ahead >= self.distance.into()).then_some(to)
    }

    /// Becomes `from..to` if that is longer.
    #[inline]
    pub(super) fn offer(&mut self, (from, to): (u64, u64), distance: u64, offset: i32) {
        // A table is within its file's first 4 GiB.
        let (from, len) = (from as u32, to.wrapping_sub(from) as u32);
        if let (Ok(distance), true) = (distance.try_into(), len > self.len.max(Self::LEAST_BYTES)) {
            *self = Self {
                from,
                len,
                distance,
                offset,
            };
        }
    }

    /// How many bytes it saves.
    #[inline]
    pub const fn bytes(&self) -> u32 {
        self.len
    }
}
