// SPDX-License-Identifier: MIT
//! perf's binary records, which are the same in a ring buffer and in a file.

pub(crate) mod encode;
pub(crate) mod features;
pub mod journal;
pub mod record;
pub mod tracepoint;
mod types;
