// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The way in: from a file and an offset in it to a row.

use super::super::arch::Arch;
use super::eh_frame::EhFrame;
use super::eh_frame_hdr::{self, SearchTable};
use super::elf::Elf;
use super::reader::{Reader, Region};
use super::{cfi, index, sframe, Budget, Error, Row, Shortcut, Source};

/// Where the tables of one code segment are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tables {
    code: Region,
    eh_frame: EhFrame,
    search_table: SearchTable,
    sframe: Region,
}

const _: () = assert!(core::mem::size_of::<Tables>() <= 72);

impl Tables {
    /// Reads the ELF headers. `None` if this is not an ELF file for `arch`, no executable segment
    /// holds file offset `code`, or there are no tables.
    pub fn locate(
        source: &mut impl Source,
        budget: &mut Budget,
        arch: Arch,
        code: u64,
    ) -> Result<Option<Self>, Error> {
        let found = Self::of_segment(source, budget, arch, code)?;
        Ok(found.filter(|tables| tables.sframe.len != 0 || tables.eh_frame.region.len != 0))
    }

    /// The same, but a segment without tables has empty ones.
    #[inline(never)]
    pub fn of_segment(
        source: &mut impl Source,
        budget: &mut Budget,
        arch: Arch,
        code: u64,
    ) -> Result<Option<Self>, Error> {
        let reader = &mut Reader { source, budget };
        let Some(elf) = Elf::read(reader, arch)? else {
            return Ok(None);
        };
        let layout = elf.layout(reader, code)?;
        if layout.code.len == 0 {
            return Ok(None);
        }

        let (mut address, mut search_table) = (None, SearchTable::NONE);
        if layout.eh_frame_hdr.len != 0 {
            let header = eh_frame_hdr::read(reader, arch, &layout.eh_frame_hdr)?;
            (address, search_table) = (Some(header.0), header.1);
        }
        // A scan needs the exact end, and only a section header gives that.
        let mut region = None;
        if search_table.is_empty() {
            region = elf.eh_frame_section(reader)?;
        }
        if let (None, Some(address)) = (region, address) {
            region = Some(elf.loaded_from(reader, address)?);
        }
        let eh_frame = match region {
            Some(region) if region.len != 0 => EhFrame::new(reader, arch, region)?,
            _ => EhFrame::none(arch),
        };
        Ok(Some(Self {
            code: layout.code,
            eh_frame,
            search_table,
            sframe: arch.sframe_abi().map_or(Region::EMPTY, |_| layout.sframe),
        }))
    }

    /// The offset and length in the file of all that lookups read.
    pub fn extents(&self) -> [(u64, u64); 3] {
        let extent = |region: Region| (region.start(), region.len.into());
        [
            self.search_table.extent(),
            extent(self.sframe),
            extent(self.eh_frame.region),
        ]
    }

    /// Whether file offset `code` is in the segment that these were located for.
    #[inline]
    pub fn covers(&self, code: u64) -> bool {
        self.code.holds(code)
    }

    /// Fills `row` from `.sframe` for the instruction at file offset `code`, which for a return
    /// address is the byte before it. `false` if no function covers it.
    ///
    /// The format tracks only the stack and frame pointers: other registers come out undefined.
    #[inline]
    pub fn sframe_row(
        &self,
        source: &mut impl Source,
        budget: &mut Budget,
        code: u64,
        row: &mut Row,
    ) -> Result<bool, Error> {
        if self.sframe.len == 0 || !self.covers(code) {
            return Ok(false);
        }
        let reader = &mut Reader { source, budget };
        let address = self.code.address_of(code);
        sframe::row(reader, &self.sframe, &self.code, address, row)
    }

    /// As [`Tables::sframe_row`], from `.eh_frame`. If [`Tables::needs_index`], `index` is what
    /// [`Tables::build_index`] wrote; without it the section is scanned.
    #[inline]
    pub fn eh_frame_row(
        &self,
        source: &mut impl Source,
        budget: &mut Budget,
        index: Option<&[u64]>,
        code: u64,
        row: &mut Row,
    ) -> Result<bool, Error> {
        let mut shortcut = Shortcut::NONE;
        self.eh_frame_row_by(source, budget, (index, &mut shortcut), code, row)
    }

    /// The same with the shortcut that earlier lookups in this file left, even those that failed.
    #[inline]
    pub fn eh_frame_row_by(
        &self,
        source: &mut impl Source,
        budget: &mut Budget,
        (index, shortcut): (Option<&[u64]>, &mut Shortcut),
        code: u64,
        row: &mut Row,
    ) -> Result<bool, Error> {
        if !self.covers(code) {
            return Ok(false);
        }
        let address = self.code.address_of(code);
        let reader = &mut Reader { source, budget };
        match self.find_fde(reader, index, code)? {
            Some(fde) => cfi::row(reader, &self.eh_frame, fde, address, shortcut, row),
            None => Ok(false),
        }
    }

    /// Whether there is an `.eh_frame` but no search table for it.
    pub fn needs_index(&self) -> bool {
        self.eh_frame.region.len != 0 && self.search_table.is_empty()
    }

    /// At most how many keys [`Tables::build_index`] writes.
    pub fn index_capacity(&self) -> usize {
        index::capacity(&self.eh_frame)
    }

    /// Writes a sorted key for each function of this segment to the start of `index`, and
    /// returns how many. The rest is scratch space. [`Error::Budget`] if they do not fit.
    #[inline(never)]
    pub fn build_index(
        &self,
        source: &mut impl Source,
        budget: &mut Budget,
        index: &mut [u64],
    ) -> Result<usize, Error> {
        let reader = &mut Reader { source, budget };
        index::build(reader, &self.eh_frame, &self.code, index)
    }

    /// The file offset of the only FDE that may cover `code`.
    #[inline(never)]
    fn find_fde(
        &self,
        reader: &mut Reader<'_, impl Source>,
        index: Option<&[u64]>,
        code: u64,
    ) -> Result<Option<u64>, Error> {
        let address = self.code.address_of(code);
        if !self.search_table.is_empty() {
            let EhFrame { arch, region, .. } = &self.eh_frame;
            let fde = self.search_table.find(reader, *arch, &self.code, address)?;
            return Ok(fde.map(|fde| region.offset_of(fde)));
        }
        let into_code = code.wrapping_sub(self.code.start()) as u32;
        let Some(index) = index else {
            return index::find_by_scan(reader, &self.eh_frame, &self.code, into_code);
        };
        reader.budget.spend(index::FIND_UNITS)?;
        Ok(index::find(index, into_code))
    }
}
