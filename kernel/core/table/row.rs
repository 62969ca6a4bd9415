// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How to get from one frame to its caller, whichever format said so.

use super::super::arch::COLUMNS;

/// A DWARF expression, by its place in the file.
// Packed, so that a rule fits in 8 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C, packed(2))]
pub struct Expression {
    /// The file offset of its first operation.
    pub offset: u32,
    /// Its length in bytes.
    pub len: u16,
}

/// The canonical frame address: the caller's stack pointer before its call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cfa {
    /// `register + offset`
    Register(u8, i32),
    /// `*(register + offset)`
    AtRegister(u8, i32),
    /// The value of an expression.
    Expression(Expression),
}

/// Where the caller's value of a register is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Register {
    /// No rule, or "same value": the register still has it.
    Same,
    /// Lost. For the return address, this marks the outermost frame.
    Undefined,
    /// `*(cfa + offset)`
    AtCfa(i32),
    /// `cfa + offset`
    Cfa(i32),
    /// `register + offset`
    Register(u8, i32),
    /// `*(register + offset)`
    AtRegister(u8, i32),
    /// `*expression(cfa)`
    AtExpression(Expression),
    /// `expression(cfa)`
    Expression(Expression),
}

/// The rules for one instruction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    /// The frame address.
    pub cfa: Cfa,
    /// By DWARF register number.
    pub registers: [Register; COLUMNS],
    /// The column that holds the return address.
    pub return_column: u8,
    /// The caller was interrupted: its address is not a return address.
    pub signal_frame: bool,
    /// How far the instruction is from the start of its function.
    pub into_function: u64,
    /// How far the instruction is from the end of its function: 1 for the last byte.
    pub to_function_end: u64,
    /// How many bytes before the instruction have the same rules, at least.
    pub into_row: u64,
    /// The same from the instruction on: 1 for the last byte.
    pub to_row_end: u64,
}

impl Row {
    /// A row to be filled in.
    pub const EMPTY: Self = Self {
        cfa: Cfa::Register(0, 0),
        registers: [Register::Same; COLUMNS],
        return_column: 0,
        signal_frame: false,
        into_function: 0,
        to_function_end: 0,
        into_row: 0,
        to_row_end: 0,
    };
}
