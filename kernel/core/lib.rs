// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Cargo's root for the core. The kernel includes `mod.rs` as a module instead.

#![no_std]
#![warn(missing_docs, unreachable_pub)]

#[path = "mod.rs"]
mod portable;

pub use portable::*;
