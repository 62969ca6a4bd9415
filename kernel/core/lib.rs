// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Cargo's root for the core. The kernel includes `mod.rs` as a module instead.

#![no_std]
#![warn(missing_docs)]

#[path = "mod.rs"]
mod portable;

pub use portable::*;

// Names that the first release had.
#[doc(hidden)]
pub mod word {
    pub use crate::atomic::Atomic as Word;
}

/// The table of tracers.
pub mod registry {
    #[doc(hidden)]
    pub use crate::portable::registry::TracerId as Slot;
    pub use crate::portable::registry::*;
}

/// The rules of one address space.
pub mod cache {
    #[doc(hidden)]
    pub use crate::portable::cache::MAX_INDEXED_FUNCTIONS as MAX_INDEX_ENTRIES;
    pub use crate::portable::cache::*;
}
