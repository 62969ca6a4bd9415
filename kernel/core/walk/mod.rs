// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The walk from a stopped task's registers to its outermost frame.
//!
//! A short true stack is better than a long invented one: a return address is written only once
//! it is known to be in executable memory, and every walk ends with a reason.

mod chain;
mod frame_pointer;
mod module;
mod origin;
mod prepare;
mod process;
mod recover;
mod registers;
mod resolve;
mod switches;
mod walker;
mod warm;

pub use prepare::{prepare, visit_tables};
pub use process::{Mapped, Memory, Peeking, Peeks, Process};
pub use registers::{Frame, Registers, Top};
pub use switches::MAX_STACK_SWITCHES;

use super::{
    arch::Arch,
    cache::{Cache, Code, Storage},
    end::End,
    methods::Methods,
};

/// The work of one walk, in [`Budget`](super::table::Budget) units.
pub const WALK_BUDGET: u32 = 16_000_000;
/// What a walk that has used up [`WALK_BUDGET`] gets for going on without tables.
pub const RESERVE_BUDGET: u32 = 2_000_000;
/// The work of indexing a file that has no search table, which a walk does once at most.
pub const INDEX_BUDGET: u32 = 100_000_000;
/// The work of a walk that may not wait, which builds no index.
pub const IMMEDIATE_BUDGET: u32 = 90_000;
/// Its reserve.
pub const IMMEDIATE_RESERVE_BUDGET: u32 = 10_000;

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
    /// Frames that were left by the frame pointer, with no table or code to say that it is theirs.
    pub guessed: usize,
    /// The units of its budget that it used.
    pub spent: u32,
    /// Code whose rule it could not get, but which [`prepare`] may.
    pub wanted: Option<Code>,
}

impl Walk {
    /// One that had to look nothing up.
    pub const fn plain(frames: usize, end: End) -> Self {
        Self {
            frames,
            end,
            hits: 0,
            misses: 0,
            guessed: 0,
            spent: 0,
            wanted: None,
        }
    }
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
    let cache = storage.and_then(|it| Cache::open(it, methods, || process.layout_version()));
    let (arch, top) = (registers.arch(), registers.frame());
    let run = match cache {
        Some(cache) => warm::from_top(cache, process, arch, top, frames),
        None => None,
    };
    if let Some(warm::Run { count, next: None }) = run {
        return Walk {
            hits: count,
            ..Walk::plain(count, End::Outermost)
        };
    }
    walker::finish(process, cache, methods, registers, frames, run)
}

/// Writes the addresses of the stack into `frames` by the frame pointer alone. `at_function_start`
/// says that the task is stopped at a function's first instruction.
#[inline(never)]
pub fn by_frame_pointer(
    memory: &impl Memory,
    registers: &impl Top,
    at_function_start: bool,
    frames: &mut [u64],
) -> Walk {
    let top = registers.frame();
    let (frames, end) = match registers.arch() {
        Arch::WIDE => frame_pointer::walk(memory, Arch::WIDE, top, at_function_start, frames),
        Arch::NARROW => frame_pointer::walk(memory, Arch::NARROW, top, at_function_start, frames),
    };
    Walk::plain(frames, end)
}
