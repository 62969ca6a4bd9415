// SPDX-License-Identifier: GPL-2.0 OR MIT

//! x86-64 and i386 registers, calling convention and ELF numbers.

mod code;
mod decode;
mod exit;

pub use code::*;
pub use decode::{decode, Instruction, MAX_INSTRUCTION_BYTES};
pub use exit::{find_exit, starts_with_frame, Exit};

/// How many DWARF register columns are tracked: the general registers and the return address.
pub const COLUMNS: usize = 17;
/// Has a bit for each column.
pub type ColumnSet = u32;
/// The type of section that some linkers give `.eh_frame`.
pub const SHT_UNWIND: u32 = 0x7000_0001;
/// The name of the mapping that optimised uprobes call.
pub const PROBE_TRAMPOLINE: &core::ffi::CStr = c"[uprobes-trampoline]";

/// The instruction set that a task is running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arch {
    /// 64-bit mode.
    X86_64,
    /// 32-bit mode.
    I386,
}

impl Arch {
    /// That of 64-bit tasks.
    pub const WIDE: Self = Self::X86_64;
    /// That of 32-bit tasks.
    pub const NARROW: Self = Self::I386;

    /// Whether an address has 64 bits.
    pub const fn is_wide(self) -> bool {
        matches!(self, Self::WIDE)
    }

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

    /// Reads `value` as a signed number of the size of an address.
    pub const fn signed(self, value: u64) -> i64 {
        match self {
            Self::X86_64 => value as i64,
            Self::I386 => value as i32 as i64,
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

    /// The column in which a walk keeps the instruction pointer.
    pub const fn ip(self) -> u8 {
        match self {
            Self::X86_64 => 16,
            Self::I386 => 8,
        }
    }

    /// The column in which compilers describe the return address.
    pub const fn return_column(self) -> u8 {
        self.ip()
    }

    /// The highest column that is tracked.
    pub const fn last_column(self) -> u8 {
        self.ip()
    }

    /// How many bytes a call pushes.
    pub const fn call_bytes(self) -> u64 {
        self.word()
    }

    /// Where a call leaves its return address, from the frame address.
    pub const fn return_address_offset(self) -> i32 {
        (self.word() as i32).wrapping_neg()
    }

    /// Where the return address of the frame at `cfa` is.
    pub const fn return_address_at(self, cfa: u64) -> u64 {
        cfa.wrapping_add_signed(self.return_address_offset() as i64)
    }

    /// The frame address of a function that keeps a frame pointer, which points at its caller's.
    pub const fn cfa_by_frame_pointer(self, fp: u64) -> u64 {
        fp.wrapping_add(self.word().wrapping_mul(2))
    }

    /// `e_machine` in an ELF header.
    pub const fn elf_machine(self) -> u16 {
        match self {
            Self::X86_64 => 62,
            Self::I386 => 3,
        }
    }

    /// The ABI in an SFrame header, if the format has one.
    pub const fn sframe_abi(self) -> Option<u8> {
        match self {
            Self::X86_64 => Some(3),
            Self::I386 => None,
        }
    }

    /// The CIE that assemblers write for an ordinary function.
    pub const fn usual_cie(self) -> &'static [u8; 24] {
        match self {
            Self::X86_64 => {
                b"\x14\0\0\0\0\0\0\0\x01zR\0\x01\x78\x10\x01\x1b\x0c\x07\x08\x90\x01\0\0"
            }
            Self::I386 => b"\x14\0\0\0\0\0\0\0\x01zR\0\x01\x7c\x08\x01\x1b\x0c\x04\x04\x88\x01\0\0",
        }
    }
}
