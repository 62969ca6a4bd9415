// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The walker, the table readers, the rule cache and the state of a kernel entry, in code that has
//! no `unsafe`, cannot panic and bounds its work. It reaches memory, files, atomics and an
//! allocator only through traits.

#![forbid(unsafe_code)]
#![deny(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unreachable,
    clippy::unwrap_used
)]

pub mod arch;
pub mod atomic;
pub mod cache;
pub mod end;
pub mod entry;
pub mod methods;
pub mod registry;
pub mod table;
pub mod walk;
