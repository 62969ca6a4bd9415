// SPDX-License-Identifier: GPL-2.0 OR MIT

//! ELF program and section headers.

use super::super::arch::Arch;
use super::reader::{Cursor, Reader, Region};
use super::{Error, Source};

const PT_LOAD: u32 = 1;
const PT_NOTE: u32 = 4;
const PT_GNU_EH_FRAME: u32 = 0x6474_e550;
const PT_GNU_SFRAME: u32 = 0x6474_e554;
const PF_X: u32 = 1;
const SHT_PROGBITS: u32 = 1;
const SHT_X86_64_UNWIND: u32 = 0x7000_0001;
const SHF_ALLOC: u64 = 2;
const SHF_EXECINSTR: u64 = 4;
/// `PN_XNUM` and `SHN_XINDEX`: the real number is in the first section header.
const EXTENDED: u32 = 0xffff;

/// What differs between the two ELF classes.
struct Class {
    id: u8,
    machine: u16,
    header_size: u64,
    segment_size: u64,
    section_size: u64,
}

const fn class(arch: Arch) -> Class {
    match arch {
        Arch::X86_64 => Class {
            id: 2,
            machine: 62,
            header_size: 64,
            segment_size: 56,
            section_size: 64,
        },
        Arch::I386 => Class {
            id: 1,
            machine: 3,
            header_size: 52,
            segment_size: 32,
            section_size: 40,
        },
    }
}

/// An array of program or section headers.
#[derive(Clone, Copy)]
struct Headers {
    offset: u64,
    stride: u16,
    count: u32,
}

impl Headers {
    #[inline]
    fn offset_of(&self, index: u32) -> u64 {
        let distance = u64::from(index).wrapping_mul(self.stride.into());
        self.offset.saturating_add(distance)
    }
}

/// The part of a segment or section that is in the file.
#[derive(Clone, Copy)]
struct Extent {
    offset: u64,
    len: u64,
    address: u64,
}

impl Extent {
    fn region(&self) -> Result<Region, Error> {
        Region::new(self.offset, self.len, self.address)
    }
}

struct Segment {
    kind: u32,
    flags: u32,
    extent: Extent,
}

struct Section {
    name: u32,
    kind: u32,
    flags: u64,
    extent: Extent,
    link: u32,
    info: u32,
}

/// What the program headers say about one piece of code. What is absent is empty.
pub(super) struct Layout {
    pub(super) code: Region,
    pub(super) eh_frame_hdr: Region,
    pub(super) sframe: Region,
}

/// `e_entry` of a 64-bit file.
pub(super) fn entry_point(reader: &mut Reader<'_, impl Source>) -> Result<u64, Error> {
    reader.array(24).map(u64::from_le_bytes)
}

/// The file header.
pub(super) struct Elf {
    arch: Arch,
    segments: Headers,
    sections: Headers,
    names_section: u32,
}

impl Elf {
    /// `None` if this is not an ELF file for `arch`.
    pub(super) fn read(
        reader: &mut Reader<'_, impl Source>,
        arch: Arch,
    ) -> Result<Option<Self>, Error> {
        let class = class(arch);
        if reader.source.size() < class.header_size {
            return Ok(None);
        }
        let mut buffer = [0; 64];
        let mut cursor = reader.window(0, class.header_size, &mut buffer)?;
        const LITTLE_ENDIAN: u8 = 1;
        if cursor.array()? != [0x7f, b'E', b'L', b'F', class.id, LITTLE_ENDIAN] {
            return Ok(None);
        }
        cursor.skip(12); // The rest of e_ident, and e_type.
        if cursor.u16()? != class.machine {
            return Ok(None);
        }
        cursor.skip(arch.word().wrapping_add(4)); // e_version, e_entry
        let segments_offset = cursor.unsigned(arch.word())?;
        let sections_offset = cursor.unsigned(arch.word())?;
        cursor.skip(6); // e_flags, e_ehsize
        let mut headers = |offset| {
            Ok(Headers {
                offset,
                stride: cursor.u16()?,
                count: cursor.u16()?.into(),
            })
        };
        let mut elf = Self {
            arch,
            segments: headers(segments_offset)?,
            sections: headers(sections_offset)?,
            names_section: cursor.u16()?.into(),
        };
        if elf.segments.count != 0 && u64::from(elf.segments.stride) < class.segment_size {
            return Err(Error::Bad);
        }
        if elf.segments.count == EXTENDED {
            elf.segments.count = elf.section(reader, 0)?.info;
        }
        Ok(Some(elf))
    }

    /// Finds the executable segment that holds file offset `code`, and the tables' segments.
    pub(super) fn layout(
        &self,
        reader: &mut Reader<'_, impl Source>,
        code: u64,
    ) -> Result<Layout, Error> {
        let mut layout = Layout {
            code: Region::EMPTY,
            eh_frame_hdr: Region::EMPTY,
            sframe: Region::EMPTY,
        };
        for index in 0..self.segments.count {
            let Segment {
                kind,
                flags,
                extent,
            } = self.segment(reader, index)?;
            let holds_code = code >= extent.offset && code.wrapping_sub(extent.offset) < extent.len;
            match kind {
                PT_LOAD if holds_code && flags & PF_X != 0 => layout.code = extent.region()?,
                PT_GNU_EH_FRAME => layout.eh_frame_hdr = extent.region()?,
                PT_GNU_SFRAME => layout.sframe = extent.region()?,
                _ => {}
            }
        }
        Ok(layout)
    }

    /// The first thing that `search` finds in a segment of notes.
    pub(super) fn find_in_notes<S: Source, T>(
        &self,
        reader: &mut Reader<'_, S>,
        mut search: impl FnMut(&mut Reader<'_, S>, Region) -> Result<Option<T>, Error>,
    ) -> Result<Option<T>, Error> {
        for index in 0..self.segments.count {
            let Segment { kind, extent, .. } = self.segment(reader, index)?;
            if kind != PT_NOTE {
                continue;
            }
            if let Some(found) = search(reader, extent.region()?)? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// From `address` to the end of the loaded segment that holds it.
    pub(super) fn loaded_from(
        &self,
        reader: &mut Reader<'_, impl Source>,
        address: u64,
    ) -> Result<Region, Error> {
        for index in 0..self.segments.count {
            let Segment { kind, extent, .. } = self.segment(reader, index)?;
            let skipped = address.wrapping_sub(extent.address);
            if kind == PT_LOAD && skipped < extent.len {
                let offset = extent.offset.saturating_add(skipped);
                return Region::new(offset, extent.len.wrapping_sub(skipped), address);
            }
        }
        Err(Error::Bad)
    }

    /// The `.eh_frame` section. A program runs without section headers, so damaged ones only
    /// mean that there is none.
    pub(super) fn eh_frame_section(
        &self,
        reader: &mut Reader<'_, impl Source>,
    ) -> Result<Option<Region>, Error> {
        match self.find_eh_frame_section(reader) {
            Err(Error::Bad) => Ok(None),
            result => result,
        }
    }

    fn find_eh_frame_section(
        &self,
        reader: &mut Reader<'_, impl Source>,
    ) -> Result<Option<Region>, Error> {
        const NAME: [u8; 10] = *b".eh_frame\0";
        let (mut count, mut names) = (self.sections.count.into(), self.names_section);
        if count == 0 {
            count = self.section(reader, 0)?.extent.len;
        }
        if names == EXTENDED {
            names = self.section(reader, 0)?.link;
        }
        let names = self.section(reader, names)?.extent;
        for index in 1..u32::try_from(count).unwrap_or(0) {
            let section = self.section(reader, index)?;
            let name = u64::from(section.name);
            if matches!(section.kind, SHT_PROGBITS | SHT_X86_64_UNWIND)
                && section.flags & (SHF_ALLOC | SHF_EXECINSTR) == SHF_ALLOC
                && name.wrapping_add(NAME.len() as u64) <= names.len
                && reader.array(names.offset.saturating_add(name))? == NAME
            {
                return section.extent.region().map(Some);
            }
        }
        Ok(None)
    }

    #[inline]
    fn segment(&self, reader: &mut Reader<'_, impl Source>, index: u32) -> Result<Segment, Error> {
        let at = self.segments.offset_of(index);
        let (kind, flags, offset, address, len);
        match self.arch {
            Arch::X86_64 => {
                let bytes = reader.array::<40>(at)?;
                let mut cursor = Cursor::new(&bytes, at);
                (kind, flags) = (cursor.u32()?, cursor.u32()?);
                (offset, address) = (cursor.u64()?, cursor.u64()?);
                cursor.skip(8); // p_paddr
                len = cursor.u64()?;
            }
            Arch::I386 => {
                let bytes = reader.array::<28>(at)?;
                let mut cursor = Cursor::new(&bytes, at);
                kind = cursor.u32()?;
                (offset, address) = (cursor.unsigned(4)?, cursor.unsigned(4)?);
                cursor.skip(4); // p_paddr
                len = cursor.unsigned(4)?;
                cursor.skip(4); // p_memsz
                flags = cursor.u32()?;
            }
        }
        let extent = Extent {
            offset,
            len,
            address,
        };
        Ok(Segment {
            kind,
            flags,
            extent,
        })
    }

    fn section(&self, reader: &mut Reader<'_, impl Source>, index: u32) -> Result<Section, Error> {
        let size = class(self.arch).section_size;
        if self.sections.offset == 0 || u64::from(self.sections.stride) < size {
            return Err(Error::Bad);
        }
        let word = self.arch.word();
        let start = self.sections.offset_of(index);
        let mut buffer = [0; 48];
        let mut cursor = reader.window(start, start.saturating_add(size), &mut buffer)?;
        Ok(Section {
            name: cursor.u32()?,
            kind: cursor.u32()?,
            flags: cursor.unsigned(word)?,
            extent: Extent {
                address: cursor.unsigned(word)?,
                offset: cursor.unsigned(word)?,
                len: cursor.unsigned(word)?,
            },
            link: cursor.u32()?,
            info: cursor.u32()?,
        })
    }
}
