// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The rules that nearly all frames follow, packed into 24 bits.

use super::super::{
    arch::Arch,
    table::{Cfa, Register, Row},
};

const SLOT_SHIFT: u32 = 8;
const SLOT_MAX: u32 = 0x3f;
const GUESS: u32 = 1 << 14;
const FROM_FP: u32 = 1 << 15;
const SIZE_SHIFT: u32 = 16;
/// The return address's own slot, which no saved frame pointer can share.
const FP_UNCHANGED: u32 = 0;

/// A step that needs only the stack and frame pointers. With `w` the word size:
///
/// ```text
/// cfa = (sp or fp) + size * w        sp' = cfa
/// ip' = *(cfa - w)                   fp' = fp or *(cfa - w - slot * w)
/// ```
///
/// A rule that ends the walk has `cfa = sp`, so the warm loop's check that the stack grows
/// catches it for free. The low 8 bits are not part of the rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule(u32);

impl Rule {
    /// A table says that this frame has no caller.
    pub const OUTERMOST: Self = Self(1 << SLOT_SHIFT);
    /// A "return address" on a function's first byte that no call left: `makecontext` put it there.
    pub const PLANTED: Self = Self(2 << SLOT_SHIFT);
    /// No method that is turned on covers this code.
    pub const NONE: Self = Self(3 << SLOT_SHIFT);
    /// No table covers this code; assume that it keeps a frame pointer.
    pub const FRAME_POINTER: Self = Self(2 << SIZE_SHIFT | FROM_FP | GUESS | 1 << SLOT_SHIFT);

    /// No table covers this code, but it has pushed `words` words since its call, the first being
    /// the frame pointer if `fp_pushed`.
    pub fn guess(words: u8, fp_pushed: bool) -> Self {
        let slot = if fp_pushed { 1 } else { FP_UNCHANGED };
        Self(u32::from(words).wrapping_add(1) << SIZE_SHIFT | GUESS | slot << SLOT_SHIFT)
    }

    /// The packed form of `row`, if it has one.
    pub fn from_row(row: &Row, arch: Arch) -> Option<Self> {
        let column = |number: u8| row.registers.get(usize::from(number)).copied();
        let words = |bytes: i32| {
            let bytes = u32::try_from(bytes).ok()?;
            let word = arch.word() as u32;
            (bytes.checked_rem(word)? == 0).then_some(bytes.checked_div(word)?)
        };
        match column(row.return_column)? {
            Register::Undefined => return Some(Self::OUTERMOST),
            Register::AtCfa(offset) if words(offset.checked_neg()?)? == 1 => {}
            _ => return None,
        }
        if row.signal_frame || column(arch.sp())? != Register::Same {
            return None;
        }
        let (base, offset) = match row.cfa {
            Cfa::Register(number, offset) if number == arch.sp() => (0, offset),
            Cfa::Register(number, offset) if number == arch.fp() => (FROM_FP, offset),
            _ => return None,
        };
        let size = u16::try_from(words(offset)?)
            .ok()
            .filter(|size| *size != 0)?;
        let slot = match column(arch.fp())? {
            Register::Same => FP_UNCHANGED,
            Register::AtCfa(offset) => {
                let slot = words(offset.checked_neg()?)?.checked_sub(1);
                slot.filter(|slot| (1..=SLOT_MAX).contains(slot))?
            }
            _ => return None,
        };
        Some(Self(
            u32::from(size) << SIZE_SHIFT | base | slot << SLOT_SHIFT,
        ))
    }

    #[inline(always)]
    pub(super) const fn from_bits(bits: u32) -> Self {
        Self(bits & !0xff)
    }

    pub(super) const fn bits(self) -> u32 {
        self.0
    }

    /// Whether the rule rests on convention instead of a table.
    pub const fn is_guess(self) -> bool {
        self.0 & GUESS != 0
    }

    /// The frame address.
    #[inline(always)]
    pub fn cfa(self, arch: Arch, sp: u64, fp: u64) -> u64 {
        let base = if self.0 & FROM_FP == 0 { sp } else { fp };
        base.wrapping_add(u64::from(self.0 >> SIZE_SHIFT).wrapping_mul(arch.word()))
    }

    /// Where the caller's frame pointer is, unless it is unchanged.
    #[inline(always)]
    pub fn saved_fp(self, arch: Arch, cfa: u64) -> Option<u64> {
        let gap = u64::from(self.0 >> SLOT_SHIFT & SLOT_MAX).wrapping_mul(arch.word());
        (gap != 0).then(|| cfa.wrapping_sub(arch.word()).wrapping_sub(gap))
    }
}
