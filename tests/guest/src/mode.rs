// SPDX-License-Identifier: GPL-2.0
//! Whether this process's recordings defer their stacks, or have them taken at once.

use std::sync::OnceLock;

static REHEARSALS: OnceLock<u32> = OnceLock::new();

/// From now on stacks are taken at once. Each mark is first made `rehearsals` times, with a pause
/// in which the kernel can fetch what it lacked.
pub fn take_at_once(rehearsals: u32) {
    REHEARSALS.get_or_init(|| rehearsals);
}

/// Such stacks come without their end reason.
pub fn is_immediate() -> bool {
    REHEARSALS.get().is_some()
}

/// See [`take_at_once`].
pub fn rehearsals() -> u32 {
    REHEARSALS.get().copied().unwrap_or(0)
}
