// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Chooses the method for one frame: a table if one covers it, otherwise the frame pointer.

use super::{
    super::{
        arch::{self, Pushed},
        cache::{Code, Rule, Storage},
        methods::Methods,
        table::{Error, Row, Source},
    },
    module::{Context, Module},
    process::Memory,
};

/// How far into a function the search for its prologue goes.
const MAX_FRAMELESS_BYTES: u64 = 256;

pub(super) enum Resolved {
    /// A table filled the row.
    Row,
    Rule(Rule),
}

impl<F: Source, S: Storage> Module<F, S> {
    pub(super) fn resolve(
        &mut self,
        memory: &impl Memory,
        context: &mut Context<'_, S>,
        code: Code,
        row: &mut Row,
    ) -> Result<Resolved, Error> {
        let mut covered = self.row(context, code.instruction(), row)?;
        // No call left an address that is just past a function, unless that ends in one.
        if matches!(code, Code::Return(_)) && (!covered || row.to_function_end == 1) {
            let address = code.address();
            let before = self.code(memory, &mut context.budget, address.wrapping_sub(8))?;
            if !arch::ends_in_call(&before) {
                let starts_function = self.row(context, address, row)? && row.into_function == 0;
                // A signal trampoline is planted too, but knows its caller.
                if starts_function && row.signal_frame {
                    return Ok(Resolved::Row);
                }
                if starts_function || arch::ends_in_return(&before) {
                    return Ok(Resolved::Rule(Rule::PLANTED));
                }
                covered = covered && self.row(context, code.instruction(), row)?;
            }
        }
        if covered {
            return Ok(Resolved::Row);
        }
        self.guess(memory, context, code).map(Resolved::Rule)
    }

    pub(super) fn follows_call(
        &mut self,
        memory: &impl Memory,
        context: &mut Context<'_, S>,
        address: u64,
    ) -> Result<bool, Error> {
        let before = self.code(memory, &mut context.budget, address.wrapping_sub(8))?;
        Ok(arch::ends_in_call(&before))
    }

    fn guess(
        &mut self,
        memory: &impl Memory,
        context: &mut Context<'_, S>,
        code: Code,
    ) -> Result<Rule, Error> {
        if !context.methods.has(Methods::FP) {
            return Ok(Rule::NONE);
        }
        let Code::Interrupted(address) = code else {
            return Ok(Rule::FRAME_POINTER);
        };
        let before = self.code(memory, &mut context.budget, address.wrapping_sub(8))?;
        let after = self.code(memory, &mut context.budget, address)?;
        Ok(
            match arch::pushed_outside_frame(context.arch, &before, &after) {
                Some(Pushed::Words(words)) => Rule::guess(words, false),
                Some(Pushed::FramePointer) => Rule::guess(1, true),
                None => Rule::FRAME_POINTER,
            },
        )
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
        let entry = top.wrapping_add_signed(offset.into());
        if ip.wrapping_sub(entry) > MAX_FRAMELESS_BYTES {
            return Ok(false);
        }
        // A prologue has four bytes at most, so each read tries four places.
        let mut at = entry;
        while at < ip {
            let bytes = u64::from_le_bytes(self.code(memory, &mut context.budget, at)?);
            for shift in [0, 8, 16, 24] {
                if at < ip
                    && arch::sets_up_frame(context.arch, &bytes.wrapping_shr(shift).to_le_bytes())
                {
                    return Ok(false);
                }
                at = at.saturating_add(1);
            }
        }
        Ok(true)
    }
}
