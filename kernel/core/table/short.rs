// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The short forms of call-frame instructions, and whole runs of them.
//!
//! A *pair* is an advance and a new frame offset. The longest programs are thousands of pairs, one
//! for each argument that a function pushes.

use super::op;

/// What it costs to take eight pairs in their shortest form, two, and one in any form.
const EIGHT_UNITS: u32 = 40;
const TWO_UNITS: u32 = 18;
const ONE_UNITS: u32 = 56;
/// Enough to pop and restore every register that a function saves.
const MAX_EPILOGUE_STEPS: usize = 16;

/// Two pairs in their shortest form, with no operands; and the bits of the operands.
const TWO: u64 = u64::from_le_bytes([
    op::ADVANCE_LOC,
    op::DEF_CFA_OFFSET,
    0,
    op::ADVANCE_LOC,
    op::DEF_CFA_OFFSET,
    0,
    0,
    0,
]);
const ADVANCES: u64 = 0x0000_3f00_003f;
const OFFSETS: u64 = 0x7f00_007f_0000;
const SIX_BYTES: u64 = u64::MAX >> 16;

// Each of these gives how far the pairs advance, the last offset, and what follows them.

/// `TWOS` times two pairs in their shortest form. Up to four advances fit a byte together.
#[inline(always)]
fn shortest<const TWOS: usize>(bytes: &[u8]) -> Option<(u64, i32, &[u8])> {
    let (mut all, mut advances, mut last) = (0, 0_u64, 0);
    // Whole words are loaded, so two more bytes must be there.
    let mut rest = bytes.get(..const { 6 * TWOS + 2 })?;
    for _ in 0..TWOS {
        last = u64::from_le_bytes(*rest.first_chunk()?) ^ TWO;
        (all, advances) = (all | last, advances.wrapping_add(last & ADVANCES));
        rest = rest.get(6..)?;
    }
    if all & SIX_BYTES & !(ADVANCES | OFFSETS) != 0 {
        return None;
    }
    let advance = (advances & 0xff).wrapping_add(advances >> 24);
    Some((
        advance,
        ((last >> 40) as u8).into(),
        bytes.get(const { 6 * TWOS }..)?,
    ))
}

#[inline(always)]
fn one(bytes: &[u8]) -> Option<(u64, i32, &[u8])> {
    let (advance, rest) = advance(bytes)?;
    frame_offset(rest).map(|(offset, rest)| (advance, offset, rest))
}

/// The distance of an advance, and what follows it.
#[inline(always)]
pub(super) fn advance(bytes: &[u8]) -> Option<(u64, &[u8])> {
    match *bytes {
        [op @ op::ADVANCE_LOC..op::OFFSET, ref rest @ ..] => {
            Some(((op & op::OPERAND).into(), rest))
        }
        [op::ADVANCE_LOC1, by, ref rest @ ..] => Some((by.into(), rest)),
        [op::ADVANCE_LOC2, low, high, ref rest @ ..] => {
            Some((u16::from_le_bytes([low, high]).into(), rest))
        }
        _ => None,
    }
}

/// The same for a new frame offset.
#[inline(always)]
pub(super) fn frame_offset(bytes: &[u8]) -> Option<(i32, &[u8])> {
    match *bytes {
        [op::DEF_CFA_OFFSET, low @ ..0x80, ref rest @ ..] => Some((low.into(), rest)),
        [op::DEF_CFA_OFFSET, low, high @ ..0x80, ref rest @ ..] => {
            Some((i32::from(high) << 7 | i32::from(low & 0x7f), rest))
        }
        _ => None,
    }
}

#[inline(always)]
pub(super) fn starts_with_push(bytes: &[u8]) -> bool {
    matches!(advance(bytes), Some((_, [op::DEF_CFA_OFFSET, ..])))
}

/// Skips from a remembered state to where it is restored, if that is at most `ahead` on: nothing
/// between the two lasts. Returns what is left of both.
#[inline(always)]
pub(super) fn epilogue(mut bytes: &[u8], mut ahead: u64) -> Option<(&[u8], u64)> {
    for _ in 0..MAX_EPILOGUE_STEPS {
        if let Some((distance, rest)) = advance(bytes) {
            (bytes, ahead) = (rest, ahead.checked_sub(distance)?);
        }
        bytes = match *bytes {
            [op::DEF_CFA_OFFSET, ..] => frame_offset(bytes)?.1,
            [op::RESTORE_STATE, ref rest @ ..] => return Some((rest, ahead)),
            [op::RESTORE..=u8::MAX, ref rest @ ..]
            | [op::DEF_CFA, ..0x80, ..0x80, ref rest @ ..] => rest,
            _ => return None,
        };
    }
    None
}

/// Takes the pairs that advance by at most `ahead`. Returns what is left, and what that cost.
#[inline(always)]
pub(super) fn pushes<'a>(
    mut bytes: &'a [u8],
    ahead: &mut u64,
    offset: &mut i32,
) -> (&'a [u8], u32) {
    let (mut left, mut last, mut units) = (*ahead, *offset, 0_u32);
    macro_rules! take {
        ($pairs:expr, $cost:expr) => {
            match $pairs(bytes).filter(|(advance, ..)| *advance <= left) {
                Some((advance, offset, rest)) => {
                    (left, last, bytes) = (left.wrapping_sub(advance), offset, rest);
                    units = units.wrapping_add($cost);
                    true
                }
                None => false,
            }
        };
    }
    loop {
        while take!(shortest::<4>, EIGHT_UNITS) {}
        while take!(shortest::<1>, TWO_UNITS) {}
        if !take!(one, ONE_UNITS) {
            break;
        }
    }
    (*ahead, *offset) = (left, last);
    (bytes, units)
}
