// SPDX-License-Identifier: GPL-2.0 OR MIT

//! ELF program and section headers.

use super::super::arch::{Arch, SHT_UNWIND};
use super::reader::{Cursor, Reader, Region};
use super::{Budget, Error, Source};

const PT_LOAD: u32 = 1;
const PT_NOTE: u32 = 4;
const PT_GNU_EH_FRAME: u32 = 0x6474_e550;
const PT_GNU_SFRAME: u32 = 0x6474_e554;
const PF_X: u32 = 1;
const SHT_PROGBITS: u32 = 1;
const SHF_ALLOC: u64 = 2;
const SHF_EXECINSTR: u64 = 4;
/// `PN_XNUM` and `SHN_XINDEX`: the real number is in the first section header.
const EXTENDED: u32 = 0xffff;
/// What decoding a program or section header costs.
const HEADER_UNITS: u32 = 50;
/// The bytes of program headers that are read at once. Most files' take two such reads.
const HEADERS_WINDOW: usize = 448;

/// What differs between the two ELF classes.
struct Class {
    id: u8,
    header_size: u64,
    segment_size: u64,
    section_size: u64,
}

const fn class(arch: Arch) -> Class {
    match arch {
        Arch::WIDE => Class {
            id: 2,
            header_size: 64,
            segment_size: 56,
            section_size: 64,
        },
        Arch::NARROW => Class {
            id: 1,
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

/// What [`place`] finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placed {
    /// The source is no ELF image for this processor.
    NoImage,
    /// It loads no code there.
    NoCode,
    /// The range starts at this offset in the image.
    At(u64),
}

/// Finds the code that an image loads into `range`, whose addresses count from its header.
#[inline(never)]
pub fn place(
    source: &mut impl Source,
    budget: &mut Budget,
    arch: Arch,
    range: core::ops::Range<u64>,
) -> Result<Placed, Error> {
    let reader = &mut Reader { source, budget };
    let Some(elf) = Elf::read(reader, arch)? else {
        return Ok(Placed::NoImage);
    };
    let mut header_address = None;
    let found = elf.find_segment(
        reader,
        |_,
         Segment {
             kind,
             flags,
             extent,
         }| {
            if kind != PT_LOAD {
                return Ok(None);
            }
            let first = *header_address.get_or_insert(extent.address.wrapping_sub(extent.offset));
            let start = extent.address.wrapping_sub(first);
            let overlaps = start < range.end && range.start < start.saturating_add(extent.len);
            let offset = extent.offset.wrapping_add(range.start).wrapping_sub(start);
            Ok((overlaps && flags & PF_X != 0).then_some(Placed::At(offset)))
        },
    )?;
    Ok(found.unwrap_or(Placed::NoCode))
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
        if cursor.u16()? != arch.elf_machine() {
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
        self.find_segment(
            reader,
            |_,
             Segment {
                 kind,
                 flags,
                 extent,
             }| {
                let holds_code =
                    code >= extent.offset && code.wrapping_sub(extent.offset) < extent.len;
                match kind {
                    PT_LOAD if holds_code && flags & PF_X != 0 => layout.code = extent.region()?,
                    PT_GNU_EH_FRAME => layout.eh_frame_hdr = extent.region()?,
                    PT_GNU_SFRAME => layout.sframe = extent.region()?,
                    _ => {}
                }
                Ok(None::<()>)
            },
        )?;
        Ok(layout)
    }

    /// The first thing that `search` finds in a segment of notes.
    pub(super) fn find_in_notes<S: Source, T>(
        &self,
        reader: &mut Reader<'_, S>,
        mut search: impl FnMut(&mut Reader<'_, S>, Region) -> Result<Option<T>, Error>,
    ) -> Result<Option<T>, Error> {
        self.find_segment(reader, |reader, segment| match segment.kind {
            PT_NOTE => search(reader, segment.extent.region()?),
            _ => Ok(None),
        })
    }

    /// From `address` to the end of the loaded segment that holds it.
    pub(super) fn loaded_from(
        &self,
        reader: &mut Reader<'_, impl Source>,
        address: u64,
    ) -> Result<Region, Error> {
        let found = self.find_segment(reader, |_, Segment { kind, extent, .. }| {
            let skipped = address.wrapping_sub(extent.address);
            if kind != PT_LOAD || skipped >= extent.len {
                return Ok(None);
            }
            let offset = extent.offset.saturating_add(skipped);
            Region::new(offset, extent.len.wrapping_sub(skipped), address).map(Some)
        })?;
        found.ok_or(Error::Bad)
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
            if matches!(section.kind, SHT_PROGBITS | SHT_UNWIND)
                && section.flags & (SHF_ALLOC | SHF_EXECINSTR) == SHF_ALLOC
                && name.wrapping_add(NAME.len() as u64) <= names.len
                && reader.array(names.offset.saturating_add(name))? == NAME
            {
                return section.extent.region().map(Some);
            }
        }
        Ok(None)
    }

    /// The first thing that `search` finds in a program header.
    #[inline(always)]
    fn find_segment<S: Source, T>(
        &self,
        reader: &mut Reader<'_, S>,
        mut search: impl FnMut(&mut Reader<'_, S>, Segment) -> Result<Option<T>, Error>,
    ) -> Result<Option<T>, Error> {
        let size = class(self.arch).segment_size;
        let end = self
            .segments
            .offset_of(self.segments.count)
            .min(reader.source.size());
        let (mut buffer, mut cursor) =
            ([0; HEADERS_WINDOW], Cursor::new(&[], self.segments.offset));
        for _ in 0..self.segments.count {
            reader.budget.spend(HEADER_UNITS)?;
            if (cursor.rest().len() as u64) < size {
                cursor = reader.window(cursor.position(), end, &mut buffer)?;
            }
            if let Some(found) = search(reader, self.segment(cursor)?)? {
                return Ok(Some(found));
            }
            cursor.skip(self.segments.stride.into());
        }
        Ok(None)
    }

    #[inline(always)]
    fn segment(&self, mut cursor: Cursor<'_>) -> Result<Segment, Error> {
        let (kind, flags, offset, address, len);
        match self.arch {
            Arch::WIDE => {
                (kind, flags) = (cursor.u32()?, cursor.u32()?);
                (offset, address) = (cursor.u64()?, cursor.u64()?);
                cursor.skip(8); // p_paddr
                len = cursor.u64()?;
            }
            Arch::NARROW => {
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
        reader.budget.spend(HEADER_UNITS)?;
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
