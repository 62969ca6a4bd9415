// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Chooses the method for one frame: a table if one covers it, otherwise its code.

use super::{
    super::{
        arch::{self, Arch, Instruction, Pushed},
        cache::{Code, Rule, Storage},
        methods::Methods,
        table::{Error, Row, Source},
    },
    module::{Context, Module},
    process::{Memory, Process},
};

/// How far into a function the search for its prologue goes.
const MAX_FRAMELESS_BYTES: u64 = 256;

/// How many instructions are followed to a return, where there is no table and where one failed.
const UNTABLED_INSTRUCTIONS: u32 = 400;
pub(super) const FALLBACK_INSTRUCTIONS: u32 = 120;
/// What it costs to start that, and to follow one instruction, and to note a jump, in budget units.
const EXIT_COST: u32 = 150;
const INSTRUCTION_COST: u32 = 130;
const JUMP_COST: u32 = 190;
/// What must be left for each instruction, so that one frame takes about a third of it.
const UNITS_LEFT_PER_INSTRUCTION: u32 = 700;
const CODE_WINDOW: usize = 32;

#[derive(Clone, Copy)]
pub(super) enum Resolved {
    /// A table filled the row.
    Row,
    Rule(Rule),
}

impl Resolved {
    pub(super) fn rule(self, row: &Row, arch: Arch) -> Option<Rule> {
        match self {
            Self::Row => Rule::from_row(row, arch),
            Self::Rule(rule) => Some(rule),
        }
    }

    pub(super) fn row(self, row: &Row) -> Option<&Row> {
        matches!(self, Self::Row).then_some(row)
    }
}

impl<F: Source, S: Storage> Module<F, S> {
    pub(super) fn resolve(
        &mut self,
        memory: &impl Process<File = F>,
        context: &mut Context<'_, S>,
        code: Code,
        row: &mut Row,
    ) -> Result<Resolved, Error> {
        context.lacked_work = false;
        let mut covered = self.row(memory, context, code.instruction(), row)?;
        // `makecontext` and signal delivery plant a function's first byte as a return address. The
        // byte before it is then uncovered, or the last of another function, and ends no call.
        if matches!(code, Code::Return(_)) && (!covered || row.to_function_end == 1) {
            let address = code.address();
            let before = self.code(memory, &mut context.budget, address.wrapping_sub(8))?;
            if !arch::ends_in_call(&before) {
                let starts_function =
                    self.row(memory, context, address, row)? && row.into_function == 0;
                // A signal trampoline is planted too, but knows its caller.
                if starts_function && row.signal_frame {
                    return Ok(Resolved::Row);
                }
                if starts_function || arch::ends_in_return(&before) {
                    return Ok(Resolved::Rule(Rule::PLANTED));
                }
                covered = covered && self.row(memory, context, code.instruction(), row)?;
            }
        }
        if covered {
            return Ok(Resolved::Row);
        }
        self.guess(memory, context, code, UNTABLED_INSTRUCTIONS)
            .map(Resolved::Rule)
    }

    /// Whether a function could return to `address`.
    pub(super) fn is_return_target(
        &mut self,
        memory: &impl Memory,
        context: &mut Context<'_, S>,
        address: u64,
    ) -> Result<bool, Error> {
        let before = self.code(memory, &mut context.budget, address.wrapping_sub(8))?;
        Ok(arch::ends_in_call(&before)
            || arch::returns_from_signal(&self.code(memory, &mut context.budget, address)?))
    }

    /// The rule for code that no table describes, as far as `instructions` of it show.
    #[inline(never)]
    pub(super) fn guess(
        &mut self,
        memory: &impl Memory,
        context: &mut Context<'_, S>,
        code: Code,
        instructions: u32,
    ) -> Result<Rule, Error> {
        if !context.methods.has(Methods::FP) {
            return Ok(Rule::NONE);
        }
        let (arch, budget) = (context.arch, &mut context.budget);
        if let Code::Interrupted(address) = code {
            let before = self.code(memory, budget, address.wrapping_sub(8))?;
            match arch::pushed_outside_frame(arch, &before, &self.code(memory, budget, address)?) {
                Some(Pushed::Words(words)) => return Ok(Rule::guess(words, false)),
                Some(Pushed::FramePointer) => return Ok(Rule::guess(1, true)),
                None => {}
            }
        }
        budget.spend(EXIT_COST)?;
        let (mut window, mut window_start) = ([0; CODE_WINDOW], u64::MAX);
        let start = (code.address(), matches!(code, Code::Return(_)));
        let affordable = budget.left().saturating_add(context.advance) / UNITS_LEFT_PER_INSTRUCTION;
        let mut followed = 0u32;
        let exit = arch::find_exit(arch, start, instructions.min(affordable), |address| {
            followed = followed.wrapping_add(1);
            budget.spend(INSTRUCTION_COST)?;
            let last_start = const { (CODE_WINDOW - arch::MAX_INSTRUCTION_BYTES) as u64 };
            if address
                .checked_sub(window_start)
                .is_none_or(|skipped| skipped > last_start)
            {
                // Aligned, so that the last bytes of a mapping can be read. Zeros end a path.
                (window, window_start) = ([0; CODE_WINDOW], address & !7);
                self.read_code(memory, budget, window_start, &mut window)?;
            }
            let rest = window.get(address.wrapping_sub(window_start) as usize..);
            let instruction = rest.and_then(|rest| arch::decode(arch, rest));
            if instruction.is_some_and(Instruction::forks) {
                budget.spend(JUMP_COST)?;
            }
            Ok::<_, Error>(instruction)
        })?;
        context.lacked_work = exit.is_none() && followed == affordable;
        let rule = exit.and_then(|exit| Rule::from_exit(exit, arch));
        Ok(rule.unwrap_or(Rule::UNPROVEN))
    }

    /// Whether `top`, the word on top of the stack, returns from the function that `ip` is in: it
    /// follows a direct call to just before `ip`, and no frame was set up from there to `ip`. Go
    /// and JIT compilers leave the frame out of such leaves.
    pub(super) fn is_frameless_leaf(
        &mut self,
        memory: &impl Memory,
        context: &mut Context<'_, S>,
        ip: u64,
        top: u64,
    ) -> Result<bool, Error> {
        let before = self.code(memory, &mut context.budget, top.wrapping_sub(8))?;
        let Some(offset) = arch::direct_call_offset(&before) else {
            return Ok(false);
        };
        let start = top.wrapping_add_signed(offset.into());
        if ip.wrapping_sub(start) > MAX_FRAMELESS_BYTES {
            return Ok(false);
        }
        let mut at = start;
        while at < ip {
            let after = self.code(memory, &mut context.budget, at)?;
            if arch::sets_up_frame_within(context.arch, &after, ip.wrapping_sub(at)) {
                return Ok(false);
            }
            at = at.saturating_add(arch::PROLOGUE_PLACES);
        }
        Ok(true)
    }
}
