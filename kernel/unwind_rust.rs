// SPDX-License-Identifier: GPL-2.0

//! The deferred user-stack unwinder.
//!
//! Dependencies point one way: `trace` uses `unwind`, which uses `core`. The core makes the
//! decisions and has no `unsafe`; `unwind` connects it to the kernel.

// A panic here is a BUG() that any user could aim for.
#![deny(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]

#[path = "core/mod.rs"]
pub mod portable;
#[cfg(CONFIG_TRACING)]
mod trace;
mod unwind;
