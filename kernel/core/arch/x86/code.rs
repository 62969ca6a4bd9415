// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The few x86 instructions that say where a frame is when no table does.

use super::Arch;

/// The bytes before an address, the nearest last.
pub type Before = [u8; 8];
/// The bytes from an address on.
pub type After = [u8; 8];
/// At how many places of an [`After`] a whole prologue fits.
pub const PROLOGUE_PLACES: u64 = 4;

/// Whether `before` can end in a call instruction.
#[inline(always)]
pub fn ends_in_call(before: &Before) -> bool {
    // e8, or ff /2 at the distance that its ModRM byte implies.
    matches!(
        before,
        [.., 0xe8, _, _, _, _]
            | [.., 0xff, 0x10..=0x13 | 0x16 | 0x17 | 0xd0..=0xd7]
            | [.., 0xff, 0x14 | 0x50..=0x53 | 0x55..=0x57, _]
            | [.., 0xff, 0x54, _, _]
            | [.., 0xff, 0x15 | 0x90..=0x93 | 0x95..=0x97, _, _, _, _]
            | [.., 0xff, 0x14 | 0x94, _, _, _, _, _]
    )
}

/// Whether `before` can end in a return instruction.
pub fn ends_in_return(before: &Before) -> bool {
    matches!(before, [.., 0xc3])
}

/// If `before` ends in a direct call, how far its target is from the return address.
pub fn direct_call_offset(before: &Before) -> Option<i32> {
    match *before {
        [.., 0xe8, a, b, c, d] => Some(i32::from_le_bytes([a, b, c, d])),
        _ => None,
    }
}

/// Whether `after` is a signal trampoline, which a handler returns to though no call precedes it.
pub fn returns_from_signal(after: &After) -> bool {
    matches!(
        after,
        // mov $15,%rax; syscall. On i386: [pop %eax;] mov $n,%eax; int $0x80.
        [0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f]
            | [0xb8, 15, 0, 0, 0, 0x0f, 0x05, _]
            | [0x58, 0xb8, 119, 0, 0, 0, 0xcd, 0x80]
            | [0xb8, 173, 0, 0, 0, 0xcd, 0x80, _]
    )
}

/// Whether [`sets_up_frame`] holds at any of the first `places` bytes of `after`, of which it tries
/// at most [`PROLOGUE_PLACES`].
pub fn sets_up_frame_within(arch: Arch, after: &After, places: u64) -> bool {
    let shifts = (0..places.min(PROLOGUE_PLACES)).map(|place| place.wrapping_mul(8) as u32);
    shifts
        .map(|shift| u64::from_le_bytes(*after).wrapping_shr(shift).to_le_bytes())
        .any(|after| sets_up_frame(arch, &after))
}

/// Whether `after` starts with `push %rbp; mov %rsp,%rbp`.
pub fn sets_up_frame(arch: Arch, after: &After) -> bool {
    matches!(
        (arch, after),
        (
            Arch::X86_64,
            [0x55, 0x48, 0x89, 0xe5, ..] | [0x55, 0x48, 0x8b, 0xec, ..]
        ) | (Arch::I386, [0x55, 0x89, 0xe5, ..] | [0x55, 0x8b, 0xec, ..])
    )
}

/// What a function has pushed since it was called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pushed {
    /// This many words, none of them the frame pointer.
    Words(u8),
    /// Only the frame pointer.
    FramePointer,
}

/// Recognises the instructions at which the frame pointer is still, or again, the caller's: those
/// of a prologue, a return and a PLT stub, for which some linkers write no table.
pub fn pushed_outside_frame(arch: Arch, before: &Before, after: &After) -> Option<Pushed> {
    if sets_up_frame(arch, after) {
        return Some(Pushed::Words(0));
    }
    Some(match (before, after) {
        // ret, and endbr at a function's start.
        (_, [0xc3, ..] | [0xf3, 0xc3, ..] | [0xf3, 0x0f, 0x1e, 0xfa | 0xfb, ..]) => {
            Pushed::Words(0)
        }
        ([.., 0x55], [0x48, 0x89, 0xe5, ..] | [0x48, 0x8b, 0xec, ..]) => Pushed::FramePointer,
        ([.., 0x55], [0x89, 0xe5, ..] | [0x8b, 0xec, ..]) => Pushed::FramePointer,
        // The first PLT stub: push GOT+8; jmp *GOT+16.
        ([_, _, 0xff, 0x35, ..], [0xff, 0x25, ..]) => Pushed::Words(2),
        (_, [0xff, 0x35, _, _, _, _, 0xff, 0x25]) => Pushed::Words(1),
        // Any other: jmp *GOT; push $n; jmp first.
        (_, [0xff, 0x25, ..] | [0xf2, 0xff, 0x25, ..]) => Pushed::Words(0),
        (_, [0x68, _, _, _, _, 0xe9, ..]) => Pushed::Words(0),
        ([_, _, _, 0x68, ..], [0xe9, ..]) => Pushed::Words(1),
        // mold's: mov $n,%r11d; jmp *GOT. Its first stub starts by pushing %r11.
        (_, [0x41, 0xbb, _, _, _, _, 0xff, 0x25]) => Pushed::Words(0),
        (_, [0x41, 0x53, 0xff, 0x35, ..]) => Pushed::Words(0),
        // _init and _fini, where each new process takes its first page fault:
        // sub $8,%rsp; [mov GOT,%rax; test; je; call *%rax;] add $8,%rsp; ret.
        (
            _,
            [0x48, 0x83, 0xec, 8, 0x48, 0x8b, 0x05, _] | [0x48, 0x83, 0xec, 8, 0x48, 0x83, 0xc4, 8],
        ) => Pushed::Words(0),
        ([.., 0x48, 0x83, 0xec, 8], [0x48, 0x8b, 0x05, ..]) => Pushed::Words(1),
        (
            _,
            [0x48, 0x85, 0xc0, 0x74, 2, 0xff, 0xd0, 0x48]
            | [0x74, 2, 0xff, 0xd0, 0x48, 0x83, 0xc4, 8],
        ) => Pushed::Words(1),
        (_, [0x48, 0x83, 0xc4, 8, 0xc3, ..]) => Pushed::Words(1),
        _ => return None,
    })
}
