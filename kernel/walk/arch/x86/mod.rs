// SPDX-License-Identifier: GPL-2.0

//! A task's saved x86 registers, by their DWARF numbers.

mod access;
mod probes;

pub(super) use access::peeking;
pub(super) use probes::{before_optimised_probe, outside_trampoline};

use super::memory::Stopped;
use crate::{
    host::bindings,
    portable::{
        arch::Arch,
        walk::{Frame, Registers, Top},
    },
};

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
        let [ip, sp, fp] = [self.facts.ip, self.facts.sp, self.facts.fp];
        let frame = Frame {
            ip: self.arch().wrap(ip),
            sp: self.arch().wrap(sp),
            fp: self.arch().wrap(fp),
        };
        probes::after_return_probe(self, frame)
            .or_else(|| before_optimised_probe(self, frame))
            .unwrap_or(frame)
    }

    fn in_system_call(&self) -> bool {
        self.facts.in_system_call
    }

    fn registers(&self) -> Registers {
        let mut saved = bindings::unwind_shim_registers::default();
        // SAFETY: The registers are valid by the invariant, and `saved` is valid for writes.
        unsafe { bindings::unwind_shim_registers(self.facts.regs, &mut saved) };
        let [ax, dx, cx, bx, si, di, bp, _, r8, r9, r10, r11, r12, r13, r14, r15, ..] =
            saved.values;
        let Frame { ip, sp, .. } = self.frame();
        #[rustfmt::skip]
        let values = match self.arch() {
            Arch::X86_64 => [
                ax, dx, cx, bx, si, di, bp, sp, r8, r9, r10, r11, r12, r13, r14, r15, ip,
            ],
            Arch::I386 => [ax, cx, dx, bx, sp, bp, si, di, ip, 0, 0, 0, 0, 0, 0, 0, 0],
        };
        Registers::new(self.arch(), values)
    }
}
