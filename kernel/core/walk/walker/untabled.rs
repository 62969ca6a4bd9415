// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The step from code that no table covers: by what the code proves, or else by the frame pointer.

use super::{
    super::{
        super::{
            arch::{self, Arch},
            cache::{Rule, Storage},
            end::End,
            table::{Error, Row},
        },
        process::{Process, FAULT_COST},
        recover::Failure,
        registers::{Frame, Top},
    },
    Arrival, Walker,
};

/// What a look at code in memory costs, in budget units.
const PEEK_COST: u32 = 120;
/// How much of a function is searched for its prologue, and what that costs.
const PROLOGUE_WORDS: usize = 3;
const PROLOGUE_COST: u32 = 1000;

impl<P: Process, S: Storage, T: Top> Walker<'_, P, S, T> {
    /// Unless `may_guess`, the walk ends where the code proves nothing.
    #[inline(never)]
    pub(super) fn follow_untabled(&mut self, rule: Rule, may_guess: bool) -> Result<(), Failure> {
        let (arch, Frame { sp, fp, .. }) = (self.context.arch, self.frame);
        // Code that never touches the register passes on a zero too, so that alone proves nothing.
        if self.end_without_rule() == End::Outermost || fp == 0 && self.arrived_by_guess() {
            return Err(End::Outermost.into());
        }
        if !rule.agrees(arch, sp, fp) {
            if let Some(below) = rule.realigned(arch) {
                return self.follow_realigned(below);
            }
            // The way that was followed may not be one that the function can take.
            if !rule.is_unproven() && self.leads_to_caller(rule)? {
                return self.apply(rule);
            }
            if self.arrival == Arrival::Interrupted {
                if self.is_frameless_leaf()? {
                    return self.apply(Rule::guess(0, false));
                }
                if self.frame_pointer_is_anothers()? {
                    return Err(End::NoRule.into());
                }
            }
            if !may_guess {
                return Err(End::NoRule.into());
            }
            self.guessed = self.guessed.wrapping_add(1);
        }
        if fp == 0 || fp & arch.word().wrapping_sub(1) != 0 {
            return Err(End::NoRule.into());
        }
        self.apply(Rule::FRAME_POINTER)
    }

    fn follow_realigned(&mut self, below: u64) -> Result<(), Failure> {
        let (arch, fp) = (self.context.arch, self.frame.fp);
        let sp = self.read_word(fp.wrapping_sub(below))?;
        if fp < self.frame.sp || sp <= fp {
            return Err(End::NoRule.into());
        }
        let ip = self.read_word(arch.return_address_at(sp))?;
        let fp = self.read_word(fp)?;
        self.framed.note(self.depth);
        self.move_to(Frame { ip, sp, fp }, Arrival::ByGuess)
    }

    /// Eight bytes of the task's memory, if they are there.
    fn peek_code(&mut self, address: u64) -> Result<Option<[u8; 8]>, Error> {
        let word = self.process.peek(Arch::WIDE, address);
        let cost = if word == 0 { FAULT_COST } else { PEEK_COST };
        self.context.budget.spend(cost)?;
        Ok((word != 0).then_some(word.to_le_bytes()))
    }

    /// Whether memory shows a call before `address`.
    fn follows_call(&mut self, address: u64) -> Result<bool, Error> {
        let before = self.peek_code(address.wrapping_sub(8))?;
        Ok(before.is_some_and(|before| arch::ends_in_call(&before)))
    }

    /// Whether `rule` gives an address that a function can return to.
    fn leads_to_caller(&mut self, rule: Rule) -> Result<bool, Failure> {
        let (arch, Frame { sp, fp, .. }) = (self.context.arch, self.frame);
        let place = arch.return_address_at(rule.cfa(arch, sp, fp));
        let Some(found) = self.read_word(place).ok().filter(|_| place >= sp) else {
            return Ok(self.context.budget.spend(FAULT_COST).map(|()| false)?);
        };
        let address = self.process.unprobed(found, place).unwrap_or(0);
        if self.follows_call(address)? {
            return Ok(true);
        }
        self.open(address.wrapping_sub(1))?;
        match &mut self.module {
            Some(module) => {
                Ok(module.is_return_target(self.process, &mut self.context, address)?)
            }
            None => Ok(false),
        }
    }

    fn is_frameless_leaf(&mut self) -> Result<bool, Failure> {
        let (arch, Frame { ip, sp, .. }) = (self.context.arch, self.frame);
        self.open(ip)?;
        let top = self.read_word(arch.return_address_at(sp.wrapping_add(arch.call_bytes())))?;
        let module = self.module.as_mut().ok_or(End::NoRule)?;
        match module.is_frameless_leaf(self.process, &mut self.context, ip, top) {
            Err(Error::Unreadable) => Ok(false),
            result => Ok(result?),
        }
    }

    /// Whether the frame that the frame pointer points at was set up by another function: its
    /// return address follows a call to one that is in another file, or has a table.
    fn frame_pointer_is_anothers(&mut self) -> Result<bool, Error> {
        let (arch, fp) = (self.context.arch, self.frame.fp);
        let is_compiled = self
            .module
            .as_ref()
            .is_some_and(|it| !it.may_be_rewritten());
        if !is_compiled || self.table_failure.is_some() || fp < self.frame.sp {
            return Ok(false);
        }
        let place = arch.return_address_at(arch.cfa_by_frame_pointer(fp));
        let caller = self.process.peek(arch, place);
        let call = self.peek_code(caller.wrapping_sub(8))?;
        let Some(offset) = call.and_then(|call| arch::direct_call_offset(&call)) else {
            return Ok(false);
        };
        let owner = arch.wrap(caller.wrapping_add_signed(offset.into()));
        // Anything else, such as a PLT stub, may have jumped here.
        let mut start = [[0; 8]; PROLOGUE_WORDS];
        for (address, word) in (owner..=u64::MAX).step_by(8).zip(&mut start) {
            *word = self.peek_code(address)?.unwrap_or_default();
        }
        self.context.budget.spend(PROLOGUE_COST)?;
        let sets_up_frame = arch::starts_with_frame(arch, start.as_flattened());
        match &mut self.module {
            Some(module) if sets_up_frame && module.holds(owner) => {
                let mut row = Row::EMPTY;
                module.row(self.process, &mut self.context, owner, &mut row)
            }
            _ => Ok(sets_up_frame),
        }
    }
}
