// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The loop that nearly every frame of a long-running program goes through.

use super::{
    super::{
        arch::Arch,
        cache::{Code, Slots},
        word::Word,
    },
    process::Memory,
    registers::Frame,
};

/// Follows cached rules from `frame`, whose `ip` is a return address, and writes each address that
/// it steps past. Stops before anything unusual, and returns that frame and the count written.
pub(super) fn run(
    slots: &Slots<impl Word>,
    memory: &impl Memory,
    arch: Arch,
    frame: Frame,
    frames: &mut [u64],
) -> (Frame, usize) {
    match arch {
        Arch::X86_64 => run_for::<true>(slots, memory, frame, frames),
        Arch::I386 => run_for::<false>(slots, memory, frame, frames),
    }
}

// Out of line and specialised, so that its values stay in registers.
#[inline(never)]
fn run_for<const WIDE: bool>(
    slots: &Slots<impl Word>,
    memory: &impl Memory,
    frame: Frame,
    frames: &mut [u64],
) -> (Frame, usize) {
    let arch = if WIDE { Arch::X86_64 } else { Arch::I386 };
    let Frame {
        mut ip,
        mut sp,
        mut fp,
    } = frame;
    let capacity = frames.len();
    let mut free = frames;
    while let [next, ..] = free {
        let Some(rule) = slots.find(Code::Return(ip)) else {
            break;
        };
        let cfa = rule.cfa(arch, sp, fp);
        if cfa <= sp {
            break;
        }
        *next = ip;
        let slot = cfa.wrapping_sub(arch.word());
        let (caller, caller_fp) = match rule.saved_fp(arch, cfa) {
            Some(saved) => memory.peek_pair(arch, slot, saved),
            None => (memory.peek(arch, slot), fp),
        };
        if caller == 0 {
            ip = *next;
            break;
        }
        (ip, sp, fp) = (caller, cfa, caller_fp);
        free = free.get_mut(1..).unwrap_or_default();
    }
    (Frame { ip, sp, fp }, capacity.wrapping_sub(free.len()))
}
