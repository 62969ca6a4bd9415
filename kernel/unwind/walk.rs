// SPDX-License-Identifier: GPL-2.0

//! One walk of the current task: its registers, the chosen methods, and the account of it.

use super::{process::Stopped, storage::RuleCache, task::Current, word::KernelWord};
use crate::portable::{
    arch::{Arch, COLUMNS},
    methods::Methods,
    walk::{self, Registers, Walk},
    word::Word,
};
use kernel::bindings;

/// The value of `kernel.unwind_user_methods`.
pub(super) static METHODS: KernelWord = KernelWord::new(Methods::ALL.bits());

#[cfg(CONFIG_X86_64)]
#[inline(always)]
fn registers(task: &bindings::unwind_shim_task) -> Registers {
    // SAFETY: These are the current task's, and nobody changes them while it runs here.
    let r = unsafe { &*task.regs };
    let (arch, by_dwarf_number): (Arch, [usize; COLUMNS]) = match task.wide {
        #[rustfmt::skip]
        true => (Arch::X86_64, [
            r.ax, r.dx, r.cx, r.bx, r.si, r.di, r.bp, r.sp,
            r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14, r.r15, task.ip,
        ]),
        #[rustfmt::skip]
        false => (Arch::I386, [
            r.ax, r.cx, r.dx, r.bx, r.sp, r.bp, r.si, r.di, task.ip,
            0, 0, 0, 0, 0, 0, 0, 0,
        ]),
    };
    Registers::new(arch, by_dwarf_number.map(|value| value as u64))
}

/// Walks the current task's stack into `frames`. May sleep. `None` if it has no user stack yet.
pub(super) fn walk(task: &Current, cookie: u64, frames: &mut [u64]) -> Option<Walk> {
    let walk = {
        let stopped = &Stopped::new(task)?;
        let registers = registers(&stopped.facts);
        match Methods::from_bits(METHODS.load()) {
            Methods::FP => {
                walk::by_frame_pointer(&stopped, &registers, stopped.facts.at_entry, frames)
            }
            methods => walk::by_tables(&stopped, RuleCache::of(task), methods, &registers, frames),
        }
    };
    // SAFETY: An `End` is a valid reason, as `c_api` asserts.
    unsafe {
        bindings::unwind_shim_walked(
            cookie,
            walk.frames as u32,
            walk.end as u32,
            walk.hits,
            walk.misses,
        )
    };
    Some(walk)
}
