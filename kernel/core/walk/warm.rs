// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The loop that nearly every frame of a long-running program goes through.

use super::{
    super::{
        arch::Arch,
        atomic::Atomic,
        cache::{Cache, Code, Rule, Slots, Storage},
    },
    process::{Peeking, Peeks, Process},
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

/// Follows cached rules from the task's top frame, and stops before anything unusual. `None` if
/// that has no rule.
#[inline(always)]
pub(super) fn from_top(
    cache: Cache<'_, impl Storage>,
    process: &impl Process,
    arch: Arch,
    top: Frame,
    frames: &mut [u64],
) -> Option<Run> {
    cache.reading(
        #[inline(always)]
        |slots| {
            // A guess about the top frame is checked against the stack each time, and the careful
            // step tells whether it is the outermost. An empty slot matches address 0.
            let rule = slots.find(Code::Interrupted(top.ip))?;
            if rule.is_guess() || rule == Rule::OUTERMOST || top.ip == 0 {
                let next = Some(top);
                return Some(Run { count: 0, next });
            }
            Some(run(slots, process, arch, (top, rule), frames))
        },
    )
}

/// Follows cached rules from `frame`, whose `ip` is a return address. `None` if it has no rule.
#[inline(always)]
pub(super) fn from_return(
    cache: Cache<'_, impl Storage>,
    process: &impl Process,
    arch: Arch,
    frame: Frame,
    frames: &mut [u64],
) -> Option<Run> {
    cache.reading(|slots| {
        let rule = slots.find(Code::Return(frame.ip))?;
        Some(run(slots, process, arch, (frame, rule), frames))
    })
}

#[inline(always)]
fn run(
    slots: Slots<'_, impl Atomic>,
    process: &impl Process,
    arch: Arch,
    (frame, rule): (Frame, Rule),
    frames: &mut [u64],
) -> Run {
    let (capacity, mut stop) = (frames.len(), Stop::at(frame));
    let Some((first, free)) = frames.split_first_mut() else {
        let next = Some(frame);
        return Run { count: 0, next };
    };
    *first = frame.ip;
    let left = match arch {
        Arch::WIDE => run_for::<true>(&slots, process, &mut stop, rule, free),
        Arch::NARROW => run_for::<false>(&slots, process, &mut stop, rule, free),
    };
    let count = capacity.wrapping_sub(left);
    if stop.is_outermost {
        return Run { count, next: None };
    }
    // The last one was not followed, and may be no frame at all.
    let (count, Stop { sp, fp, .. }) = (count.wrapping_sub(1), stop);
    let ip = frames.get(count).copied().unwrap_or(0);
    let next = Some(Frame { ip, sp, fp });
    Run { count, next }
}

/// The frame whose address was written last. That stays in memory, to spare the loop a register.
#[derive(Clone, Copy)]
struct Stop {
    sp: u64,
    fp: u64,
    is_outermost: bool,
}

impl Stop {
    #[inline(always)]
    fn at(Frame { sp, fp, .. }: Frame) -> Self {
        let is_outermost = false;
        Self {
            sp,
            fp,
            is_outermost,
        }
    }
}

/// Returns how much of `free` is left.
// Out of line and specialised, so that its values stay in registers.
#[inline(never)]
fn run_for<const WIDE: bool>(
    slots: &Slots<'_, impl Atomic>,
    process: &impl Process,
    stop: &mut Stop,
    rule: Rule,
    free: &mut [u64],
) -> usize {
    process.peeking(Loop::<_, WIDE> {
        slots: *slots,
        initial_sp: process.initial_sp(),
        stop,
        rule,
        free,
    })
}

struct Loop<'a, W, const WIDE: bool> {
    slots: Slots<'a, W>,
    initial_sp: u64,
    /// The first frame, and its rule.
    stop: &'a mut Stop,
    rule: Rule,
    free: &'a mut [u64],
}

impl<W: Atomic, const WIDE: bool> Peeking for Loop<'_, W, WIDE> {
    type Output = usize;

    #[inline(always)]
    fn run(self, peeks: &impl Peeks) -> usize {
        let arch = if WIDE { Arch::WIDE } else { Arch::NARROW };
        let (mut rule, mut free, Stop { mut sp, mut fp, .. }) = (self.rule, self.free, *self.stop);
        // Said here, this spares each lookup its bounds checks.
        if self.slots.words.is_empty() || self.slots.starts.is_empty() {
            return free.len();
        }
        while let [next, ..] = free {
            // Each kind of rule has its own copy, as a shared one costs moves between registers.
            macro_rules! go_to {
                ($cfa:expr, $words:expr) => {{
                    let (caller, caller_fp) = $words;
                    if caller == 0 {
                        break;
                    }
                    (*next, sp, fp) = (caller, $cfa, caller_fp);
                    free = free.get_mut(1..).unwrap_or_default();
                    match self.slots.find(Code::Return(caller)) {
                        Some(found) => rule = found,
                        None => break,
                    }
                    continue;
                }};
            }
            if rule.is_plain() {
                let cfa = rule.cfa(arch, sp, sp);
                go_to!(cfa, (peeks.word(arch, arch.return_address_at(cfa)), fp));
            }
            if rule.is_by_sp() {
                let cfa = rule.cfa(arch, sp, sp);
                if rule.cfa(arch, 0, 0) == 0 {
                    self.stop.is_outermost = rule == Rule::OUTERMOST;
                    break;
                }
                let place = arch.return_address_at(cfa);
                go_to!(
                    cfa,
                    peeks.pair(arch, place, place.wrapping_sub(rule.gap_bytes(arch)))
                );
            }
            if rule == Rule::FRAMED {
                let cfa = arch.cfa_by_frame_pointer(fp);
                if cfa <= sp {
                    break;
                }
                go_to!(cfa, peeks.pair(arch, arch.return_address_at(cfa), fp));
            }
            let cfa = rule.cfa(arch, sp, fp);
            // What a careful step might not follow, though it climbs.
            let is_aligned = fp & arch.word().wrapping_sub(1) == 0;
            let is_proven = rule.agrees(arch, sp, fp) && is_aligned && sp != self.initial_sp;
            if cfa <= sp || rule.is_guess() && !is_proven {
                break;
            }
            let place = arch.return_address_at(cfa);
            go_to!(
                cfa,
                match rule.gap_below(arch, cfa) {
                    Some(saved) => peeks.pair(arch, place, saved),
                    None => (peeks.word(arch, place), fp),
                }
            );
        }
        (self.stop.sp, self.stop.fp) = (sp, fp);
        free.len()
    }
}
