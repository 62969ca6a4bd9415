// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The rules that nearly all frames follow, packed into 24 bits.

use super::super::{
    arch::{Arch, Exit},
    table::{Cfa, Register, Row},
};

const SIZE_MASK: u32 = 0xffff;
const FP_GAP_SHIFT: u32 = 16;
const FP_GAP_MAX: u32 = 0x3f;
const GUESS: u32 = 1 << 22;
const FROM_FP: u32 = 1 << 23;
/// No frame pointer can be saved in the return address's own place.
const FP_UNCHANGED: u32 = 0;
/// The gap of a function that keeps a frame pointer.
const FP_FIRST: u32 = 1;

// The last gaps of a rule that no table gave. It never has none, so the warm loop looks closer.
const UNPROVEN: u32 = 61;
const REALIGNED: u32 = 62;
const CODE_FP_UNCHANGED: u32 = 63;

fn words(arch: Arch, bytes: i32) -> Option<u32> {
    let (bytes, word) = (u32::try_from(bytes).ok()?, arch.word() as u32);
    (bytes.checked_rem(word)? == 0).then_some(bytes.checked_div(word)?)
}

/// The bits of a rule for a frame address that is `bytes` above its base.
fn size_bits(arch: Arch, bytes: i32) -> Option<u32> {
    words(arch, bytes).filter(|size| (1..=SIZE_MASK).contains(size))
}

/// The gap of a frame pointer that is saved at `offset` from the frame address.
fn gap_of(arch: Arch, offset: i32, largest: u32) -> Option<u32> {
    let gap = words(arch, arch.return_address_offset().checked_sub(offset)?);
    gap.filter(|gap| (1..=largest).contains(gap))
}

/// A step that needs only the stack and frame pointers. With `w` the word size, and
/// `ra` the place where a call leaves its return address:
///
/// ```text
/// cfa = (sp or fp) + size * w        sp' = cfa
/// ip' = *ra                          fp' = fp or *(ra - gap * w)
/// ```
///
/// A rule that ends the walk has `cfa = sp`, so the warm loop's check that the stack grows
/// catches it for free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule(u32);

impl Rule {
    /// A table says that this frame has no caller.
    pub const OUTERMOST: Self = Self(1 << FP_GAP_SHIFT);
    /// A "return address" on a function's first byte that no call left: `makecontext` put it there.
    pub const PLANTED: Self = Self(2 << FP_GAP_SHIFT);
    /// No method that is turned on covers this code.
    pub const NONE: Self = Self(3 << FP_GAP_SHIFT);
    /// A table says that this function keeps a frame pointer.
    pub const FRAMED: Self = Self(2 | FROM_FP | FP_FIRST << FP_GAP_SHIFT);
    /// No table covers this code, but it shows that it keeps a frame pointer.
    pub const FRAME_POINTER: Self = Self(Self::FRAMED.0 | GUESS);
    /// Neither a table nor the code says anything; assume that it keeps a frame pointer.
    pub const UNPROVEN: Self = Self::by_code(0, UNPROVEN);

    const fn by_code(frame: u32, gap: u32) -> Self {
        Self(frame | GUESS | gap << FP_GAP_SHIFT)
    }

    /// No table covers this code, but it has pushed `words` words since its call, the first being
    /// the frame pointer if `fp_pushed`.
    pub fn guess(words: u8, fp_pushed: bool) -> Self {
        let gap = if fp_pushed {
            FP_FIRST
        } else {
            CODE_FP_UNCHANGED
        };
        Self::by_code(u32::from(words).wrapping_add(1), gap)
    }

    /// The packed form of `exit`, if it has one.
    pub fn from_exit(exit: Exit, arch: Arch) -> Option<Self> {
        match exit {
            Exit::Realigned(at) => Some(Self::by_code(
                size_bits(arch, at.checked_neg()?)?,
                REALIGNED,
            )),
            Exit::Direct {
                from_fp,
                offset,
                saved_fp,
            } => {
                let gap =
                    saved_fp.map_or(Some(CODE_FP_UNCHANGED), |at| gap_of(arch, at, UNPROVEN - 1));
                let base = if from_fp { FROM_FP } else { 0 };
                Some(Self::by_code(size_bits(arch, offset)? | base, gap?))
            }
        }
    }

    /// The packed form of `row`, if it has one.
    #[inline]
    pub fn from_row(row: &Row, arch: Arch) -> Option<Self> {
        let column = |number: u8| row.registers.get(usize::from(number)).copied();
        match column(row.return_column)? {
            Register::Undefined => return Some(Self::OUTERMOST),
            Register::AtCfa(offset) if offset == arch.return_address_offset() => {}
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
        let gap = match column(arch.fp())? {
            Register::Same => FP_UNCHANGED,
            Register::AtCfa(offset) => gap_of(arch, offset, FP_GAP_MAX)?,
            _ => return None,
        };
        Some(Self(size_bits(arch, offset)? | base | gap << FP_GAP_SHIFT))
    }

    #[inline(always)]
    pub(super) const fn from_bits(bits: u32) -> Self {
        Self(bits & 0xff_ffff)
    }

    pub(super) const fn bits(self) -> u32 {
        self.0
    }

    /// Whether the rule rests on the code or on convention, instead of a table.
    pub const fn is_guess(self) -> bool {
        self.0 & GUESS != 0
    }

    #[inline(always)]
    const fn gap(self) -> u32 {
        self.0 >> FP_GAP_SHIFT & FP_GAP_MAX
    }

    /// Whether it only moves the stack pointer, which is always up.
    #[inline(always)]
    pub const fn is_plain(self) -> bool {
        self.0 & (FROM_FP | GUESS | FP_GAP_MAX << FP_GAP_SHIFT) == 0
    }

    /// Whether a table gave it, with a frame address that does not need the frame pointer.
    #[inline(always)]
    pub const fn is_by_sp(self) -> bool {
        self.0 & (FROM_FP | GUESS) == 0
    }

    /// For a rule from a table, how far below the return address the frame pointer is saved.
    #[inline(always)]
    pub const fn gap_bytes(self, arch: Arch) -> u64 {
        (self.gap() as u64).wrapping_mul(arch.word())
    }

    /// Whether it rests on convention alone.
    #[inline(always)]
    pub const fn is_unproven(self) -> bool {
        self.is_guess() && self.gap() == UNPROVEN
    }

    /// For a realigned frame, how far below the frame pointer its address is kept.
    pub fn realigned(self, arch: Arch) -> Option<u64> {
        (self.is_guess() && self.gap() == REALIGNED).then(|| self.cfa(arch, 0, 0))
    }

    /// Whether it may be that of a function that keeps a frame pointer.
    pub fn is_framed(self) -> bool {
        self == Self::FRAMED
            || self.is_guess() && matches!(self.gap(), FP_FIRST | UNPROVEN | REALIGNED)
    }

    /// Whether the frame pointer is just where a proven rule has its caller's saved. Those are two
    /// witnesses, and the rule needs no other check.
    #[inline(always)]
    pub fn agrees(self, arch: Arch, sp: u64, fp: u64) -> bool {
        self.gap() == FP_FIRST && self.cfa(arch, sp, fp) == arch.cfa_by_frame_pointer(fp)
    }

    /// Whether a rule that no table gave can be used without a look at the mapping.
    pub fn is_witnessed(self, arch: Arch, sp: u64, fp: u64) -> bool {
        matches!(self.gap(), FP_FIRST | UNPROVEN)
            && self.cfa(arch, sp, fp) == arch.cfa_by_frame_pointer(fp)
    }

    /// What can be kept of a rule for code that may be rewritten: that this frame had a frame
    /// pointer, and its size. Other code in its place then fails [`Rule::is_witnessed`].
    pub fn witnessed(self, arch: Arch, sp: u64, fp: u64) -> Option<Self> {
        let size = i32::try_from(arch.cfa_by_frame_pointer(fp).checked_sub(sp)?).ok()?;
        let holds = self.is_unproven() || self.is_guess() && self.agrees(arch, sp, fp);
        Some(Self::by_code(
            size_bits(arch, size).filter(|_| holds)?,
            self.gap(),
        ))
    }

    /// The frame address.
    #[inline(always)]
    pub fn cfa(self, arch: Arch, sp: u64, fp: u64) -> u64 {
        let base = if self.0 & FROM_FP == 0 { sp } else { fp };
        base.wrapping_add(u64::from(self.0 & SIZE_MASK).wrapping_mul(arch.word()))
    }

    /// Where the caller's frame pointer is, unless it is unchanged.
    pub fn saved_fp(self, arch: Arch, cfa: u64) -> Option<u64> {
        self.gap_below(arch, cfa)
            .filter(|_| !self.is_guess() || self.gap() != CODE_FP_UNCHANGED)
    }

    /// The same for a rule from a table. For any other it is some address.
    #[inline(always)]
    pub fn gap_below(self, arch: Arch, cfa: u64) -> Option<u64> {
        let gap = self.gap_bytes(arch);
        (gap != 0).then(|| arch.return_address_at(cfa).wrapping_sub(gap))
    }
}
