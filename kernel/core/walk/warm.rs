// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The loop that nearly every frame of a long-running program goes through.

use super::{
    super::{
        arch::Arch,
        cache::{Code, Rule, Slots},
        word::Word,
    },
    process::Process,
    registers::Frame,
};

/// How far cached rules went.
#[derive(Clone, Copy)]
pub(super) struct Run {
    /// How many frames were written.
    pub(super) count: usize,
    /// The first frame that was not, unless the last one written is the outermost.
    pub(super) next: Option<Frame>,
}

/// Follows cached rules from the task's top frame, and stops before anything unusual.
#[inline(always)]
pub(super) fn from_top(
    slots: &Slots<impl Word>,
    process: &impl Process,
    arch: Arch,
    top: Frame,
    frames: &mut [u64],
) -> Option<Run> {
    let (first, rest) = frames.split_first_mut()?;
    slots.consistently(|| {
        let rule = slots.find(Code::Interrupted(top.ip))?;
        let cfa = rule.cfa(arch, top.sp, top.fp);
        // A guess about the top frame is checked against the stack each time.
        if cfa <= top.sp || rule.is_guess() {
            return None;
        }
        let caller = peek_caller(process, arch, rule, cfa, (top.sp, top.fp))?;
        *first = top.ip;
        let run = run(slots, process, arch, caller, rest);
        Some(Run {
            count: run.count.wrapping_add(1),
            ..run
        })
    })?
}

/// Follows cached rules from `frame`, whose `ip` is a return address.
pub(super) fn from_return(
    slots: &Slots<impl Word>,
    process: &impl Process,
    arch: Arch,
    frame: Frame,
    frames: &mut [u64],
) -> Option<Run> {
    slots.consistently(|| run(slots, process, arch, frame, frames))
}

/// Whether a careful step would refuse to follow this frame pointer, though it climbs.
#[inline(always)]
fn is_doubtful(process: &impl Process, arch: Arch, sp: u64, fp: u64) -> bool {
    fp & arch.word().wrapping_sub(1) != 0 || sp == process.initial_sp()
}

#[inline(always)]
fn peek_caller(
    process: &impl Process,
    arch: Arch,
    rule: Rule,
    cfa: u64,
    (sp, fp): (u64, u64),
) -> Option<Frame> {
    let slot = cfa.wrapping_sub(arch.word());
    let (ip, fp) = match rule.saved_fp(arch, cfa) {
        Some(_) if rule.is_guess() && is_doubtful(process, arch, sp, fp) => return None,
        Some(saved) => process.peek_pair(arch, slot, saved),
        None => (process.peek(arch, slot), fp),
    };
    (ip != 0).then_some(Frame { ip, sp: cfa, fp })
}

#[inline(always)]
fn run(
    slots: &Slots<impl Word>,
    process: &impl Process,
    arch: Arch,
    frame: Frame,
    frames: &mut [u64],
) -> Run {
    let Frame { ip, sp, fp } = frame;
    match arch {
        Arch::X86_64 => run_for::<true>(slots, process, (ip, sp), fp, frames),
        Arch::I386 => run_for::<false>(slots, process, (ip, sp), fp, frames),
    }
}

// Out of line, specialised and given plain numbers, so that its values stay in registers.
#[inline(never)]
fn run_for<const WIDE: bool>(
    slots: &Slots<impl Word>,
    process: &impl Process,
    (mut ip, mut sp): (u64, u64),
    mut fp: u64,
    frames: &mut [u64],
) -> Run {
    let arch = if WIDE { Arch::X86_64 } else { Arch::I386 };
    let capacity = frames.len();
    let mut free = frames;
    while let [next, ..] = free {
        let Some(rule) = slots.find(Code::Return(ip)) else {
            break;
        };
        *next = ip;
        let cfa = rule.cfa(arch, sp, fp);
        if cfa <= sp {
            if rule != Rule::OUTERMOST {
                break;
            }
            let count = capacity.wrapping_sub(free.len()).wrapping_add(1);
            return Run { count, next: None };
        }
        let Some(caller) = peek_caller(process, arch, rule, cfa, (sp, fp)) else {
            // Read back, so that no register has to keep it across the call.
            ip = *next;
            break;
        };
        Frame { ip, sp, fp } = caller;
        free = free.get_mut(1..).unwrap_or_default();
    }
    Run {
        count: capacity.wrapping_sub(free.len()),
        next: Some(Frame { ip, sp, fp }),
    }
}
