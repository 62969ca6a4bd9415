// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Runs the call-frame instructions of a function up to one address.

use super::super::arch::{Arch, COLUMNS};
use super::eh_frame::{Cie, EhFrame, Record, CIE_WINDOW};
use super::expression::{Block, Shape};
use super::reader::{narrow, Cursor, Reader};
use super::{op, short, Cfa, Error, Register, Row, Shortcut, Source};

/// The bytes of a program that are read at once. Most FDEs fit whole.
const WINDOW: usize = 96;
/// The same for the rest of a program that did not.
const LONG_WINDOW: usize = 1000;
/// How many remembered states can be restored. Compilers need one.
const REMEMBERED: usize = 3;
/// What a byte of a program costs, unless it is of a run of pushes.
const BYTE_UNITS: u32 = 26;
/// What it costs to go on in another window.
const WINDOW_UNITS: u32 = 80;
/// What these cost on top: restoring a register, what has no short form, and copying a state.
const RESTORE_UNITS: u32 = 50;
const RARE_UNITS: u32 = 250;
const STATE_UNITS: u32 = 250;
/// The same for starting on a run of pushes, and for failing to skip an epilogue.
const RUN_UNITS: u32 = 70;
const EPILOGUE_UNITS: u32 = 450;
/// A window is left when its dear instructions have cost this much.
const MAX_UNCHARGED_UNITS: i32 = 3000;
/// Stands for every register that is not tracked.
const UNTRACKED: u8 = u8::MAX;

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
    next_place: usize,
    /// What is yet to be charged beyond [`BYTE_UNITS`] a byte. Below zero it has wrapped.
    extra_units: u32,
    /// Only advances and frame offsets have been run since the first window.
    only_pushes: bool,
}

/// Fills `row` from the FDE at file offset `fde`. `false` if that does not cover `address`.
#[inline(never)]
pub(super) fn row(
    reader: &mut Reader<'_, impl Source>,
    section: &EhFrame,
    fde: u64,
    address: u64,
    shortcut: &mut Shortcut,
    row: &mut Row,
) -> Result<bool, Error> {
    let arch = section.arch;
    let mut buffer = [0; WINDOW];
    let Some((
        Record {
            end,
            cie: Some(cie),
        },
        mut cursor,
    )) = section.record(reader, fde, &mut buffer)?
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
    let function = section.function(reader.budget, &cie, &mut cursor)?;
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
        next_place: 0,
        extra_units: 0,
        only_pushes: false,
    };
    match prelude {
        None => interpreter.start_after_call(),
        Some((cursor, end)) => {
            interpreter.run(reader, cursor, end, shortcut)?;
            interpreter.initial = Some(*interpreter.registers);
        }
    }
    (interpreter.target, interpreter.ahead) = (address, into_function);
    interpreter.run(reader, cursor, end, shortcut)?;

    let (into_row, to_next_row) = (interpreter.ahead, interpreter.to_next_row);
    row.cfa = match interpreter.frame {
        Frame {
            expression: Some(cfa),
            ..
        } => cfa,
        frame if frame.register <= arch.last_column() => {
            Cfa::Register(frame.register, frame.offset)
        }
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
    if column == arch.return_column().into() {
        return Register::AtCfa(arch.return_address_offset());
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
        self.define_frame(arch.sp(), arch.call_bytes() as i32);
        let column = arch.return_column().into();
        self.set(column, after_call(arch, column));
    }

    /// Runs the program that starts in `first` and ends at file offset `end`.
    #[inline(always)]
    fn run(
        &mut self,
        reader: &mut Reader<'_, impl Source>,
        first: Cursor<'_>,
        end: u64,
        shortcut: &mut Shortcut,
    ) -> Result<(), Error> {
        let mut buffer = None;
        // Where the first window ended, and how far that was from the target.
        let (mut window, mut after_first) = (first, None);
        loop {
            let start = window.position();
            let resume = self.run_window(&mut window);
            let mut next = window.position();
            if let Some((from, ahead)) = after_first.filter(|_| self.only_pushes) {
                let distance = u64::wrapping_sub(ahead, self.ahead);
                shortcut.offer((from, next), distance, self.frame.offset);
            }
            // A skipped expression may reach far past the window, but costs nothing.
            let bytes = next.wrapping_sub(start).min(LONG_WINDOW as u64) as u32;
            let extra = core::mem::take(&mut self.extra_units);
            let units = bytes.wrapping_mul(BYTE_UNITS).wrapping_add(extra);
            reader.budget.spend(units)?;
            if next > end || (after_first.is_some() && resume && next == start) {
                return Err(Error::Bad);
            }
            if !resume || next == end {
                return Ok(());
            }
            if after_first.is_none() {
                after_first = Some((next, self.ahead));
                next = self.take(shortcut, next, end);
            }
            let buffer = buffer.get_or_insert([0; LONG_WINDOW]);
            self.extra_units = WINDOW_UNITS;
            // A window is charged once it has run, so it must not cost far more than is left.
            let affordable = reader.budget.left() / BYTE_UNITS;
            let last = next.saturating_add(u64::from(affordable).max(WINDOW as u64));
            window = reader.window(next, end.min(last), buffer)?;
        }
    }

    /// Returns where the program goes on, which is `next` if the shortcut is not for here.
    #[inline]
    fn take(&mut self, shortcut: &Shortcut, next: u64, end: u64) -> u64 {
        self.only_pushes = self.cie.code_factor == 1;
        let to = shortcut.leads_to(next, end, self.ahead);
        let Some(to) = to.filter(|_| self.only_pushes) else {
            return next;
        };
        self.ahead = self.ahead.wrapping_sub(shortcut.distance.into());
        self.frame.offset = shortcut.offset;
        to
    }

    /// Returns `false` at the target. Otherwise stops to be charged, or before an instruction that
    /// is bad or cut short: it is bad if it fails again at the start of a window.
    #[inline(never)]
    fn run_window(&mut self, window: &mut Cursor<'_>) -> bool {
        loop {
            if self.cie.code_factor == 1 && self.run_short_forms(window) {
                return false;
            }
            if window.rest().is_empty() {
                return true;
            }
            let mut cursor = *window;
            match self.step(&mut cursor) {
                Ok(true) => (*window, self.only_pushes) = (cursor, false),
                result => return result.is_err(),
            }
            if self.is_charge_due() {
                return true;
            }
        }
    }

    #[inline(always)]
    fn is_charge_due(&self) -> bool {
        self.extra_units as i32 > MAX_UNCHARGED_UNITS
    }

    /// Runs the common instructions, up to any other. Says whether it reached the target.
    #[inline(always)]
    fn run_short_forms(&mut self, window: &mut Cursor<'_>) -> bool {
        let (mut bytes, mut ahead) = (window.rest(), self.ahead);
        let (last_column, factor) = (self.section.arch.last_column(), self.cie.data_factor);
        let is_at_target = loop {
            if let Some((distance, rest)) = short::advance(bytes) {
                let Some(left) = ahead.checked_sub(distance) else {
                    self.to_next_row = distance.wrapping_sub(ahead);
                    break true;
                };
                (bytes, ahead) = (rest, left);
            }
            if let Some((offset, rest)) = short::frame_offset(bytes) {
                (bytes, self.frame.offset) = (rest, offset);
                if short::starts_with_push(bytes) {
                    (bytes, ahead) = self.run_pushes(bytes, ahead);
                }
                continue;
            }
            match *bytes {
                [opcode @ op::OFFSET..op::RESTORE, at @ ..0x80, ref rest @ ..] => {
                    let (column, Some(at)) = (opcode & op::OPERAND, factor.checked_mul(at.into()))
                    else {
                        break false;
                    };
                    let place = self.registers.get_mut(usize::from(column));
                    if let Some(place) = place.filter(|_| column <= last_column) {
                        *place = Register::AtCfa(at);
                    }
                    bytes = rest;
                }
                [op::REMEMBER_STATE, ref rest @ ..] => match short::epilogue(rest, ahead) {
                    Some(after) => (bytes, ahead) = after,
                    None => {
                        self.extra_units = self.extra_units.wrapping_add(EPILOGUE_UNITS);
                        break false;
                    }
                },
                [op::DEF_CFA, number @ ..0x80, offset @ ..0x80, ref rest @ ..] => {
                    self.define_frame(number, offset.into());
                    bytes = rest;
                }
                [op::DEF_CFA_REGISTER, number @ ..0x80, ref rest @ ..] => {
                    self.define_frame(number, self.frame.offset);
                    bytes = rest;
                }
                [opcode @ op::RESTORE..=u8::MAX, ref rest @ ..] => {
                    self.extra_units = self.extra_units.wrapping_add(RESTORE_UNITS);
                    self.restore((opcode & op::OPERAND).into());
                    (bytes, self.only_pushes) = (rest, false);
                    if self.is_charge_due() {
                        break false;
                    }
                }
                [op::NOP, ref rest @ ..] => bytes = rest,
                [op::ADVANCE_LOC..op::OFFSET, ..] => {}
                _ => break false,
            }
            self.only_pushes = false;
        };
        self.ahead = ahead;
        window.skip(window.rest().len().wrapping_sub(bytes.len()) as u64);
        is_at_target
    }

    #[inline(never)]
    fn run_pushes<'b>(&mut self, bytes: &'b [u8], mut ahead: u64) -> (&'b [u8], u64) {
        let (rest, units) = short::pushes(bytes, &mut ahead, &mut self.frame.offset);
        let taken = bytes.len().wrapping_sub(rest.len()) as u32;
        let refund = (taken.wrapping_mul(BYTE_UNITS)).wrapping_sub(units.wrapping_add(RUN_UNITS));
        self.extra_units = self.extra_units.wrapping_sub(refund);
        (rest, ahead)
    }

    /// Runs any one instruction, or changes nothing. Returns `false` if it moves past the target.
    #[inline(never)]
    fn step(&mut self, cursor: &mut Cursor<'_>) -> Result<bool, Error> {
        let opcode = cursor.u8()?;
        self.extra_units = self.extra_units.wrapping_add(RARE_UNITS);
        let operand = u64::from(opcode & op::OPERAND);
        match opcode {
            op::ADVANCE_LOC..op::OFFSET => return Ok(self.advance(operand)),
            op::OFFSET..op::RESTORE => {
                self.set(operand, Register::AtCfa(self.unsigned_offset(cursor)?));
            }
            op::RESTORE.. => self.restore(operand),
            op::DEF_CFA_OFFSET => self.frame.offset = narrow(cursor.uleb()?)?,
            op::NOP => {}
            op::ADVANCE_LOC1 => return Ok(self.advance(cursor.unsigned(1)?)),
            op::ADVANCE_LOC2 => return Ok(self.advance(cursor.unsigned(2)?)),
            op::ADVANCE_LOC4 => return Ok(self.advance(cursor.unsigned(4)?)),
            op::REMEMBER_STATE => self.remember_state(),
            op::RESTORE_STATE => self.restore_state()?,
            op::DEF_CFA => self.define_frame(register_number(cursor)?, narrow(cursor.uleb()?)?),
            op::DEF_CFA_REGISTER => self.define_frame(register_number(cursor)?, self.frame.offset),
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
        if column > self.section.arch.last_column().into() {
            return;
        }
        if let Some(place) = self.registers.get_mut(column as usize) {
            *place = rule;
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
        if let Some(place) = self.remembered.get_mut(self.next_place) {
            *place = Some((self.frame, *self.registers));
        }
        let next = self.next_place.wrapping_add(1);
        self.next_place = if next < REMEMBERED { next } else { 0 };
    }

    fn restore_state(&mut self) -> Result<(), Error> {
        self.extra_units = self.extra_units.wrapping_add(STATE_UNITS);
        let last = self.next_place.checked_sub(1).unwrap_or(REMEMBERED - 1);
        let place = self.remembered.get_mut(last).ok_or(Error::Bad)?;
        let (frame, registers) = place.as_ref().ok_or(Error::Bad)?;
        (self.frame, *self.registers) = (*frame, *registers);
        *place = None;
        self.next_place = last;
        Ok(())
    }
}
