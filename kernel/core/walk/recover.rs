// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Applies a table's row in full, for the frames that a packed rule cannot describe.

use super::{
    super::{
        end::End,
        table::{Budget, Cfa, Error, Expression, Machine, Register, Row, Source},
    },
    process::{Memory, FAULT_COST},
    registers::Registers,
};

/// What applying a row costs, and reading one value of the stack, in budget units.
const ROW_COST: u32 = 1000;
const READ_COST: u32 = 60;

/// Why a row gave no caller.
pub(super) enum Failure {
    /// It needs a register that was not tracked.
    Untracked,
    /// A table could not be used. The frame pointer may still lead on.
    Table(Error),
    /// Trying again will not help.
    End(End),
}

impl From<End> for Failure {
    fn from(end: End) -> Self {
        Self::End(end)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Table(error)
    }
}

struct Callee<'a, M> {
    memory: &'a M,
    registers: &'a Registers,
    untracked: bool,
}

impl<M: Memory> Machine for Callee<'_, M> {
    fn register(&mut self, number: u8) -> Result<u64, Error> {
        let value = self.registers.get(number);
        self.untracked |= value.is_none();
        value.ok_or(Error::Unreadable)
    }

    fn read(&mut self, address: u64, size: u8) -> Result<u64, Error> {
        let address = self.registers.arch().wrap(address);
        self.memory.read(address, size).ok_or(Error::Unreadable)
    }
}

struct Recovery<'a, M, S> {
    callee: Callee<'a, M>,
    file: &'a mut S,
    budget: &'a mut Budget,
}

impl<M: Memory, S: Source> Recovery<'_, M, S> {
    fn load(&mut self, address: u64) -> Result<u64, Error> {
        self.budget.spend(READ_COST)?;
        self.callee
            .read(address, self.callee.registers.arch().word() as u8)
    }

    fn relative(&mut self, number: u8, offset: i32) -> Result<u64, Error> {
        Ok(self
            .callee
            .register(number)?
            .wrapping_add_signed(offset.into()))
    }

    fn evaluate(&mut self, expression: Expression, cfa: Option<u64>) -> Result<u64, Error> {
        let arch = self.callee.registers.arch();
        expression.evaluate(self.file, self.budget, arch, cfa, &mut self.callee)
    }

    fn cfa(&mut self, rule: Cfa) -> Result<u64, Error> {
        match rule {
            Cfa::Register(number, offset) => self.relative(number, offset),
            Cfa::AtRegister(number, offset) => {
                self.relative(number, offset).and_then(|at| self.load(at))
            }
            Cfa::Expression(expression) => self.evaluate(expression, None),
        }
    }

    fn value(&mut self, number: u8, rule: Register, cfa: u64) -> Result<Option<u64>, Error> {
        let at = match rule {
            Register::Undefined => return Ok(None),
            Register::Same if number == self.callee.registers.arch().sp() => return Ok(Some(cfa)),
            Register::Same => return Ok(self.callee.registers.get(number)),
            Register::Cfa(offset) => return Ok(Some(cfa.wrapping_add_signed(offset.into()))),
            Register::Register(base, offset) => return self.relative(base, offset).map(Some),
            Register::Expression(expression) => {
                return self.evaluate(expression, Some(cfa)).map(Some)
            }
            Register::AtCfa(offset) => cfa.wrapping_add_signed(offset.into()),
            Register::AtRegister(base, offset) => self.relative(base, offset)?,
            Register::AtExpression(expression) => self.evaluate(expression, Some(cfa))?,
        };
        self.load(at).map(Some)
    }

    fn failure(&self, error: Error) -> Failure {
        match error {
            _ if self.callee.untracked => Failure::Untracked,
            // It is the stack that is missing: the row's own bytes were read a moment ago.
            Error::Unreadable => Failure::End(End::Unreadable),
            _ => Failure::Table(error),
        }
    }
}

/// The caller's registers. With `all_tracked`, walking again could not find out more.
pub(super) fn caller(
    memory: &impl Memory,
    file: &mut impl Source,
    budget: &mut Budget,
    row: &Row,
    registers: &Registers,
    all_tracked: bool,
) -> Result<Registers, Failure> {
    let arch = registers.arch();
    budget.spend(ROW_COST)?;
    let callee = Callee {
        memory,
        registers,
        untracked: false,
    };
    let mut recovery = Recovery {
        callee,
        file,
        budget,
    };
    let cfa = recovery
        .cfa(row.cfa)
        .map_err(|error| recovery.failure(error))?;
    let mut caller = registers.clone();
    for (number, rule) in (0..=arch.last_column()).zip(row.registers) {
        recovery.callee.untracked = false;
        let essential = number == row.return_column || number == arch.sp();
        let value = match recovery.value(number, rule, arch.wrap(cfa)) {
            Ok(value) => value,
            Err(error) if essential || error == Error::Budget => {
                return Err(recovery.failure(error))
            }
            Err(_) if number == arch.fp() && recovery.callee.untracked && !all_tracked => {
                return Err(Failure::Untracked)
            }
            // Most callers never use this register.
            Err(_) if recovery.callee.untracked => None,
            Err(_) => recovery.budget.spend(FAULT_COST).map(|()| None)?,
        };
        caller.set(number, value);
    }
    match row.registers.get(usize::from(row.return_column)) {
        Some(Register::Undefined) => return Err(Failure::End(End::Outermost)),
        Some(Register::Same) if row.return_column == arch.ip() => {
            return Err(Failure::End(End::NoRule))
        }
        None => return Err(Failure::Table(Error::Bad)),
        Some(_) => {}
    }
    let ip = caller.get(row.return_column).ok_or(Failure::Untracked)?;
    caller.set(arch.ip(), Some(ip));
    caller.get(arch.sp()).ok_or(Failure::End(End::NoRule))?;
    Ok(caller)
}
