// SPDX-License-Identifier: MIT
//! perf's binary records, which are the same in a ring buffer and in a file.

pub(crate) mod bytes;
pub mod record;
pub mod tracepoint;
