// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The move from a frame to its caller once its rule is known, and the checks that refuse one.

use super::{
    super::{
        super::{
            cache::{Code, Rule, Storage},
            end::End,
            table::{Cfa, Error, Row},
        },
        process::Process,
        recover::{self, Failure},
        registers::{Frame, Registers, Top},
        switches::Switches,
    },
    Arrival, Walker,
};

/// What a check of a stack switch costs, in budget units.
const SWITCH_COST: u32 = 1200;

impl<P: Process, S: Storage, T: Top> Walker<'_, P, S, T> {
    pub(super) fn take_registers(&mut self) -> Registers {
        match self.registers.take() {
            Some(registers) => registers,
            None if self.depth == 1 => self.top.registers(),
            None => Registers::of(self.context.arch, self.frame),
        }
    }

    /// Moves an interrupted frame, whose other registers stay.
    #[cold]
    pub(super) fn resume_at(&mut self, frame: Frame) {
        let mut registers = self.take_registers();
        registers.set(self.context.arch.ip(), Some(frame.ip));
        registers.set(self.context.arch.sp(), Some(frame.sp));
        self.frame = frame;
        self.registers = Some(registers);
    }

    pub(super) fn follow_rule(&mut self, rule: Rule) -> Result<(), Failure> {
        match rule {
            Rule::OUTERMOST => Err(End::Outermost.into()),
            Rule::NONE => Err(self.end_without_rule().into()),
            Rule::PLANTED => Err(self.end_at_planted().into()),
            _ if rule.is_guess() => self.follow_untabled(rule, true),
            _ => self.apply(rule),
        }
    }

    pub(super) fn read_word(&self, address: u64) -> Result<u64, End> {
        let size = self.context.arch.word() as u8;
        self.process.read(address, size).ok_or(End::Unreadable)
    }

    /// Follows a rule that needs no more checks.
    #[inline(never)]
    pub(super) fn apply(&mut self, rule: Rule) -> Result<(), Failure> {
        let arch = self.context.arch;
        let sp = rule.cfa(arch, self.frame.sp, self.frame.fp);
        if sp <= self.frame.sp && !self.is_other_stack(sp)? {
            return Err(End::NoRule.into());
        }
        let ip = self.read_word(arch.return_address_at(sp))?;
        let saved = rule.saved_fp(arch, sp);
        let fp = saved.map_or(Ok(self.frame.fp), |place| self.read_word(place))?;
        let arrival = match (rule == Rule::FRAME_POINTER, sp > self.frame.sp) {
            (false, _) => Arrival::ByTable,
            (true, true) => Arrival::ByGuess,
            (true, false) => Arrival::ByDoubtfulGuess,
        };
        if matches!(rule, Rule::FRAMED | Rule::FRAME_POINTER) {
            self.framed.note(self.depth);
        }
        self.move_to(Frame { ip, sp, fp }, arrival)
    }

    #[inline(never)]
    pub(super) fn follow_row(&mut self, row: &Row) -> Result<(), Failure> {
        let registers = self.take_registers();
        let all_tracked = self.depth <= self.tracked_depth.max(1);
        let file = self
            .module
            .as_mut()
            .and_then(|module| module.image.as_mut())
            .ok_or(End::NoRule)?;
        let budget = &mut self.context.budget;
        let caller = recover::caller(self.process, file, budget, row, &registers, all_tracked)?;
        let frame = caller.frame();
        let fp = self.context.arch.fp();
        if matches!(row.cfa, Cfa::Register(base, _) | Cfa::AtRegister(base, _) if base == fp) {
            self.framed.note(self.depth);
        }
        // Only a stopped function can have taken its return address off the stack, as vfork does.
        let in_place = frame.sp == self.frame.sp && self.arrival == Arrival::Interrupted;
        if frame.sp <= self.frame.sp
            && !in_place
            && !row.signal_frame
            && !self.is_other_stack(frame.sp)?
        {
            return Err(End::NoRule.into());
        }
        let arrival = if row.signal_frame {
            Arrival::Interrupted
        } else {
            Arrival::ByTable
        };
        self.move_to(frame, arrival)?;
        self.registers = Some(caller);
        if let Some(Some(frame)) = row.signal_frame.then(|| self.process.before_probe(frame)) {
            self.resume_at(frame);
        }
        Ok(())
    }

    pub(super) fn move_to(&mut self, caller: Frame, arrival: Arrival) -> Result<(), Failure> {
        match (caller.ip, arrival) {
            // Coroutine libraries mark the end of a stack like this.
            (0, Arrival::ByTable) => return Err(End::Outermost.into()),
            (0, Arrival::ByGuess | Arrival::ByDoubtfulGuess) => return Err(End::NoRule.into()),
            _ => {}
        }
        if caller.sp <= self.frame.sp {
            self.note_switch(caller.sp)?;
        }
        self.arrive(caller, arrival);
        Ok(())
    }

    #[cold]
    fn note_switch(&mut self, sp: u64) -> Result<(), End> {
        let noted = self
            .switches
            .get_or_insert_with(Switches::default)
            .note(sp, self.depth);
        noted.map_err(|depth| {
            self.depth = depth;
            End::NoRule
        })
    }

    #[cold]
    fn is_other_stack(&mut self, sp: u64) -> Result<bool, Error> {
        self.context.budget.spend(SWITCH_COST)?;
        Ok(self.process.mapped_apart(self.frame.sp, sp.wrapping_sub(1)))
    }

    /// Whether the step that led to the frame just written was a guess.
    pub(super) fn arrived_by_guess(&self) -> bool {
        match self.arrival {
            Arrival::ByGuess | Arrival::ByDoubtfulGuess => true,
            Arrival::ByTable | Arrival::Interrupted => false,
            Arrival::ByWarmLoop => {
                let callee = self.frames.get(self.depth.wrapping_sub(2));
                callee
                    .and_then(|ip| self.cached(Code::Return(*ip)))
                    .is_some_and(Rule::is_guess)
            }
        }
    }

    /// The dynamic loader's first code has no table, but nothing is above the first stack pointer.
    pub(super) fn end_without_rule(&self) -> End {
        if self.frame.sp == self.process.initial_sp() {
            return End::Outermost;
        }
        End::NoRule
    }

    #[cold]
    fn end_at_planted(&mut self) -> End {
        if !self.arrived_by_guess() {
            return End::Outermost;
        }
        // The "frame pointer" led to data, and this is a function pointer in it.
        self.depth = self.depth.saturating_sub(1);
        End::NoRule
    }
}
