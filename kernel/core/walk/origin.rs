// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Ties code that is not mapped plainly from an ELF file of its own to the image that it is from.
//!
//! A loader maps an image's header just before its code, and that says what belongs where.

use super::{
    super::{
        arch::Arch,
        cache::{Mapping, Origin},
        table::{place, Budget, Error, Placed, Source},
    },
    process::{Process, FAULT_COST},
};

/// How many mappings before the code its header may be.
const MAX_STEPS_BACK: u32 = 4;
/// What finding one of them costs, in budget units.
const STEP_BACK_COST: u32 = 1200;
const ELF_MAGIC: u32 = u32::from_le_bytes(*b"\x7fELF");

/// The part of a file from `base` on.
pub(super) struct Image<F> {
    pub(super) file: F,
    pub(super) base: u64,
}

impl<F: Source> Source for Image<F> {
    #[inline(always)]
    fn size(&self) -> u64 {
        self.file.size().saturating_sub(self.base)
    }

    #[inline(always)]
    fn read(&mut self, offset: u64, buffer: &mut [u8]) -> Result<(), Error> {
        self.file.read(offset.wrapping_add(self.base), buffer)
    }

    #[inline(always)]
    fn read_at_hand(&self, offset: u64, buffer: &mut [u8]) -> bool {
        offset
            .checked_add(self.base)
            .is_some_and(|offset| self.file.read_at_hand(offset, buffer))
    }
}

/// With the image, if that is in another file.
type Found<F> = (Origin, Option<Image<F>>);

/// The origin of `code`, whose own file is `own`.
#[cold]
pub(super) fn find<P: Process>(
    process: &P,
    budget: &mut Budget,
    arch: Arch,
    code: &Mapping,
    own: Option<&mut Image<P::File>>,
) -> Result<Found<P::File>, Error> {
    let mut otherwise = Origin::Generated;
    if let Some(own) = own {
        own.base = 0;
        if place(own, budget, arch, 0..0)? != Placed::NoImage {
            otherwise = Origin::Own;
        }
    }
    let mut candidate = process.code_at(code.start)?;
    for _ in 0..=MAX_STEPS_BACK {
        budget.spend(STEP_BACK_COST)?;
        let Some((header, file)) = candidate else {
            break;
        };
        if let Some(file) = file {
            // In memory first, so that no file of data is read for this.
            let magic = process.peek(Arch::NARROW, header.start);
            if magic == ELF_MAGIC.into() {
                return tie(budget, arch, code, &header, file, otherwise);
            }
            budget.spend(if magic == 0 { FAULT_COST } else { 0 })?;
        }
        candidate = process.mapping_before(header.start)?;
    }
    Ok((otherwise, None))
}

fn tie<F: Source>(
    budget: &mut Budget,
    arch: Arch,
    code: &Mapping,
    header: &Mapping,
    file: F,
    otherwise: Origin,
) -> Result<Found<F>, Error> {
    let base = header.offset;
    let mut image = Image { file, base };
    let range = code.start.wrapping_sub(header.start)..code.end.wrapping_sub(header.start);
    let offset = match place(&mut image, budget, arch, range) {
        Ok(Placed::At(offset)) => u32::try_from(offset).ok(),
        Err(Error::Budget) => return Err(Error::Budget),
        // What is wrong with a neighbour says nothing of this code.
        _ => None,
    };
    let same_file = header.file_identity == code.file_identity;
    Ok(match offset {
        Some(offset) if same_file && base.wrapping_add(offset.into()) == code.offset => {
            (Origin::Embedded(offset), None)
        }
        Some(offset) if otherwise == Origin::Generated => (Origin::Copied(offset), Some(image)),
        _ => (otherwise, None),
    })
}
