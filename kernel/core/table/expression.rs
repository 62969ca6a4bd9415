// SPDX-License-Identifier: GPL-2.0 OR MIT

//! DWARF expressions without branches, which therefore end within their length.

use super::super::arch::Arch;
use super::reader::{narrow, Cursor, Reader};
use super::{Budget, Error, Expression, Source};

/// The longest expression that is evaluated, in bytes.
const MAX_LEN: usize = 128;
/// The deepest that its stack may get.
const MAX_DEPTH: usize = 16;
/// The longest expression that can have a [`Shape`]: an opcode, a number and `DW_OP_deref`.
const MAX_SHAPED_LEN: u64 = 12;
/// What an evaluation costs before its first operation, and for each byte.
const START_UNITS: u32 = 150;
const BYTE_UNITS: u32 = 20;
/// What an operation costs on top, and one that reads the task's memory.
const OPERATION_UNITS: u32 = 30;
const MEMORY_UNITS: u32 = 100;

mod op {
    pub(super) const DEREF: u8 = 0x06;
    /// `DW_OP_const1u`, then `const1s`, `const2u` and so on.
    pub(super) const CONST1U: u8 = 0x08;
    pub(super) const CONST8S: u8 = 0x0f;
    pub(super) const CONSTU: u8 = 0x10;
    pub(super) const CONSTS: u8 = 0x11;
    pub(super) const DUP: u8 = 0x12;
    pub(super) const DROP: u8 = 0x13;
    pub(super) const OVER: u8 = 0x14;
    pub(super) const PICK: u8 = 0x15;
    pub(super) const SWAP: u8 = 0x16;
    pub(super) const ROT: u8 = 0x17;
    pub(super) const ABS: u8 = 0x19;
    pub(super) const AND: u8 = 0x1a;
    pub(super) const DIV: u8 = 0x1b;
    pub(super) const MINUS: u8 = 0x1c;
    pub(super) const MOD: u8 = 0x1d;
    pub(super) const MUL: u8 = 0x1e;
    pub(super) const NEG: u8 = 0x1f;
    pub(super) const NOT: u8 = 0x20;
    pub(super) const OR: u8 = 0x21;
    pub(super) const PLUS: u8 = 0x22;
    pub(super) const PLUS_UCONST: u8 = 0x23;
    pub(super) const SHL: u8 = 0x24;
    pub(super) const SHR: u8 = 0x25;
    pub(super) const SHRA: u8 = 0x26;
    pub(super) const XOR: u8 = 0x27;
    pub(super) const EQ: u8 = 0x29;
    pub(super) const GE: u8 = 0x2a;
    pub(super) const GT: u8 = 0x2b;
    pub(super) const LE: u8 = 0x2c;
    pub(super) const LT: u8 = 0x2d;
    pub(super) const NE: u8 = 0x2e;
    pub(super) const LIT0: u8 = 0x30;
    pub(super) const REG0: u8 = 0x50;
    pub(super) const BREG0: u8 = 0x70;
    pub(super) const REGX: u8 = 0x90;
    pub(super) const BREGX: u8 = 0x92;
    pub(super) const DEREF_SIZE: u8 = 0x94;
    pub(super) const NOP: u8 = 0x96;
}

/// The frame that an expression is evaluated in.
pub trait Machine {
    /// The value of a register, by any DWARF number.
    fn register(&mut self, number: u8) -> Result<u64, Error>;

    /// The unsigned value of the `size` bytes at `address`. `size` is from 1 to a word.
    fn read(&mut self, address: u64, size: u8) -> Result<u64, Error>;
}

/// The expressions of signal frames and realigned stacks, which a rule can hold by value.
pub(super) enum Shape {
    /// `register + offset`
    Register(u8, i32),
    /// `*(register + offset)`
    AtRegister(u8, i32),
    Other,
}

impl Shape {
    fn of(bytes: &[u8]) -> Option<Self> {
        let mut cursor = Cursor::new(bytes, 0);
        let opcode @ op::BREG0..op::REGX = cursor.u8().ok()? else {
            return None;
        };
        let number = opcode.wrapping_sub(op::BREG0);
        let offset = cursor.sleb().and_then(narrow).ok()?;
        match cursor.rest() {
            [] => Some(Self::Register(number, offset)),
            [op::DEREF] => Some(Self::AtRegister(number, offset)),
            _ => None,
        }
    }
}

/// An expression as the operand of a call-frame instruction.
pub(super) struct Block {
    pub(super) expression: Expression,
    pub(super) shape: Shape,
}

impl Block {
    pub(super) fn read(cursor: &mut Cursor<'_>) -> Result<Self, Error> {
        let len = cursor.uleb()?;
        let expression = Expression {
            offset: narrow(cursor.position())?,
            len: narrow(len)?,
        };
        let mut shape = None;
        if len <= MAX_SHAPED_LEN {
            shape = Shape::of(cursor.rest().get(..len as usize).ok_or(Error::Bad)?);
        }
        cursor.skip(len);
        Ok(Self {
            expression,
            shape: shape.unwrap_or(Shape::Other),
        })
    }
}

impl Expression {
    /// Computes the value. `initial` is pushed first: for a register's rule, the frame address.
    #[inline(never)]
    pub fn evaluate(
        self,
        source: &mut impl Source,
        budget: &mut Budget,
        arch: Arch,
        initial: Option<u64>,
        machine: &mut impl Machine,
    ) -> Result<u64, Error> {
        let mut buffer = [0; MAX_LEN];
        let bytes = buffer.get_mut(..self.len.into()).ok_or(Error::Bad)?;
        let units = u32::from(self.len).wrapping_mul(BYTE_UNITS);
        budget.spend(units.wrapping_add(START_UNITS))?;
        Reader { source, budget }.fill(self.offset.into(), bytes)?;
        let mut stack = Stack {
            arch,
            values: [0; MAX_DEPTH],
            depth: 0,
        };
        if let Some(value) = initial {
            stack.push(value)?;
        }
        let mut cursor = Cursor::new(bytes, 0);
        while let Ok(opcode) = cursor.u8() {
            budget.spend(match opcode {
                op::DEREF | op::DEREF_SIZE => MEMORY_UNITS,
                _ => OPERATION_UNITS,
            })?;
            stack.step(opcode, &mut cursor, machine)?;
        }
        stack.pop()
    }
}

/// Values of the size of an address.
struct Stack {
    arch: Arch,
    values: [u64; MAX_DEPTH],
    depth: usize,
}

impl Stack {
    fn push(&mut self, value: u64) -> Result<(), Error> {
        *self.values.get_mut(self.depth).ok_or(Error::Bad)? = self.arch.wrap(value);
        self.depth = self.depth.wrapping_add(1);
        Ok(())
    }

    /// The value with `above` others on top of it.
    fn peek(&self, above: u8) -> Result<u64, Error> {
        let index = self.depth.wrapping_sub(1).wrapping_sub(above.into());
        self.values.get(index).copied().ok_or(Error::Bad)
    }

    fn pop(&mut self) -> Result<u64, Error> {
        let value = self.peek(0)?;
        self.depth = self.depth.wrapping_sub(1);
        Ok(value)
    }

    fn signed(&self, value: u64) -> i64 {
        self.arch.signed(value)
    }

    fn step(
        &mut self,
        opcode: u8,
        cursor: &mut Cursor<'_>,
        machine: &mut impl Machine,
    ) -> Result<(), Error> {
        let word = self.arch.word() as u8;
        let value = match opcode {
            op::NOP => return Ok(()),
            op::DROP => return self.pop().map(drop),
            op::LIT0..op::REG0 => opcode.wrapping_sub(op::LIT0).into(),
            op::CONST1U..=op::CONST8S => {
                let size = 1_u64.wrapping_shl((opcode.wrapping_sub(op::CONST1U) / 2).into());
                match opcode % 2 {
                    0 => cursor.unsigned(size)?,
                    _ => cursor.signed(size)? as u64,
                }
            }
            op::CONSTU => cursor.uleb()?,
            op::CONSTS => cursor.sleb()? as u64,
            // Strictly a location and not a value, but libgcc takes it for the register's value.
            op::REG0..op::BREG0 => machine.register(opcode.wrapping_sub(op::REG0))?,
            op::REGX => machine.register(narrow(cursor.uleb()?)?)?,
            op::BREG0..op::REGX => machine
                .register(opcode.wrapping_sub(op::BREG0))?
                .wrapping_add_signed(cursor.sleb()?),
            op::BREGX => machine
                .register(narrow(cursor.uleb()?)?)?
                .wrapping_add_signed(cursor.sleb()?),
            op::DEREF => machine.read(self.pop()?, word)?,
            op::DEREF_SIZE => match cursor.u8()? {
                size @ 1.. if size <= word => machine.read(self.pop()?, size)?,
                _ => return Err(Error::Bad),
            },
            op::DUP => self.peek(0)?,
            op::OVER => self.peek(1)?,
            op::PICK => self.peek(cursor.u8()?)?,
            op::SWAP => {
                let (top, second) = (self.pop()?, self.pop()?);
                self.push(top)?;
                second
            }
            op::ROT => {
                let (top, second, third) = (self.pop()?, self.pop()?, self.pop()?);
                self.push(top)?;
                self.push(third)?;
                second
            }
            op::ABS => self.pop().map(|top| self.signed(top).unsigned_abs())?,
            op::NEG => self.pop()?.wrapping_neg(),
            op::NOT => !self.pop()?,
            op::PLUS_UCONST => self.pop()?.wrapping_add(cursor.uleb()?),
            _ => {
                let (right, left) = (self.pop()?, self.pop()?);
                self.binary(opcode, left, right).ok_or(Error::Bad)?
            }
        };
        self.push(value)
    }

    fn binary(&self, opcode: u8, left: u64, right: u64) -> Option<u64> {
        let (signed_left, signed_right) = (self.signed(left), self.signed(right));
        let shift = u32::try_from(right).unwrap_or(u32::MAX);
        Some(match opcode {
            op::AND => left & right,
            op::OR => left | right,
            op::XOR => left ^ right,
            op::PLUS => left.wrapping_add(right),
            op::MINUS => left.wrapping_sub(right),
            op::MUL => left.wrapping_mul(right),
            op::DIV if signed_right == -1 => left.wrapping_neg(),
            op::DIV => signed_left.checked_div(signed_right)? as u64,
            op::MOD => left.checked_rem(right)?,
            op::SHL => left.checked_shl(shift).unwrap_or(0),
            op::SHR => left.checked_shr(shift).unwrap_or(0),
            op::SHRA => signed_left.wrapping_shr(shift.min(63)) as u64,
            op::EQ => (left == right).into(),
            op::NE => (left != right).into(),
            op::GE => (signed_left >= signed_right).into(),
            op::GT => (signed_left > signed_right).into(),
            op::LE => (signed_left <= signed_right).into(),
            op::LT => (signed_left < signed_right).into(),
            _ => return None,
        })
    }
}
