// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The walk when the frame pointer is the only method: no mappings, no tables, no cache.

use super::{
    super::{arch::Arch, end::End},
    process::Memory,
    registers::Frame,
};

/// Fills `frames` from `top`, and returns how many and why no more. With `at_function_start`, `top`
/// is at a function's first instruction, so the frame pointer is still its caller's.
#[inline(always)]
pub(super) fn walk(
    memory: &impl Memory,
    arch: Arch,
    top: Frame,
    at_function_start: bool,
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
        if at_function_start {
            sp = sp.wrapping_add(arch.call_bytes());
            let place = arch.return_address_at(sp);
            let caller = memory
                .read(place, word as u8)
                .and_then(|ip| memory.unprobed(ip, place));
            let Some(caller) = caller else {
                break 'walk End::Unreadable;
            };
            let Some(second) = free.next() else {
                break 'walk End::TooDeep;
            };
            *second = caller;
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
            let cfa = arch.cfa_by_frame_pointer(fp);
            let place = arch.return_address_at(cfa);
            let mut caller_fp;
            (ip, caller_fp) = memory.peek_pair(arch, place, fp);
            if ip == 0 {
                match memory
                    .read(place, word as u8)
                    .zip(memory.read(fp, word as u8))
                {
                    Some((0, _)) => break End::NoRule,
                    Some(pair) => (ip, caller_fp) = pair,
                    None => break End::Unreadable,
                }
            }
            let Some(ip) = memory.unprobed(ip, place) else {
                break End::NoRule;
            };
            let Some(next) = free.next() else {
                break End::TooDeep;
            };
            *next = ip;
            sp = cfa;
            fp = caller_fp;
        }
    };
    (capacity.wrapping_sub(free.len()), end)
}
