// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The loop that takes a program with frame pointers to its end when a walk's work is used up.
//!
//! A walk that may not wait pays for it in advance where Linux's own walk would go far, so that
//! only the number of frames bounds it. Elsewhere the tables get that work.

use super::{
    super::{
        arch::{self, Arch},
        atomic::Atomic,
        cache::{Code, Rule, Slots},
    },
    process::{Memory, Peeking, Peeks},
    registers::Frame,
};
use core::ops::Range;

/// In budget units. With the reserve, this covers perf's 127 frames.
pub(super) const ADVANCE: u32 = 22_000;
pub(super) const ADVANCE_OF_A_FRAME: u32 = ADVANCE / 127;
/// What a frame costs that was not paid in advance.
pub(super) const FRAME_COST: u32 = 220;

/// Whether the frame pointer of `top` leads to another.
#[inline]
pub(super) fn starts_at(memory: &impl Memory, arch: Arch, top: Frame) -> bool {
    let climbs = |from: u64, to: u64| to >= from && to & arch.word().wrapping_sub(1) == 0;
    climbs(top.sp, top.fp) && climbs(top.fp, memory.peek(arch, top.fp))
}

/// How far the frame pointers went.
pub(super) struct Chain {
    /// How many frames were written, and how many of those no cached rule proves.
    pub(super) count: usize,
    pub(super) guessed: usize,
    /// The first frame that was not.
    pub(super) next: Frame,
    /// It ended at a read that may have faulted.
    pub(super) faulted: bool,
}

/// Where a chain starts.
pub(super) struct Start {
    pub(super) arch: Arch,
    /// Its `ip` is a return address.
    pub(super) frame: Frame,
    /// Every address here is executable.
    pub(super) known_code: Range<u64>,
}

/// Follows frame pointers up to anything unusual.
#[inline(never)]
pub(super) fn follow(
    memory: &impl Memory,
    slots: Slots<'_, impl Atomic>,
    start: &Start,
    frames: &mut [u64],
) -> Chain {
    match start.arch {
        Arch::WIDE => memory.peeking(Loop::<_, true> {
            slots,
            start,
            frames,
        }),
        Arch::NARROW => memory.peeking(Loop::<_, false> {
            slots,
            start,
            frames,
        }),
    }
}

struct Loop<'a, W, const WIDE: bool> {
    slots: Slots<'a, W>,
    start: &'a Start,
    frames: &'a mut [u64],
}

impl<W: Atomic, const WIDE: bool> Peeking for Loop<'_, W, WIDE> {
    type Output = Chain;

    #[inline(always)]
    fn run(self, peeks: &impl Peeks) -> Chain {
        let arch = if WIDE { Arch::WIDE } else { Arch::NARROW };
        let Frame {
            mut ip,
            mut sp,
            mut fp,
        } = self.start.frame;
        let (mut count, mut guessed, mut faulted) = (0_usize, 0_usize, false);
        // Said here, this spares each way of a lookup its bounds checks.
        let has_slots = !self.slots.words.is_empty() && !self.slots.starts.is_empty();
        while let Some(place) = self.frames.get_mut(count) {
            // An empty slot matches address 0.
            if fp < sp || fp & arch.word().wrapping_sub(1) != 0 || ip == 0 {
                break;
            }
            // It goes on through cached frames too, as the reserve pays for only a few new starts.
            let cached = if has_slots {
                self.slots.find(Code::Return(ip))
            } else {
                None
            };
            let is_proven = match cached {
                Some(rule) if rule == Rule::FRAMED || rule.agrees(arch, sp, fp) => true,
                Some(rule) if rule.is_unproven() => false,
                Some(_) => break,
                None if self.start.known_code.contains(&ip) => false,
                None => {
                    let before = peeks.word(Arch::WIDE, ip.wrapping_sub(8));
                    if !arch::ends_in_call(&before.to_le_bytes()) {
                        faulted = before == 0;
                        break;
                    }
                    false
                }
            };
            let cfa = arch.cfa_by_frame_pointer(fp);
            let (caller, caller_fp) = peeks.pair(arch, arch.return_address_at(cfa), fp);
            if caller == 0 {
                faulted = true;
                break;
            }
            *place = ip;
            count = count.wrapping_add(1);
            guessed = guessed.wrapping_add((!is_proven).into());
            (ip, sp, fp) = (caller, cfa, caller_fp);
        }
        Chain {
            count,
            guessed,
            next: Frame { ip, sp, fp },
            faulted,
        }
    }
}
