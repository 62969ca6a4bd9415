// SPDX-License-Identifier: GPL-2.0

//! The trampolines that uprobes run in user space. They are no frames of the program.

use crate::portable::{
    arch::{self, Arch},
    walk::{Frame, Memory},
};
use crate::walk::{memory::Stopped, vma::Backing};

/// Offsets in the uretprobe trampoline: three pushes, `mov`, `syscall`, two pops and `ret`.
const RETURN_PROBE_SYSCALL: u64 = 11;
const RETURN_PROBE_RET: u64 = 16;
/// The same in that of optimised uprobes, which has three pops.
const OPTIMISED_PROBE_RET: u64 = 17;
const RED_ZONE_BYTES: u64 = 128;
/// The first byte of code that is being rewritten.
const INT3: u8 = 0xcc;

/// Where the program goes on, if `frame` is in either trampoline.
pub(in crate::walk) fn outside_trampoline(task: &Stopped<'_>, frame: Frame) -> Option<Frame> {
    after_return_probe(task, frame).or_else(|| after_optimised_probe(task, frame))
}

/// If `frame` is in the uretprobe trampoline, the task is as good as back in the caller.
#[inline(always)]
pub(super) fn after_return_probe(task: &Stopped<'_>, frame: Frame) -> Option<Frame> {
    match frame.ip.checked_sub(task.facts.return_probe)? {
        offset @ ..=RETURN_PROBE_RET => returned_from(task, frame, offset),
        _ => None,
    }
}

#[cold]
fn returned_from(task: &Stopped<'_>, frame: Frame, offset: u64) -> Option<Frame> {
    let word: u64 = if task.facts.wide { 8 } else { 4 };
    let pushed = match offset {
        0 => 0,
        1 | RETURN_PROBE_RET => 1,
        2 | 15 => 2,
        _ => 3,
    };
    let sp = frame.sp.wrapping_add(word.wrapping_mul(pushed));
    let place = sp.wrapping_sub(word);
    // The system call puts the real address back into the place.
    let ip = match offset {
        ..=RETURN_PROBE_SYSCALL => task.unprobed(task.facts.return_probe, place)?,
        _ => task.read(place, word as u8)?,
    };
    Some(Frame { ip, sp, ..frame })
}

/// If `frame` is between the two instructions of an optimised uprobe, the task before them.
#[inline(always)]
pub(in crate::walk) fn before_optimised_probe(task: &Stopped<'_>, frame: Frame) -> Option<Frame> {
    task.facts
        .has_probes
        .then(|| out_of_red_zone(task, frame))?
}

#[cold]
fn out_of_red_zone(task: &Stopped<'_>, frame: Frame) -> Option<Frame> {
    const INSTRUCTION_BYTES: u64 = 5;
    let site = frame.ip.wrapping_sub(INSTRUCTION_BYTES);
    let code = |address| task.peek(Arch::WIDE, address).to_le_bytes();
    // `lea -128(%rsp), %rsp`, and a call.
    let [0x48 | INT3, 0x8d, 0x64, 0x24, 0x80, 0xe8, ..] = code(site) else {
        return None;
    };
    let offset = arch::direct_call_offset(&code(site.wrapping_add(2)))?;
    let after = frame.ip.wrapping_add(INSTRUCTION_BYTES);
    let target = task.vma(after.wrapping_add_signed(offset.into())).ok()??;
    matches!(target.backing, Backing::ProbeTrampoline).then_some(Frame {
        ip: site,
        sp: frame.sp.wrapping_add(RED_ZONE_BYTES),
        ..frame
    })
}

/// If `frame` is in the trampoline of optimised uprobes, the task as it is after the probe.
fn after_optimised_probe(task: &Stopped<'_>, frame: Frame) -> Option<Frame> {
    let vma = task
        .vma(frame.ip)
        .ok()?
        .filter(|vma| matches!(vma.backing, Backing::ProbeTrampoline))?;
    let pushed_bytes = match frame.ip.wrapping_sub(vma.start) {
        0 | OPTIMISED_PROBE_RET => 0,
        1 | 16 => 8,
        3 | 14 => 16,
        _ => 24,
    };
    let place = frame.sp.wrapping_add(pushed_bytes);
    let ip = task.read(place, 8)?;
    // Linux 7.3 puts `lea -128(%rsp), %rsp` before the call, and 7.2 does not.
    let site = task.read(ip.wrapping_sub(10), 8)?.to_le_bytes();
    let red_zone = match site {
        [0x48 | INT3, 0x8d, 0x64, 0x24, 0x80, ..] => RED_ZONE_BYTES,
        // The long `nop` that it replaced, if the probe has been removed since.
        [0x66 | INT3, 0x2e, 0x0f, 0x1f, 0x84, ..] => RED_ZONE_BYTES,
        _ => 0,
    };
    Some(Frame {
        ip,
        sp: place.wrapping_add(8).wrapping_add(red_zone),
        ..frame
    })
}
