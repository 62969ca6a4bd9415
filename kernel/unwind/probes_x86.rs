// SPDX-License-Identifier: GPL-2.0

//! The trampolines that uprobes run in user space. They are no frames of the program.

use super::process::Stopped;
use crate::portable::walk::{Frame, Memory, Top};

/// Offsets in the uretprobe trampoline: three pushes, `mov`, `syscall`, two pops and `ret`.
const RETURN_PROBE_SYSCALL: u64 = 11;
const RETURN_PROBE_RET: u64 = 16;
/// The same in that of optimised uprobes, which has three pops.
const OPTIMISED_PROBE_RET: u64 = 17;
const RED_ZONE_BYTES: u64 = 128;
/// The first byte of code that is being rewritten.
const INT3: u8 = 0xcc;

impl Stopped<'_> {
    /// If `frame` is in the uretprobe trampoline, the task is as good as back in the caller.
    #[inline(always)]
    pub(super) fn after_return_probe(&self, frame: Frame) -> Option<Frame> {
        match frame.ip.checked_sub(self.facts.return_probe as u64)? {
            offset @ ..=RETURN_PROBE_RET => self.returned_from(frame, offset),
            _ => None,
        }
    }

    #[cold]
    fn returned_from(&self, frame: Frame, offset: u64) -> Option<Frame> {
        let word = self.arch().word();
        let pushed = match offset {
            0 => 0,
            1 | RETURN_PROBE_RET => 1,
            2 | 15 => 2,
            _ => 3,
        };
        let sp = frame.sp.wrapping_add(word.wrapping_mul(pushed));
        let slot = sp.wrapping_sub(word);
        // The system call puts the real address back into the slot.
        let ip = match offset {
            ..=RETURN_PROBE_SYSCALL => self.unprobed(self.facts.return_probe as u64, slot)?,
            _ => self.read(slot, word as u8)?,
        };
        Some(Frame { ip, sp, ..frame })
    }

    /// If `frame` is in the trampoline of optimised uprobes, the task as it is after the probe.
    pub(super) fn after_optimised_probe(&self, frame: Frame) -> Option<Frame> {
        let vma = self
            .vma(frame.ip)
            .ok()?
            .filter(|vma| vma.probe_trampoline)?;
        let pushed_bytes = match frame.ip.wrapping_sub(vma.start) {
            0 | OPTIMISED_PROBE_RET => 0,
            1 | 16 => 8,
            3 | 14 => 16,
            _ => 24,
        };
        let slot = frame.sp.wrapping_add(pushed_bytes);
        let ip = self.read(slot, 8)?;
        // Linux 7.3 puts `lea -128(%rsp), %rsp` before the call, and 7.2 does not.
        let site = self.read(ip.wrapping_sub(10), 8)?.to_le_bytes();
        let red_zone = match site {
            [0x48 | INT3, 0x8d, 0x64, 0x24, 0x80, ..] => RED_ZONE_BYTES,
            // The long `nop` that it replaced, if the probe has been removed since.
            [0x66 | INT3, 0x2e, 0x0f, 0x1f, 0x84, ..] => RED_ZONE_BYTES,
            _ => 0,
        };
        Some(Frame {
            ip,
            sp: slot.wrapping_add(8).wrapping_add(red_zone),
            ..frame
        })
    }
}
