// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The registers of one frame, as far as they are known.

use super::super::arch::{Arch, ColumnSet, COLUMNS};

/// The registers of the stopped task. Most walks need only three, so the rest are left in place.
pub trait Top {
    /// The instruction set.
    fn arch(&self) -> Arch;

    /// The three registers that most steps need, cut to the size of an address.
    fn frame(&self) -> Frame;

    /// All of them.
    fn registers(&self) -> Registers;

    /// Whether the task stopped itself, at an address where it is likely to stop again.
    fn in_system_call(&self) -> bool {
        false
    }
}

impl Top for Registers {
    fn arch(&self) -> Arch {
        self.arch
    }

    fn frame(&self) -> Frame {
        Registers::frame(self)
    }

    fn registers(&self) -> Registers {
        self.clone()
    }
}

/// Register values by DWARF number.
#[derive(Clone, Debug)]
pub struct Registers {
    arch: Arch,
    known: ColumnSet,
    values: [u64; COLUMNS],
}

impl Registers {
    /// The registers of a stopped task, which are all known.
    pub const fn new(arch: Arch, values: [u64; COLUMNS]) -> Self {
        Self {
            arch,
            known: ColumnSet::MAX,
            values,
        }
    }

    /// The instruction set.
    pub const fn arch(&self) -> Arch {
        self.arch
    }

    /// A register's value, if it is known.
    #[inline(always)]
    pub fn get(&self, number: u8) -> Option<u64> {
        let value = self.values.get(usize::from(number))?;
        (number <= self.arch.last_column() && self.known & bit(number) != 0)
            .then_some(self.arch.wrap(*value))
    }

    pub(super) fn set(&mut self, number: u8, value: Option<u64>) {
        self.known &= !bit(number);
        if let (Some(column), Some(value)) = (self.values.get_mut(usize::from(number)), value) {
            *column = value;
            self.known |= bit(number);
        }
    }

    /// The three registers that most steps need.
    #[inline(always)]
    pub fn frame(&self) -> Frame {
        let get = |number| self.get(number).unwrap_or(Frame::LOST);
        Frame {
            ip: get(self.arch.ip()),
            sp: get(self.arch.sp()),
            fp: get(self.arch.fp()),
        }
    }

    /// Knows only what `frame` does.
    pub(super) fn of(arch: Arch, frame: Frame) -> Self {
        let mut registers = Self {
            arch,
            known: 0,
            values: [0; COLUMNS],
        };
        registers.set(arch.ip(), Some(frame.ip));
        registers.set(arch.sp(), Some(frame.sp));
        registers.set(arch.fp(), Some(frame.fp).filter(|fp| *fp != Frame::LOST));
        registers
    }
}

fn bit(number: u8) -> ColumnSet {
    ColumnSet::wrapping_shl(1, number.into())
}

/// The instruction, stack and frame pointers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    /// The instruction pointer.
    pub ip: u64,
    /// The stack pointer.
    pub sp: u64,
    /// The frame pointer.
    pub fp: u64,
}

impl Frame {
    /// Stands for a lost value. It is not 0, which would mark the end of a frame-pointer chain.
    const LOST: u64 = 1;
}
