// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Every decision of the unwinder, in code that has no `unsafe`, cannot panic, does not
//! allocate and bounds its work. It sees memory, files and atomics through traits.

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
pub mod cache;
pub mod end;
pub mod entry;
pub mod methods;
pub mod registry;
pub mod table;
pub mod walk;
pub mod word;
