// SPDX-License-Identifier: GPL-2.0
//! What the guest selftests, the torture test and the benchmarks are written with.
//!
//! Everything here expects to run as root in a throw-away guest, with the current directory free
//! for scratch files.

pub mod api;
pub mod cgroup;
pub mod chain;
pub mod crowd;
pub mod fuse;
pub mod ladder;
pub mod mode;
pub mod perf;
pub mod programs;
pub mod stack;
pub mod stats;
pub mod swap;
pub mod symbols;
pub mod sysctl;
pub mod tracefs;
pub mod userfault;
pub mod workloads;
