// SPDX-License-Identifier: GPL-2.0

//! The core's traits on the kernel, and the C API on the core.
//!
//! To follow a request, read `c_api`, `task`, `walk` and then `process`.

#[cfg_attr(CONFIG_X86_64, path = "arch_x86.rs")]
mod arch;
mod c_api;
mod memory;
mod probes_x86;
mod process;
pub(crate) mod source;
mod storage;
pub(crate) mod task;
mod tracers;
pub(crate) mod vma;
mod walk;
mod word;
