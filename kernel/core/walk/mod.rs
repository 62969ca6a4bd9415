// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The walk from a stopped task's registers to its outermost frame.
//!
//! A short true stack is better than a long invented one: a return address is written only once
//! it is known to be in executable memory, and every walk ends with a reason.

mod frame_pointer;
mod module;
mod process;
mod recover;
mod registers;
mod resolve;
mod switches;
mod walker;
mod warm;

pub use process::{Mapped, Memory, Process};
pub use registers::{Frame, Registers, Top};
pub use switches::MAX_STACK_SWITCHES;

use super::{
    arch::Arch,
    cache::{Cache, Storage},
    end::End,
    methods::Methods,
};

/// The work of one walk, in [`Budget`](super::table::Budget) units.
pub const WALK_BUDGET: u32 = 250_000;
/// The work of indexing a file that has no search table, which a walk does once at most.
pub const INDEX_BUDGET: u32 = 2_000_000;

/// What a walk did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Walk {
    /// How many frames it wrote.
    pub frames: usize,
    /// Why no more.
    pub end: End,
    /// Frames whose rule came from the cache.
    pub hits: usize,
    /// Frames whose rule had to be looked up.
    pub misses: usize,
    /// The [`WALK_BUDGET`] units that it used.
    pub spent: u32,
}

/// Writes the addresses of the stack into `frames`, innermost first, by tables and, where they
/// end, the frame pointer. Without `storage` it gives the same frames, more slowly.
#[inline(always)]
pub fn by_tables<P: Process, S: Storage>(
    process: &P,
    storage: Option<&S>,
    methods: Methods,
    registers: &impl Top,
    frames: &mut [u64],
) -> Walk {
    let cache = storage.map(|storage| Cache::open(storage, methods, || process.layout_version()));
    let (arch, top) = (registers.arch(), registers.frame());
    let run = cache.and_then(|cache| warm::from_top(cache.slots(), process, arch, top, frames));
    if let Some(warm::Run { count, next: None }) = run {
        return Walk {
            frames: count,
            end: End::Outermost,
            hits: count,
            misses: 0,
            spent: 0,
        };
    }
    walker::finish(process, cache, methods, registers, frames, run)
}

/// Writes the addresses of the stack into `frames` by the frame pointer alone. `at_entry` says
/// that the task is stopped at a function's first instruction.
#[inline(never)]
pub fn by_frame_pointer(
    memory: &impl Memory,
    registers: &impl Top,
    at_entry: bool,
    frames: &mut [u64],
) -> Walk {
    let top = registers.frame();
    let (frames, end) = match registers.arch() {
        Arch::X86_64 => frame_pointer::walk(memory, Arch::X86_64, top, at_entry, frames),
        Arch::I386 => frame_pointer::walk(memory, Arch::I386, top, at_entry, frames),
    };
    Walk {
        frames,
        end,
        hits: 0,
        misses: 0,
        spent: 0,
    }
}
