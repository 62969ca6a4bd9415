// SPDX-License-Identifier: MIT
//! The x86-64 PLT stubs of a file, which have no symbols of their own.

use std::ops::Range;

use object::read::elf::{FileHeader, Rela, SectionHeader, SectionTable, Sym};
use object::{elf, LittleEndian as LE, ReadRef, SymbolIndex};
use rustc_hash::FxHashMap;

use crate::address::ElfAddress;
use crate::bytes::Bytes;

/// `jmp *DISTANCE(%rip)`, without its distance.
const JUMP: [u8; 2] = [0xff, 0x25];
const JUMP_BYTES: u64 = 6;

pub struct Stub<'a> {
    pub place: Range<ElfAddress>,
    pub target: Target<'a>,
}

#[derive(Clone, Copy)]
pub enum Target<'a> {
    Named(&'a [u8]),
    /// Whichever implementation the code at this address picks.
    Resolver(ElfAddress),
}

pub fn find<'a, H: FileHeader<Endian = LE>, R: ReadRef<'a>>(
    sections: &SectionTable<'a, H, R>,
    data: R,
) -> Vec<Stub<'a>> {
    let mut slots = FxHashMap::default();
    let mut stubs = Vec::new();
    for name in [".plt", ".plt.sec", ".plt.got", ".iplt"] {
        let Some((_, section)) = sections.section_by_name(LE, name.as_bytes()) else {
            continue;
        };
        let code = section.data(LE, data).unwrap_or_default();
        // Not every linker gives the size. A short stub is a jump and a two-byte no-op.
        let is_short = code.starts_with(&JUMP) && code.get(6..8) == Some(&[0x66, 0x90]);
        let size = if is_short { 8 } else { 16 };
        for (index, stub) in (0u64..).zip(code.chunks(size as usize)) {
            let start = section.sh_addr(LE).into().wrapping_add(index * size);
            slots.extend(slot(stub, start).map(|slot| {
                (
                    slot,
                    ElfAddress(start)..ElfAddress(start.wrapping_add(size)),
                )
            }));
        }
    }
    let table = sections
        .symbols(LE, data, elf::SHT_DYNSYM)
        .unwrap_or_default();
    let names = sections
        .section(table.string_section())
        .and_then(|section| section.data(LE, data));
    let names = Bytes(names.unwrap_or_default());
    // The second can be huge, and is needed only for stubs that the first leaves over.
    for name in [".rela.plt", ".rela.dyn"] {
        let section = sections
            .section_by_name(LE, name.as_bytes())
            .filter(|_| !slots.is_empty());
        let relocations = section.and_then(|(_, section)| section.rela(LE, data).ok()?);
        for rela in relocations.map_or(&[][..], |(relocations, _)| relocations) {
            let Some(place) = slots.remove(&rela.r_offset(LE).into()) else {
                continue;
            };
            let target = match table.symbol(SymbolIndex(rela.r_sym(LE, false) as usize)) {
                Ok(symbol) => Target::Named(names.at(symbol.st_name(LE) as usize).string()),
                Err(_) => Target::Resolver(ElfAddress(rela.r_addend(LE).into() as u64)),
            };
            stubs.push(Stub { place, target });
        }
    }
    stubs
}

/// The GOT slot that the stub at `start` jumps through.
fn slot(stub: &[u8], start: u64) -> Option<u64> {
    let jump = stub.windows(2).position(|opcode| opcode == JUMP)?;
    let distance = Bytes(stub).at(jump + JUMP.len()).u32()? as i32;
    Some(
        start
            .wrapping_add(jump as u64 + JUMP_BYTES)
            .wrapping_add_signed(distance.into()),
    )
}
