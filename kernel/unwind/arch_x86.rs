// SPDX-License-Identifier: GPL-2.0

//! A task's saved x86 registers, by their DWARF numbers.

use super::process::Stopped;
use crate::portable::{
    arch::Arch,
    walk::{Frame, Memory, Registers, Top},
};
use kernel::bindings;

/// Offsets in the uretprobe trampoline: three pushes, `mov`, `syscall`, two pops and `ret`.
const RETURN_PROBE_SYSCALL: u64 = 11;
const RETURN_PROBE_RET: u64 = 16;

impl Stopped<'_> {
    /// The trampoline is no frame of the program, which is as good as back in the caller.
    #[cold]
    fn after_return_probe(&self, frame: Frame, offset: u64) -> Option<Frame> {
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

    fn saved(&self) -> &bindings::pt_regs {
        // SAFETY: These are the current task's, and nobody changes them while it runs here.
        unsafe { &*self.facts.regs }
    }
}

impl Top for Stopped<'_> {
    #[inline(always)]
    fn arch(&self) -> Arch {
        match self.facts.wide {
            true => Arch::X86_64,
            false => Arch::I386,
        }
    }

    #[inline(always)]
    fn frame(&self) -> Frame {
        let cut = |value: usize| self.arch().wrap(value as u64);
        let frame = Frame {
            ip: cut(self.facts.ip),
            sp: cut(self.saved().sp),
            fp: cut(self.saved().bp),
        };
        match frame.ip.checked_sub(self.facts.return_probe as u64) {
            Some(offset @ ..=RETURN_PROBE_RET) => {
                self.after_return_probe(frame, offset).unwrap_or(frame)
            }
            _ => frame,
        }
    }

    fn registers(&self) -> Registers {
        let (r, frame) = (self.saved(), self.frame());
        let (ip, sp) = (frame.ip as usize, frame.sp as usize);
        #[rustfmt::skip]
        let values = match self.arch() {
            Arch::X86_64 => [
                r.ax, r.dx, r.cx, r.bx, r.si, r.di, r.bp, sp,
                r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14, r.r15, ip,
            ],
            Arch::I386 => [
                r.ax, r.cx, r.dx, r.bx, sp, r.bp, r.si, r.di, ip,
                0, 0, 0, 0, 0, 0, 0, 0,
            ],
        };
        Registers::new(self.arch(), values.map(|value| value as u64))
    }
}
