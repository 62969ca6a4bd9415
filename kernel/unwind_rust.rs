// SPDX-License-Identifier: GPL-2.0

//! The deferred user-stack unwinder.
//!
//! Dependencies point one way: `trace` uses `deferred`, which uses `walk`, which uses `portable`
//! (the folder `core`, which has no `unsafe`). `host` serves `walk` from the `kernel` crate.

// A panic here is a BUG() that any user could aim for.
#![deny(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]

mod deferred;
mod host;
#[path = "core/mod.rs"]
pub mod portable;
#[cfg(CONFIG_TRACING)]
mod trace;
mod walk;
