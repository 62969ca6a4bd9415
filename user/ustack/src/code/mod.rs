// SPDX-License-Identifier: MIT
//! What programs, libraries, the kernel and JIT compilers say about their code.

mod debug_info;
mod demangle;
pub mod elf;
mod embedded;
mod files;
mod jit;
mod jit_dump;
pub mod kernel;
mod kernel_modules;
mod modules;
mod perf_map;
mod ranges;
mod stubs;
mod unpack;
mod unwind_table;
mod variables;

pub(crate) use debug_info::Source;
pub use demangle::demangle;
pub use files::{open_regular, source_lines, Identity};
pub use jit::JitMaps;
pub use kernel::Kernel;
pub use modules::{ModuleId, Modules};
pub(crate) use perf_map::PerfMap;
