// SPDX-License-Identifier: GPL-2.0

//! A task's saved x86 registers, by their DWARF numbers.

use super::process::Stopped;
use crate::portable::{
    arch::Arch,
    walk::{Frame, Registers, Top},
};
use kernel::bindings;

impl Stopped<'_> {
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
        self.after_return_probe(frame).unwrap_or(frame)
    }

    fn in_system_call(&self) -> bool {
        self.saved().orig_ax as i32 >= 0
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
