// SPDX-License-Identifier: GPL-2.0

//! Many loads from user memory in one user-access section. A call to C for each would cost a
//! quarter of a cached frame's instructions, and its `stac` and `clac` most of the cycles.

use crate::portable::{
    arch::Arch,
    walk::{Peeking, Peeks},
};
use crate::walk::memory::Stopped;
use core::arch::asm;

/// A fault at the local label `$at` goes on at `9`. `shim.c` checks this entry's layout and type.
macro_rules! on_fault {
    ($at:literal) => {
        concat!(
            ".pushsection __ex_table, \"a\"\n.balign 4\n.long ",
            $at,
            "b - .\n.long 9b - .\n.long 3\n.popsection"
        )
    };
}

/// # Invariants
///
/// Page faults are disabled, and user memory is open. `limit` is the guard page above it.
struct Open {
    limit: u64,
}

/// `$size` is the modifier that makes a register as wide as the word.
macro_rules! load_word {
    ($size:literal, $address:expr, $limit:expr, $word:ident) => {
        asm!(
            "xor {word:e}, {word:e}",
            // With no branch, so that no speculation reaches the kernel's memory either.
            "cmp {at}, {limit}",
            "cmova {at}, {limit}",
            concat!("2: mov {word:", $size, "}, [{at}]"),
            "9:",
            on_fault!(2),
            at = inout(reg) $address => _,
            limit = in(reg) $limit,
            word = out(reg) $word,
            options(nostack, readonly),
        )
    };
}

macro_rules! load_pair {
    ($size:literal, $address:expr, $gap:expr, $limit:expr, $upper:ident, $lower:ident) => {
        asm!(
            "xor {upper:e}, {upper:e}",
            "cmp {at}, {limit}",
            "cmova {at}, {limit}",
            concat!("2: mov {lower:", $size, "}, [{at}]"),
            concat!("3: mov {upper:", $size, "}, [{at} + {gap}]"),
            "9:",
            on_fault!(2),
            on_fault!(3),
            at = inout(reg) $address => _,
            gap = in(reg) $gap,
            limit = in(reg) $limit,
            upper = out(reg) $upper,
            lower = out(reg) $lower,
            options(nostack, readonly),
        )
    };
}

impl Peeks for Open {
    #[inline(always)]
    fn word(&self, arch: Arch, address: u64) -> u64 {
        let word;
        // SAFETY: By the invariant the load is from user memory, or its fault is fixed up at once.
        unsafe {
            match arch {
                Arch::WIDE => load_word!("r", address, self.limit, word),
                Arch::NARROW => load_word!("e", address, self.limit, word),
            }
        }
        word
    }

    #[inline(always)]
    fn pair(&self, arch: Arch, first: u64, second: u64) -> (u64, u64) {
        let gap = first.wrapping_sub(second) % 512;
        let (upper, lower);
        // SAFETY: As in `word`, and the guard page is wider than the gap.
        unsafe {
            match arch {
                Arch::WIDE => load_pair!("r", second, gap, self.limit, upper, lower),
                Arch::NARROW => load_pair!("e", second, gap, self.limit, upper, lower),
            }
        }
        (upper, lower)
    }
}

/// `work` must be inlined and call nothing, which objtool checks.
#[inline(always)]
pub(in crate::walk) fn peeking<T: Peeking>(task: &Stopped<'_>, work: T) -> T::Output {
    // INVARIANT: A `Stopped` has page faults disabled, and without SMAP user memory is always open.
    let open = Open {
        limit: task.facts.user_limit,
    };
    if !task.facts.guards_user_memory {
        return work.run(&open);
    }
    // SAFETY: The processor has SMAP, and `clac` follows.
    unsafe { asm!("stac", options(nostack)) };
    let output = work.run(&open);
    // SAFETY: As above.
    unsafe { asm!("clac", options(nostack)) };
    output
}
