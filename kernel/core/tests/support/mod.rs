// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Host stand-ins for what the kernel gives the core, and generated programs to walk.
//!
//! Include it with `#[path = ".../support/mod.rs"] mod support;`. It needs `ustack-core` and
//! `fastrand`.

// Each user needs a different part.
#![allow(dead_code)]

pub mod elf;
pub mod encode;
pub mod process;
pub mod random;
pub mod stack;
pub mod storage;
