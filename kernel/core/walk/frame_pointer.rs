// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The walk when the frame pointer is the only method: no mappings, no tables, no cache.

use super::{
    super::{arch::Arch, end::End},
    process::Memory,
    registers::Frame,
};

/// Fills `frames` from `top`, and returns how many and why no more. With `at_entry`, `top` is at a
/// function's first instruction, so the frame pointer is still its caller's.
#[inline(always)]
pub(super) fn walk(
    memory: &impl Memory,
    arch: Arch,
    top: Frame,
    at_entry: bool,
    frames: &mut [u64],
) -> (usize, End) {
    let word = arch.word();
    let Frame {
        mut ip,
        mut sp,
        mut fp,
    } = top;
    let capacity = frames.len();
    let mut free = frames.iter_mut();
    let end = 'walk: {
        let Some(first) = free.next() else {
            break 'walk End::TooDeep;
        };
        *first = ip;
        if at_entry {
            let caller = memory
                .read(sp, word as u8)
                .and_then(|ip| memory.unprobed(ip, sp));
            let Some(caller) = caller else {
                break 'walk End::Unreadable;
            };
            let Some(second) = free.next() else {
                break 'walk End::TooDeep;
            };
            *second = caller;
            sp = sp.wrapping_add(word);
        }
        loop {
            // A chain that must climb cannot loop.
            if fp < sp || fp & word.wrapping_sub(1) != 0 {
                let followed = sp != top.sp;
                break if fp == 0 && followed {
                    End::Outermost
                } else {
                    End::NoRule
                };
            }
            let slot = fp.wrapping_add(word);
            let mut caller_fp;
            (ip, caller_fp) = memory.peek_pair(arch, slot, fp);
            if ip == 0 {
                match memory
                    .read(slot, word as u8)
                    .zip(memory.read(fp, word as u8))
                {
                    Some((0, _)) => break End::NoRule,
                    Some(pair) => (ip, caller_fp) = pair,
                    None => break End::Unreadable,
                }
            }
            let Some(ip) = memory.unprobed(ip, slot) else {
                break End::NoRule;
            };
            let Some(next) = free.next() else {
                break End::TooDeep;
            };
            *next = ip;
            sp = slot.wrapping_add(word);
            fp = caller_fp;
        }
    };
    (capacity.wrapping_sub(free.len()), end)
}
