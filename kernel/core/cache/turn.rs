// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Whose turn it is to write to a cache.

use super::super::atomic::Atomic;

/// A lock that a walk which may not wait only ever tries. All zero is a free one.
#[derive(Default)]
pub struct Turn<A>(A);

impl<A: Atomic> Turn<A> {
    /// Takes it, unless it is taken.
    #[inline]
    #[must_use]
    pub fn try_take(&self) -> bool {
        self.0.load() == 0 && self.0.replace(0, 1)
    }

    /// Only for the one who took it.
    #[inline]
    pub fn give_back(&self) {
        self.0.store(0);
    }
}
