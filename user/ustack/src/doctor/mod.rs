// SPDX-License-Identifier: MIT
//! What this machine gives, the proof of it, and what to do next.

mod machine;
mod proof;

pub use machine::{Machine, Unwinder};
pub use proof::Proof;
