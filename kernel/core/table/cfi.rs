// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Runs the call-frame instructions of a function up to one address.

use super::super::arch::{Arch, COLUMNS};
use super::eh_frame::{Cie, EhFrame, Entry, CIE_WINDOW};
use super::expression::{Block, Shape};
use super::reader::{narrow, Cursor, Reader};
use super::{Cfa, Error, Register, Row, Source};

/// The bytes of a program that are read at once. Most FDEs fit whole.
const WINDOW: usize = 96;
/// The same for the rest of a program that did not.
const LONG_WINDOW: usize = 256;
/// How many remembered states can be restored. Compilers need one.
const REMEMBERED: usize = 3;
/// What copying a state costs.
const STATE_UNITS: u32 = 2;
/// Stands for every register that is not tracked.
const UNTRACKED: u8 = u8::MAX;

mod op {
    pub(super) const NOP: u8 = 0x00;
    pub(super) const SET_LOC: u8 = 0x01;
    pub(super) const ADVANCE_LOC1: u8 = 0x02;
    pub(super) const ADVANCE_LOC2: u8 = 0x03;
    pub(super) const ADVANCE_LOC4: u8 = 0x04;
    pub(super) const OFFSET_EXTENDED: u8 = 0x05;
    pub(super) const RESTORE_EXTENDED: u8 = 0x06;
    pub(super) const UNDEFINED: u8 = 0x07;
    pub(super) const SAME_VALUE: u8 = 0x08;
    pub(super) const REGISTER: u8 = 0x09;
    pub(super) const REMEMBER_STATE: u8 = 0x0a;
    pub(super) const RESTORE_STATE: u8 = 0x0b;
    pub(super) const DEF_CFA: u8 = 0x0c;
    pub(super) const DEF_CFA_REGISTER: u8 = 0x0d;
    pub(super) const DEF_CFA_OFFSET: u8 = 0x0e;
    pub(super) const DEF_CFA_EXPRESSION: u8 = 0x0f;
    pub(super) const EXPRESSION: u8 = 0x10;
    pub(super) const OFFSET_EXTENDED_SF: u8 = 0x11;
    pub(super) const DEF_CFA_SF: u8 = 0x12;
    pub(super) const DEF_CFA_OFFSET_SF: u8 = 0x13;
    pub(super) const VAL_OFFSET: u8 = 0x14;
    pub(super) const VAL_OFFSET_SF: u8 = 0x15;
    pub(super) const VAL_EXPRESSION: u8 = 0x16;
    pub(super) const GNU_ARGS_SIZE: u8 = 0x2e;
    pub(super) const GNU_NEGATIVE_OFFSET_EXTENDED: u8 = 0x2f;
    // These hold an operand in their low six bits.
    pub(super) const ADVANCE_LOC: u8 = 0x40;
    pub(super) const OFFSET: u8 = 0x80;
    pub(super) const RESTORE: u8 = 0xc0;
    pub(super) const OPERAND: u8 = 0x3f;
}

type Registers = [Register; COLUMNS];

/// The rule for the frame address. As in libgcc, the register and offset outlive an expression:
/// hand-written assembly returns to them with `DW_CFA_def_cfa_register` alone.
#[derive(Clone, Copy)]
struct Frame {
    register: u8,
    offset: i32,
    expression: Option<Cfa>,
}

struct Interpreter<'a> {
    section: &'a EhFrame,
    cie: Cie,
    frame: Frame,
    registers: &'a mut Registers,
    /// The rules that the CIE's program left, unless they are those just after a call.
    initial: Option<Registers>,
    /// The address whose rules are wanted.
    target: u64,
    /// How far that is from the current location.
    ahead: u64,
    /// How far the next row is from the target, once the program has got there.
    to_next_row: u64,
    /// A ring: a state that is never restored does no harm.
    remembered: [Option<(Frame, Registers)>; REMEMBERED],
    next_slot: usize,
    /// Work beyond one unit a byte that is yet to be charged.
    extra_units: u32,
}

/// Fills `row` from the FDE at file offset `fde`. `false` if that does not cover `address`.
#[inline(never)]
pub(super) fn row(
    reader: &mut Reader<'_, impl Source>,
    section: &EhFrame,
    fde: u64,
    address: u64,
    row: &mut Row,
) -> Result<bool, Error> {
    let arch = section.arch;
    let mut buffer = [0; WINDOW];
    let Some((
        Entry {
            end,
            cie: Some(cie),
        },
        mut cursor,
    )) = section.entry(reader, fde, &mut buffer)?
    else {
        return Err(Error::Bad);
    };
    let mut cie_buffer;
    let (cie, prelude) = if section.is_usual(cie) {
        (Cie::usual(arch), None)
    } else {
        cie_buffer = [0; CIE_WINDOW];
        let (cie, cursor, end) = section.cie(reader, cie, &mut cie_buffer)?;
        (cie, Some((cursor, end)))
    };
    let function = section.function(&cie, &mut cursor)?;
    let into_function = address.wrapping_sub(function.start);
    if address < function.start || into_function >= function.len {
        return Ok(false);
    }

    row.registers = [Register::Same; COLUMNS];
    let mut interpreter = Interpreter {
        section,
        cie,
        frame: Frame {
            register: UNTRACKED,
            offset: 0,
            expression: None,
        },
        registers: &mut row.registers,
        initial: None,
        target: u64::MAX,
        ahead: u64::MAX,
        to_next_row: u64::MAX,
        remembered: [None; REMEMBERED],
        next_slot: 0,
        extra_units: 0,
    };
    match prelude {
        None => interpreter.start_after_call(),
        Some((cursor, end)) => {
            interpreter.run(reader, cursor, end)?;
            interpreter.initial = Some(*interpreter.registers);
        }
    }
    (interpreter.target, interpreter.ahead) = (address, into_function);
    interpreter.run(reader, cursor, end)?;

    let (into_row, to_next_row) = (interpreter.ahead, interpreter.to_next_row);
    row.cfa = match interpreter.frame {
        Frame {
            expression: Some(cfa),
            ..
        } => cfa,
        frame if frame.register <= arch.ip() => Cfa::Register(frame.register, frame.offset),
        _ => return Err(Error::Bad),
    };
    row.return_column = cie.return_column;
    row.signal_frame = cie.signal_frame;
    row.into_function = into_function;
    row.to_function_end = function.len.wrapping_sub(into_function);
    row.into_row = into_row;
    row.to_row_end = to_next_row.min(row.to_function_end);
    Ok(true)
}

/// The rule for `column` just after a call.
#[inline]
fn after_call(arch: Arch, column: u64) -> Register {
    if column == arch.ip().into() {
        return Register::AtCfa((arch.word() as i32).wrapping_neg());
    }
    Register::Same
}

#[inline]
fn register_number(cursor: &mut Cursor<'_>) -> Result<u8, Error> {
    Ok(u8::try_from(cursor.uleb()?).unwrap_or(UNTRACKED))
}

impl Interpreter<'_> {
    #[inline]
    fn start_after_call(&mut self) {
        let arch = self.section.arch;
        self.define_frame(arch.sp(), arch.word() as i32);
        self.set(arch.ip().into(), after_call(arch, arch.ip().into()));
    }

    /// Runs the program that starts in `first` and ends at file offset `end`.
    #[inline(always)]
    fn run(
        &mut self,
        reader: &mut Reader<'_, impl Source>,
        first: Cursor<'_>,
        end: u64,
    ) -> Result<(), Error> {
        let mut buffer;
        let (mut window, mut whole_window) = (first, false);
        loop {
            let start = window.position();
            let resume = self.run_window(&mut window);
            let next = window.position();
            // A skipped expression may reach far past the window, but costs nothing.
            let bytes = next.wrapping_sub(start).min(LONG_WINDOW as u64) as u32;
            let units = bytes.wrapping_add(core::mem::take(&mut self.extra_units));
            reader.budget.spend(units)?;
            if next > end || (whole_window && resume && next == start) {
                return Err(Error::Bad);
            }
            if !resume || next == end {
                return Ok(());
            }
            buffer = [0; LONG_WINDOW];
            (window, whole_window) = (reader.window(next, end, &mut buffer)?, true);
        }
    }

    /// Returns `false` at the target. Otherwise stops before an instruction that is bad or cut
    /// short: it is bad if it fails again at the start of a window.
    #[inline(never)]
    fn run_window(&mut self, window: &mut Cursor<'_>) -> bool {
        let mut cursor = *window;
        loop {
            let before = cursor;
            match self.step(&mut cursor) {
                Ok(true) => {}
                result => {
                    *window = before;
                    return result.is_err();
                }
            }
        }
    }

    /// Runs one instruction, or changes nothing. Returns `false` if it moves past the target.
    #[inline(always)]
    fn step(&mut self, cursor: &mut Cursor<'_>) -> Result<bool, Error> {
        let opcode = cursor.u8()?;
        let operand = u64::from(opcode & op::OPERAND);
        match opcode {
            op::ADVANCE_LOC..op::OFFSET => return Ok(self.advance(operand)),
            op::OFFSET..op::RESTORE => {
                self.set(operand, Register::AtCfa(self.unsigned_offset(cursor)?));
            }
            op::RESTORE.. => self.restore(operand),
            op::DEF_CFA_OFFSET => {
                self.frame.offset = narrow(cursor.uleb()?)?;
                self.run_pushes(cursor);
            }
            op::NOP => {}
            op::ADVANCE_LOC1 => return Ok(self.advance(cursor.unsigned(1)?)),
            op::ADVANCE_LOC2 => return Ok(self.advance(cursor.unsigned(2)?)),
            op::ADVANCE_LOC4 => return Ok(self.advance(cursor.unsigned(4)?)),
            op::REMEMBER_STATE => self.remember_state(),
            op::RESTORE_STATE => self.restore_state()?,
            op::DEF_CFA => self.define_frame(register_number(cursor)?, narrow(cursor.uleb()?)?),
            op::DEF_CFA_REGISTER => self.define_frame(register_number(cursor)?, self.frame.offset),
            _ => {
                // A copy, so that the cursor can stay in registers.
                let mut operands = *cursor;
                let before_target = self.rare_step(opcode, &mut operands)?;
                *cursor = operands;
                return Ok(before_target);
            }
        }
        Ok(true)
    }

    /// Takes the pairs of an advance and a new offset that come before the target. The longest
    /// programs are thousands of them, one for each argument that a function pushes.
    #[inline(always)]
    fn run_pushes(&mut self, cursor: &mut Cursor<'_>) {
        // Two pairs in their shortest form, less the operands.
        const TWO_MASK: u64 = 0x80ff_c080_ffc0;
        const TWO: u64 = 0x000e_4000_0e40;
        if self.cie.code_factor != 1 {
            return;
        }
        let (mut rest, mut ahead, mut offset) = (cursor.rest(), self.ahead, self.frame.offset);
        loop {
            while let Some(bytes) = rest.first_chunk() {
                let word = u64::from_le_bytes(*bytes);
                let distance = (word & 0x3f).wrapping_add(word >> 24 & 0x3f);
                if word & TWO_MASK != TWO || distance > ahead {
                    break;
                }
                ahead = ahead.wrapping_sub(distance);
                offset = ((word >> 40) as u8).into();
                rest = rest.get(6..).unwrap_or_default();
            }
            let (distance, operand) = match *rest {
                [op @ op::ADVANCE_LOC..op::OFFSET, op::DEF_CFA_OFFSET, ref operand @ ..] => {
                    (u64::from(op & op::OPERAND), operand)
                }
                [op::ADVANCE_LOC1, distance, op::DEF_CFA_OFFSET, ref operand @ ..] => {
                    (distance.into(), operand)
                }
                [op::ADVANCE_LOC2, low, high, op::DEF_CFA_OFFSET, ref operand @ ..] => {
                    (u16::from_le_bytes([low, high]).into(), operand)
                }
                _ => break,
            };
            let Some(left) = ahead.checked_sub(distance) else {
                break;
            };
            (offset, rest) = match *operand {
                [low @ ..0x80, ref rest @ ..] => (low.into(), rest),
                [low, high @ ..0x80, ref rest @ ..] => {
                    (i32::from(high) << 7 | i32::from(low & 0x7f), rest)
                }
                _ => break,
            };
            ahead = left;
        }
        (self.ahead, self.frame.offset) = (ahead, offset);
        cursor.skip(cursor.rest().len().wrapping_sub(rest.len()) as u64);
    }

    #[inline(never)]
    fn rare_step(&mut self, opcode: u8, cursor: &mut Cursor<'_>) -> Result<bool, Error> {
        match opcode {
            op::SET_LOC => return self.set_location(cursor),
            op::GNU_ARGS_SIZE => drop(cursor.uleb()?),
            op::RESTORE_EXTENDED => self.restore(cursor.uleb()?),
            op::DEF_CFA_SF => {
                self.define_frame(register_number(cursor)?, self.signed_offset(cursor)?);
            }
            op::DEF_CFA_OFFSET_SF => self.frame.offset = self.signed_offset(cursor)?,
            op::DEF_CFA_EXPRESSION => {
                let block = Block::read(cursor)?;
                self.frame.expression = Some(match block.shape {
                    Shape::Register(number, offset) => Cfa::Register(number, offset),
                    Shape::AtRegister(number, offset) => Cfa::AtRegister(number, offset),
                    Shape::Other => Cfa::Expression(block.expression),
                });
            }
            _ => {
                let column = cursor.uleb()?;
                self.set(column, self.register_rule(opcode, cursor)?);
            }
        }
        Ok(true)
    }

    /// Decodes what follows the column in an instruction that gives it a rule.
    fn register_rule(&self, opcode: u8, cursor: &mut Cursor<'_>) -> Result<Register, Error> {
        Ok(match opcode {
            op::UNDEFINED => Register::Undefined,
            op::SAME_VALUE => Register::Same,
            op::REGISTER => Register::Register(register_number(cursor)?, 0),
            op::OFFSET_EXTENDED => Register::AtCfa(self.unsigned_offset(cursor)?),
            op::OFFSET_EXTENDED_SF => Register::AtCfa(self.signed_offset(cursor)?),
            op::GNU_NEGATIVE_OFFSET_EXTENDED => {
                let offset = self.unsigned_offset(cursor)?;
                Register::AtCfa(offset.checked_neg().ok_or(Error::Bad)?)
            }
            op::VAL_OFFSET => Register::Cfa(self.unsigned_offset(cursor)?),
            op::VAL_OFFSET_SF => Register::Cfa(self.signed_offset(cursor)?),
            op::EXPRESSION => {
                let block = Block::read(cursor)?;
                match block.shape {
                    Shape::Register(number, offset) => Register::AtRegister(number, offset),
                    _ => Register::AtExpression(block.expression),
                }
            }
            op::VAL_EXPRESSION => {
                let block = Block::read(cursor)?;
                match block.shape {
                    Shape::Register(number, offset) => Register::Register(number, offset),
                    Shape::AtRegister(number, offset) => Register::AtRegister(number, offset),
                    Shape::Other => Register::Expression(block.expression),
                }
            }
            _ => return Err(Error::Bad),
        })
    }

    #[inline(always)]
    fn unsigned_offset(&self, cursor: &mut Cursor<'_>) -> Result<i32, Error> {
        self.scale(narrow(cursor.uleb()?)?)
    }

    fn signed_offset(&self, cursor: &mut Cursor<'_>) -> Result<i32, Error> {
        self.scale(narrow(cursor.sleb()?)?)
    }

    #[inline]
    fn scale(&self, factored: i32) -> Result<i32, Error> {
        factored.checked_mul(self.cie.data_factor).ok_or(Error::Bad)
    }

    /// `delta` has at most 32 bits.
    #[inline]
    fn advance(&mut self, delta: u64) -> bool {
        let distance = delta.wrapping_mul(self.cie.code_factor.into());
        let Some(ahead) = self.ahead.checked_sub(distance) else {
            self.to_next_row = distance.wrapping_sub(self.ahead);
            return false;
        };
        self.ahead = ahead;
        true
    }

    fn set_location(&mut self, cursor: &mut Cursor<'_>) -> Result<bool, Error> {
        let EhFrame { arch, region, .. } = self.section;
        let location = self.cie.encoding.address(cursor, *arch, region, None)?;
        match self.target.checked_sub(location) {
            None => {
                self.to_next_row = location.wrapping_sub(self.target);
                return Ok(false);
            }
            Some(ahead) if ahead > self.ahead => return Err(Error::Bad),
            Some(ahead) => self.ahead = ahead,
        }
        Ok(true)
    }

    #[inline]
    fn define_frame(&mut self, register: u8, offset: i32) {
        self.frame = Frame {
            register,
            offset,
            expression: None,
        };
    }

    #[inline]
    fn set(&mut self, column: u64, rule: Register) {
        if column > self.section.arch.ip().into() {
            return;
        }
        if let Some(slot) = self.registers.get_mut(column as usize) {
            *slot = rule;
        }
    }

    #[inline]
    fn restore(&mut self, column: u64) {
        let rule = match &self.initial {
            None => after_call(self.section.arch, column),
            Some(initial) => *initial.get(column as usize).unwrap_or(&Register::Same),
        };
        self.set(column, rule);
    }

    fn remember_state(&mut self) {
        self.extra_units = self.extra_units.wrapping_add(STATE_UNITS);
        if let Some(slot) = self.remembered.get_mut(self.next_slot) {
            *slot = Some((self.frame, *self.registers));
        }
        let next = self.next_slot.wrapping_add(1);
        self.next_slot = if next < REMEMBERED { next } else { 0 };
    }

    fn restore_state(&mut self) -> Result<(), Error> {
        self.extra_units = self.extra_units.wrapping_add(STATE_UNITS);
        let last = self.next_slot.checked_sub(1).unwrap_or(REMEMBERED - 1);
        let slot = self.remembered.get_mut(last).ok_or(Error::Bad)?;
        let (frame, registers) = slot.as_ref().ok_or(Error::Bad)?;
        (self.frame, *self.registers) = (*frame, *registers);
        *slot = None;
        self.next_slot = last;
        Ok(())
    }
}
