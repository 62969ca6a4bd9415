// SPDX-License-Identifier: GPL-2.0

//! The limits in docs/tables.md that gimli does not have, told from gimli's parse alone.

use crate::support::oracle::{Fde, Oracle};
use gimli::CallFrameInstruction as Instruction;
use ustack_core::arch::Arch;

type Instructions = Vec<Instruction<usize>>;

/// The instructions of the CIE and of the FDE, up to any that gimli refuses.
fn programs<'a>(oracle: &Oracle<'a>, fde: &Fde<'a>) -> [Instructions; 2] {
    let (section, bases) = (&oracle.section, &oracle.bases);
    [
        fde.cie().instructions(section, bases),
        fde.instructions(section, bases),
    ]
    .map(|program| program.map_while(Result::ok).collect())
}

/// Where we follow libgcc and the assemblers, and gimli reads the bytes another way.
pub fn read_differently<'a>(oracle: &Oracle<'a>, fde: &Fde<'a>) -> bool {
    let [initial, _] = programs(oracle, fde);
    // Version 4 has two more fields, which gimli expects only in `.debug_frame`.
    fde.cie().version() == 4
        // gimli takes an undefined frame address for register 0.
        || !initial.iter().any(|it| matches!(it, Instruction::DefCfa { .. }))
        // A CIE has no location to move, and no caller's state to remember.
        || initial.iter().any(|it| {
            matches!(
                it,
                Instruction::SetLoc { .. }
                    | Instruction::AdvanceLoc { .. }
                    | Instruction::RememberState
            )
        })
}

pub fn fields_fit(arch: Arch, section: &[u8], fde: &Fde<'_>) -> bool {
    let cie = fde.cie();
    let indirect = cie
        .fde_address_encoding()
        .is_some_and(|it| it.is_indirect());
    let letters = section[cie.offset() + 9..]
        .iter()
        .take_while(|it| **it != 0);
    // The fields surely fit one read if the CIE does, or has no repeated or long ones.
    let short = cie.entry_len() <= 52
        || (letters.count() <= 2 && cie.personality().is_none() && section[cie.offset()] != 0xff);
    short
        && !indirect
        && u32::try_from(cie.code_alignment_factor()).is_ok()
        && i32::try_from(cie.data_alignment_factor()).is_ok()
        && cie.return_address_register().0 <= arch.ip().into()
        && u32::try_from(fde.len()).is_ok()
}

pub fn program_fits<'a>(arch: Arch, oracle: &Oracle<'a>, fde: &Fde<'a>) -> bool {
    let fits = |value: i128| i32::try_from(value).is_ok();
    let scaled =
        |value: i128| fits(value) && fits(value * i128::from(fde.cie().data_alignment_factor()));
    let tracked = |register: gimli::Register| register.0 <= arch.ip().into();
    programs(oracle, fde)
        .into_iter()
        .flatten()
        .all(|it| match it {
            Instruction::DefCfa { register, offset } => tracked(register) && fits(offset.into()),
            Instruction::DefCfaSf {
                register,
                factored_offset,
            } => tracked(register) && scaled(factored_offset.into()),
            Instruction::DefCfaRegister { register } => tracked(register),
            Instruction::DefCfaOffset { offset } => fits(offset.into()),
            Instruction::Offset {
                factored_offset, ..
            }
            | Instruction::ValOffset {
                factored_offset, ..
            } => scaled(factored_offset.into()),
            Instruction::DefCfaOffsetSf { factored_offset }
            | Instruction::OffsetExtendedSf {
                factored_offset, ..
            }
            | Instruction::ValOffsetSf {
                factored_offset, ..
            } => scaled(factored_offset.into()),
            _ => true,
        })
}
