// SPDX-License-Identifier: GPL-2.0 OR MIT

//! x86-64 and i386 register numbers and word sizes.

/// How many DWARF register columns are tracked: the general registers and the return address.
pub const COLUMNS: usize = 17;

/// The instruction set that a task is running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arch {
    /// 64-bit mode.
    X86_64,
    /// 32-bit mode.
    I386,
}

impl Arch {
    /// The size of an address, in bytes.
    pub const fn word(self) -> u64 {
        match self {
            Self::X86_64 => 8,
            Self::I386 => 4,
        }
    }

    /// Cuts `value` to the size of an address.
    pub const fn wrap(self, value: u64) -> u64 {
        match self {
            Self::X86_64 => value,
            Self::I386 => value & 0xffff_ffff,
        }
    }

    /// The DWARF number of the stack pointer.
    pub const fn sp(self) -> u8 {
        match self {
            Self::X86_64 => 7,
            Self::I386 => 4,
        }
    }

    /// The DWARF number of the frame pointer.
    pub const fn fp(self) -> u8 {
        match self {
            Self::X86_64 => 6,
            Self::I386 => 5,
        }
    }

    /// The DWARF number of the instruction pointer, and the highest column in use.
    pub const fn ip(self) -> u8 {
        match self {
            Self::X86_64 => 16,
            Self::I386 => 8,
        }
    }
}
