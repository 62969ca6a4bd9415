// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The GNU build ID of an ELF file.

use super::super::arch::Arch;
use super::elf::Elf;
use super::reader::{Cursor, Reader, Region};
use super::{Budget, Error, Source};

const NT_GNU_BUILD_ID: u32 = 3;
const OWNER: [u8; 4] = *b"GNU\0";
/// The sizes of a note's name and contents, and its type.
const NOTE_HEADER: u64 = 12;

/// Writes the file's build ID to `id` and returns its size, or 0 if it has none that fits.
pub fn build_id(
    source: &mut impl Source,
    budget: &mut Budget,
    id: &mut [u8],
) -> Result<usize, Error> {
    let reader = &mut Reader { source, budget };
    for arch in [Arch::WIDE, Arch::NARROW] {
        if let Some(elf) = Elf::read(reader, arch)? {
            let size = elf.find_in_notes(reader, |reader, notes| search(reader, notes, id))?;
            return Ok(size.unwrap_or(0));
        }
    }
    Ok(0)
}

fn search(
    reader: &mut Reader<'_, impl Source>,
    notes: Region,
    id: &mut [u8],
) -> Result<Option<usize>, Error> {
    let padded = |size: u32| u64::from(size).wrapping_add(3) & !3;
    let mut at = notes.start();
    while at.saturating_add(NOTE_HEADER) < notes.end() {
        let bytes = reader.array::<16>(at)?;
        let mut note = Cursor::new(&bytes, at);
        let (name_size, size, kind) = (note.u32()?, note.u32()?, note.u32()?);
        let contents = at
            .saturating_add(NOTE_HEADER)
            .saturating_add(padded(name_size));
        if kind == NT_GNU_BUILD_ID && name_size == 4 && note.array()? == OWNER {
            let Some(id) = id.get_mut(..size as usize) else {
                return Ok(None);
            };
            reader.fill(contents, id)?;
            return Ok(Some(id.len()));
        }
        at = contents.saturating_add(padded(size));
    }
    Ok(None)
}
