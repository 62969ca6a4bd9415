// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The one atomic type that the core needs, left to its host to provide.

/// A 64-bit atomic. Loads acquire, stores release, and the rest are fully ordered.
pub trait Atomic {
    /// Reads the value.
    fn load(&self) -> u64;

    /// Writes the value.
    fn store(&self, value: u64);

    /// Writes `new` if the value is `old`, and says whether it was.
    fn replace(&self, old: u64, new: u64) -> bool;

    /// Sets `bits` and returns the earlier value.
    fn set_bits(&self, bits: u64) -> u64;

    /// Clears `bits` and returns the earlier value.
    fn clear_bits(&self, bits: u64) -> u64;
}
