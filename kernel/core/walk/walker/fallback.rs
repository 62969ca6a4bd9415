// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The step where a table failed. A program with frame pointers must get what Linux's own walker
//! gives it, and one without must not lose callers to a frame pointer that is not its own.

use super::{
    super::{
        super::{
            cache::{Code, Rule, Slots, Storage},
            end::End,
            methods::Methods,
            table::{Budget, Error},
        },
        chain,
        module::Module,
        process::{Process, FAULT_COST},
        recover::Failure,
        registers::{Frame, Top},
        resolve::FALLBACK_INSTRUCTIONS,
        IMMEDIATE_RESERVE_BUDGET, RESERVE_BUDGET,
    },
    Arrival, Walker,
};

/// How many of the last callers show the way that the program was built.
const WITNESSES: usize = 16;
/// What looking at one costs, in budget units.
const WITNESS_COST: u32 = 60;

/// Which of the last frames that careful steps took had a frame pointer.
#[derive(Default)]
pub(super) struct Framed {
    /// The lowest is for the frame that made the walk `depth` deep.
    bits: u32,
    depth: usize,
}

impl Framed {
    #[inline]
    pub(super) fn note(&mut self, depth: usize) {
        let since = depth.wrapping_sub(self.depth) as u32;
        (self.bits, self.depth) = (self.bits.checked_shl(since).unwrap_or(0) | 1, depth);
    }

    fn has(&self, depth: usize) -> bool {
        let before = self.depth.wrapping_sub(depth) as u32;
        self.bits.checked_shr(before).unwrap_or(0) & 1 != 0
    }
}

/// What the callers so far say of frame pointers.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Habit {
    /// All of [`WITNESSES`] have one.
    Always,
    Unknown,
    /// One in this file has none.
    NotAlways,
}

impl<P: Process, S: Storage, T: Top> Walker<'_, P, S, T> {
    /// Takes the step that a table failed at again. Nothing of it is cached, since the table may be
    /// there next time.
    #[cold]
    pub(super) fn step_without_table(&mut self, error: Error) -> Result<(), Failure> {
        self.table_failure.get_or_insert(error);
        if error == Error::Budget && !self.on_reserve {
            (self.on_reserve, self.context.advance) = (true, 0);
            self.context.budget = Budget::new(match self.process.may_wait() {
                true => RESERVE_BUDGET,
                false => IMMEDIATE_RESERVE_BUDGET,
            });
        }
        let callers = self.depth;
        let code = self.begin_step()?;
        let unseen = match self.open(code.instruction()) {
            Err(Error::Unreadable) => true,
            opened => opened.map(|()| false)?,
        };
        if unseen {
            self.module = Some(Module::unseen(code.instruction()));
            if self.arrival != Arrival::Interrupted {
                self.arrival = Arrival::ByDoubtfulGuess;
            }
        } else if error != Error::Bad {
            self.wanted.get_or_insert(code);
        }
        let outcome = self.leave_by_code(code, callers);
        self.module.take_if(|_| unseen);
        outcome?;
        // Go and `makecontext` plant return addresses, so a chain that goes on or ends is enough.
        let Frame { sp, fp, .. } = self.frame;
        let is_broken = fp != 0 && (fp < sp || fp & self.context.arch.word().wrapping_sub(1) != 0);
        if is_broken && self.arrival == Arrival::ByGuess {
            self.arrival = Arrival::ByDoubtfulGuess;
        }
        Ok(())
    }

    fn leave_by_code(&mut self, code: Code, callers: usize) -> Result<(), Failure> {
        // A file that cannot be read disproves nothing.
        if self.module.is_none() || self.is_disproved(code) == Ok(true) {
            return Err(End::NoRule.into());
        }
        self.write_return(code)?;
        if !self.context.methods.has(Methods::FP) {
            return Err(End::NoRule.into());
        }
        let habit = self.habit(callers)?;
        let may_guess = habit != Habit::NotAlways;
        let trusted = matches!(code, Code::Return(_))
            && (habit == Habit::Always || may_guess && self.on_reserve);
        let module = self.module.as_mut().ok_or(End::NoRule)?;
        let rule = match trusted {
            true => Ok(Rule::UNPROVEN),
            false => module.guess(self.process, &mut self.context, code, FALLBACK_INSTRUCTIONS),
        };
        let rule = match rule {
            Err(Error::Unreadable) => Rule::UNPROVEN,
            rule => rule?,
        };
        self.follow_untabled(rule, may_guess)?;
        match trusted && self.on_reserve && self.arrival == Arrival::ByGuess {
            true => self.follow_chain(),
            false => Ok(()),
        }
    }

    /// Looks at the return addresses among the first `count` frames.
    fn habit(&mut self, count: usize) -> Result<Habit, Error> {
        let first = count.saturating_sub(WITNESSES).max(1);
        let callers = self.frames.get(first..count).unwrap_or_default();
        let cost = WITNESS_COST.wrapping_mul(callers.len() as u32);
        self.context.budget.spend(cost)?;
        let is_near = |ip: &u64| self.is_open(*ip);
        // With no work left to look at the code, other files are better witnesses than none.
        let any_counts = self.on_reserve && !callers.iter().any(is_near);
        let mut habit = match callers.len() {
            WITNESSES => Habit::Always,
            _ => Habit::Unknown,
        };
        for (index, ip) in (first..count).zip(callers) {
            if self.framed.has(index.wrapping_add(1))
                || self.cached(Code::Return(*ip)).is_some_and(Rule::is_framed)
            {
                continue;
            }
            if any_counts || is_near(ip) {
                return Ok(Habit::NotAlways);
            }
            habit = Habit::Unknown;
        }
        Ok(habit)
    }

    fn follow_chain(&mut self) -> Result<(), Failure> {
        let start = chain::Start {
            arch: self.context.arch,
            frame: self.frame,
            known_code: self.module.as_ref().map_or(0..0, Module::addresses),
        };
        let cost = if self.is_chain_paid {
            0
        } else {
            chain::FRAME_COST
        };
        let affordable = self
            .context
            .budget
            .left()
            .checked_div(cost)
            .unwrap_or(u32::MAX);
        let end = self
            .depth
            .saturating_add(affordable as usize)
            .min(self.frames.len());
        let free = self.frames.get_mut(self.depth..end).unwrap_or_default();
        let mut follow =
            |slots: Slots<'_, S::Word>| chain::follow(self.process, slots, &start, free);
        let cache = self.context.cache;
        let chain = cache
            .and_then(|cache| cache.reading(|slots| Some(follow(slots))))
            .unwrap_or_else(|| {
                follow(Slots {
                    words: &[],
                    starts: &[],
                })
            });

        let depth = self.depth.wrapping_add(chain.count);
        for before in depth.saturating_sub(WITNESSES).max(self.depth)..depth {
            self.framed.note(before.wrapping_add(1));
        }
        (self.depth, self.frame) = (depth, chain.next);
        self.guessed = self.guessed.wrapping_add(chain.guessed);
        if depth == self.frames.len() {
            return Err(End::TooDeep.into());
        }
        let fault = if chain.faulted { FAULT_COST } else { 0 };
        let frames = cost.wrapping_mul(chain.count as u32);
        Ok(self.context.budget.spend(frames.wrapping_add(fault))?)
    }
}
