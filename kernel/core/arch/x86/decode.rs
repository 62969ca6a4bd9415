// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The length of an x86 instruction, and what it does to the stack and the flow of control.

use super::Arch;

/// The longest that an instruction can be.
pub const MAX_INSTRUCTION_BYTES: usize = 15;
/// Register numbers as instructions have them, which are not DWARF's.
pub(super) const SP: u8 = 4;
pub(super) const FP: u8 = 5;

/// What an instruction does, as far as finding the frame goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    Plain,
    /// With the register, if it is one.
    Push(Option<u8>),
    Pop(Option<u8>),
    /// `to = from + offset`
    Move {
        to: u8,
        from: u8,
        offset: i32,
    },
    /// `to = *(from + offset)`
    Load {
        to: u8,
        from: u8,
        offset: i32,
    },
    /// `*(sp + offset) = fp`
    StoreFramePointer(i32),
    /// The stack pointer changes in some other way.
    LoseStackPointer,
    Leave,
    Call,
    /// Adds a large number to a register, as 32-bit code does after a call for its own address.
    Relocate,
    /// To this far from the next instruction.
    Jump(i32),
    Branch(i32),
    Return,
}

/// An instruction after which it is known where the program goes on.
#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    /// In bytes.
    pub len: u8,
    pub(super) effect: Effect,
}

impl Instruction {
    /// Whether it can go on at another place than the next.
    pub fn forks(self) -> bool {
        matches!(self.effect, Effect::Jump(_) | Effect::Branch(_))
    }
}

/// What a ModRM byte names.
#[derive(Clone, Copy)]
struct Operands {
    register: u8,
    other: Other,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Other {
    Register(u8),
    /// A base register and an offset.
    At(u8, i32),
    Elsewhere,
}

struct Decoder<'a> {
    arch: Arch,
    bytes: &'a [u8],
    rex: u8,
    /// The prefixes 66 and 67.
    short_operand: bool,
    short_address: bool,
}

/// `None` for an indirect jump, a trap, what is cut short, and what no ordinary program has.
pub fn decode(arch: Arch, bytes: &[u8]) -> Option<Instruction> {
    let bytes = bytes.get(..MAX_INSTRUCTION_BYTES).unwrap_or(bytes);
    let mut decoder = Decoder {
        arch,
        bytes,
        rex: 0,
        short_operand: false,
        short_address: false,
    };
    let opcode = decoder.opcode()?;
    let effect = decoder.one_byte(opcode)?;
    let len = bytes.len().wrapping_sub(decoder.bytes.len()) as u8;
    Some(Instruction { len, effect })
}

/// The effect of computing a value into `to`.
fn write(to: Other) -> Effect {
    match to {
        Other::Register(SP) => Effect::LoseStackPointer,
        _ => Effect::Plain,
    }
}

impl Decoder<'_> {
    fn byte(&mut self) -> Option<u8> {
        let (first, rest) = self.bytes.split_first()?;
        self.bytes = rest;
        Some(*first)
    }

    fn skip(&mut self, count: usize) -> Option<Effect> {
        self.bytes = self.bytes.get(count..)?;
        Some(Effect::Plain)
    }

    fn small(&mut self) -> Option<i32> {
        self.byte().map(|byte| (byte as i8).into())
    }

    fn large(&mut self) -> Option<i32> {
        let (first, rest) = self.bytes.split_first_chunk()?;
        self.bytes = rest;
        Some(i32::from_le_bytes(*first))
    }

    /// A number as large as the operand, but of at most four bytes.
    fn immediate(&mut self) -> Option<i32> {
        match self.short_operand {
            true => self.skip(2).map(|_| 0),
            false => self.large(),
        }
    }

    fn is_word_sized(&self) -> bool {
        !self.short_operand && (self.rex & 8 != 0 || !self.arch.is_wide())
    }

    /// The low three bits of `number`, and the REX bit at `rex_bit` as the fourth.
    fn extended(&self, number: u8, rex_bit: u8) -> u8 {
        number & 7 | u8::from(self.rex & rex_bit != 0) << 3
    }

    fn opcode(&mut self) -> Option<u8> {
        loop {
            match self.byte()? {
                0x66 => self.short_operand = true,
                0x67 if self.arch.is_wide() => self.short_address = true,
                0x26 | 0x2e | 0x36 | 0x3e | 0x64 | 0x65 | 0xf0 | 0xf2 | 0xf3 => {}
                rex @ 0x40..=0x4f if self.arch.is_wide() => {
                    self.rex = rex;
                    self.short_operand &= rex & 8 == 0;
                }
                opcode => return Some(opcode),
            }
        }
    }

    #[inline(never)]
    fn operands(&mut self) -> Option<Operands> {
        let modrm = self.byte()?;
        let (mode, register) = (modrm >> 6, self.extended(modrm >> 3, 4));
        let (mut base, mut indexed) = (modrm, false);
        if mode != 3 && modrm & 7 == SP {
            base = self.byte()?;
            indexed = self.extended(base >> 3, 2) != SP;
        }
        let number = self.extended(base, 1);
        let other = match mode {
            3 => Other::Register(number),
            0 if base & 7 == FP => self.large().map(|_| Other::Elsewhere)?,
            0 => Other::At(number, 0),
            1 => Other::At(number, self.small()?),
            _ => Other::At(number, self.large()?),
        };
        let other = if indexed { Other::Elsewhere } else { other };
        Some(Operands { register, other })
    }

    /// An instruction that changes neither pointer, with `count` bytes after its operands.
    fn plain(&mut self, count: usize) -> Option<Effect> {
        self.operands()?;
        self.skip(count)
    }

    fn writes_register(&mut self) -> Option<Effect> {
        Some(write(Other::Register(self.operands()?.register)))
    }

    fn copy(&self, to: u8, from: u8, offset: i32) -> Effect {
        match self.is_word_sized() {
            true => Effect::Move { to, from, offset },
            false => write(Other::Register(to)),
        }
    }

    /// What pushes, pops or jumps by another size with the prefix 66.
    fn unprefixed(&self, effect: Effect) -> Option<Effect> {
        (!self.short_operand).then_some(effect)
    }

    fn one_byte(&mut self, opcode: u8) -> Option<Effect> {
        use Effect::{Branch, Call, Jump, Leave, LoseStackPointer, Plain, Pop, Push, Return};
        match opcode {
            0x88..=0x8d => self.transfer(opcode),
            0x0f => self.two_bytes(),
            // Zeros are padding or data.
            0x00 if self.bytes.first() == Some(&0) => None,
            0x05 => self.immediate().map(|_| self.large_addition()),
            ..=0x3f => match opcode & 7 {
                1 if opcode != 0x39 => Some(write(self.operands()?.other)),
                3 if opcode != 0x3b => self.writes_register(),
                0..=3 => self.plain(0),
                4 => self.skip(1),
                5 => self.immediate().map(|_| Plain),
                _ => None,
            },
            0x44 | 0x4c | 0x94 | 0xbc if self.rex & 1 == 0 => None,
            0x50..=0x57 => self.unprefixed(Push(Some(self.extended(opcode, 1)))),
            0x58..=0x5f => self.unprefixed(Pop(Some(self.extended(opcode, 1)))),
            0x68 => self.large().and(self.unprefixed(Push(None))),
            0x6a => self.small().and(self.unprefixed(Push(None))),
            0x9c => self.unprefixed(Push(None)),
            0x9d => self.unprefixed(Pop(None)),
            0x70..=0x7f | 0xe0..=0xe3 => self.small().map(Branch),
            0x81 | 0x83 => self.arithmetic(opcode),
            0x87 => self.operands().map(|both| match both.register {
                SP => LoseStackPointer,
                _ => write(both.other),
            }),
            0x8f if self.bytes.first()? & 0x38 == 0 => self.plain(0).map(|_| Pop(None)),
            0x40..=0x4f | 0x90..=0x99 | 0x9b | 0x9e | 0x9f | 0xd7 | 0xf5 | 0xf8..=0xfd => {
                Some(Plain)
            }
            0xa0..=0xa3 if !self.short_address => self.skip(self.arch.word() as usize),
            0xa8 | 0xb0..=0xb7 | 0xcd => self.skip(1),
            0xb8..=0xbf if self.rex & 8 != 0 => self.skip(8),
            0xa9 | 0xb8..=0xbf => self.immediate().map(|_| Plain),
            0xa4..=0xaf => Some(Plain),
            0x63 | 0x84..=0x86 | 0x8e | 0xd0..=0xd3 | 0xd8..=0xdf | 0xfe => self.plain(0),
            0x6b | 0x80 | 0xc0 | 0xc1 | 0xc6 => self.plain(1),
            0x69 | 0xc7 => self.plain(0).and_then(|_| self.immediate()).map(|_| Plain),
            0xf6 | 0xf7 => match (self.operands()?.register & 7, opcode) {
                (0 | 1, 0xf6) => self.skip(1),
                (0 | 1, _) => self.immediate().map(|_| Plain),
                _ => Some(Plain),
            },
            0x62 | 0xc4 | 0xc5 => self.vector(opcode),
            0xc2 => self.skip(2).map(|_| Return),
            0xc3 => Some(Return),
            0xc9 => self.unprefixed(Leave),
            0xe8 => match self.large()? {
                // How 32-bit code finds its own address.
                0 => self.unprefixed(Push(None)),
                _ => self.unprefixed(Call),
            },
            0xe9 => self.large().and_then(|to| self.unprefixed(Jump(to))),
            0xeb => self.small().map(Jump),
            0xff => self.operands().and_then(|both| match both.register & 7 {
                0 | 1 => Some(write(both.other)),
                2 => self.unprefixed(Call),
                6 => self.unprefixed(Push(None)),
                _ => None,
            }),
            _ => None,
        }
    }

    /// `mov` and `lea`.
    fn transfer(&mut self, opcode: u8) -> Option<Effect> {
        let Operands { register, other } = self.operands()?;
        let (to, whole) = (register, self.is_word_sized());
        Some(match (opcode, other) {
            (0x89, Other::Register(to)) => self.copy(to, register, 0),
            (0x89, Other::At(SP, offset)) if register == FP && whole => {
                Effect::StoreFramePointer(offset)
            }
            (0x8b, Other::Register(from)) => self.copy(to, from, 0),
            (0x8b, Other::At(from, offset)) if whole => Effect::Load { to, from, offset },
            (0x8d, Other::At(from, offset)) => self.copy(to, from, offset),
            (0x8b | 0x8d, _) => write(Other::Register(to)),
            _ => Effect::Plain,
        })
    }

    fn large_addition(&self) -> Effect {
        match self.arch.is_wide() {
            true => Effect::Plain,
            false => Effect::Relocate,
        }
    }

    /// `add`, `sub` and the like, of a number.
    fn arithmetic(&mut self, opcode: u8) -> Option<Effect> {
        const ADD: u8 = 0;
        const SUB: u8 = 5;
        const CMP: u8 = 7;
        let Operands { register, other } = self.operands()?;
        let number = match opcode {
            0x83 => self.small()?,
            _ => self.immediate()?,
        };
        Some(match (register & 7, other) {
            (ADD, Other::Register(SP)) => self.copy(SP, SP, number),
            (SUB, Other::Register(SP)) => self.copy(SP, SP, number.checked_neg()?),
            (ADD, Other::Register(_)) if opcode == 0x81 => self.large_addition(),
            (CMP, _) => Effect::Plain,
            _ => write(other),
        })
    }

    fn two_bytes(&mut self) -> Option<Effect> {
        match self.byte()? {
            0x80..=0x8f => self
                .large()
                .and_then(|to| self.unprefixed(Effect::Branch(to))),
            0x05 | 0x31 | 0x33 | 0x77 | 0xa2 | 0xc8..=0xcf => Some(Effect::Plain),
            0x38 => self.skip(1).and_then(|_| self.plain(0)),
            0x3a => self.skip(1).and_then(|_| self.plain(1)),
            0x40..=0x4f => self.writes_register(),
            0x70..=0x73 | 0xa4 | 0xac | 0xba | 0xc2 | 0xc4..=0xc6 => self.plain(1),
            0x04..=0x0c | 0x0e | 0x0f | 0x20..=0x27 | 0x30..=0x3f | 0x78..=0x7b => None,
            0xa0 | 0xa1 | 0xa6..=0xaa | 0xb9 | 0xff => None,
            _ => self.plain(0),
        }
    }

    /// VEX and EVEX.
    fn vector(&mut self, prefix: u8) -> Option<Effect> {
        const VZERO: u8 = 0x77;
        let first = self
            .byte()
            .filter(|it| self.arch.is_wide() || *it >= 0xc0)?;
        let map = match prefix {
            0xc5 => 1,
            0xc4 => self.skip(1).map(|_| first & 0x1f)?,
            _ => self.skip(2).map(|_| first & 7)?,
        };
        match (map, self.byte()?) {
            (1, VZERO) => Some(Effect::Plain),
            (1, 0x70..=0x73 | 0xc2 | 0xc4..=0xc6) | (3, _) => self.plain(1),
            (1 | 2 | 5 | 6, _) => self.plain(0),
            _ => None,
        }
    }
}
