// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `.eh_frame_hdr`: the address of `.eh_frame`, and the linker's sorted table of its functions.

use super::super::arch::Arch;
use super::pointer::Encoding;
use super::reader::{Cursor, Reader, Region};
use super::search::Search;
use super::{Error, Source};

const VERSION: u8 = 1;
/// Two `i32` from the start of the header: a function's address, and its FDE's.
const ENTRY_SIZE: u64 = 8;
/// How many pairs the last read of a search takes.
const FEW: usize = 8;

/// The search table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct SearchTable {
    /// The address of the header.
    base: u64,
    offset: u32,
    count: u32,
}

/// Returns the address of `.eh_frame`, and the table if it has the encoding that linkers use.
pub(super) fn read(
    reader: &mut Reader<'_, impl Source>,
    arch: Arch,
    header: &Region,
) -> Result<(u64, SearchTable), Error> {
    let mut buffer = [0; 32];
    let mut cursor = reader.window(header.start(), header.end(), &mut buffer)?;
    let [version, address, count, pairs] = cursor.array()?;
    if version != VERSION {
        return Err(Error::Bad);
    }
    let eh_frame = Encoding(address).address(&mut cursor, arch, header, Some(header.address))?;
    if Encoding(count) == Encoding::OMITTED || Encoding(pairs) != Encoding::DATA_RELATIVE_I32 {
        return Ok((eh_frame, SearchTable::NONE));
    }
    let count = Encoding(count).number(&mut cursor, arch)?;
    if count > header.end().saturating_sub(cursor.position()) / ENTRY_SIZE {
        return Err(Error::Bad);
    }
    let table = SearchTable {
        base: header.address,
        offset: cursor.position() as u32,
        count: count as u32,
    };
    Ok((eh_frame, table))
}

impl SearchTable {
    pub(super) const NONE: Self = Self {
        base: 0,
        offset: 0,
        count: 0,
    };

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Its offset and length in the file.
    pub(super) fn extent(&self) -> (u64, u64) {
        let len = u64::from(self.count).wrapping_mul(ENTRY_SIZE);
        (self.offset.into(), len)
    }

    /// The address of the FDE of the last function that starts at or before `address`.
    #[inline]
    pub(super) fn find(
        &self,
        reader: &mut Reader<'_, impl Source>,
        arch: Arch,
        code: &Region,
        address: u64,
    ) -> Result<Option<u64>, Error> {
        let target = arch.signed(address.wrapping_sub(self.base));
        let below = address.wrapping_sub(code.address) as u32;
        let search = Search::new(self.count, below, code.len.wrapping_sub(below));
        let (first, end) = search.narrow(FEW as u32, |index| {
            let start = i32::from_le_bytes(reader.array(self.offset_of(index))?);
            Ok(target.wrapping_sub(start.into()))
        })?;

        let mut buffer = [0; FEW * ENTRY_SIZE as usize];
        let mut pairs: Cursor<'_> =
            reader.window(self.offset_of(first), self.offset_of(end), &mut buffer)?;
        let mut found = None;
        while let (Ok(start), Ok(fde)) = (pairs.signed(4), pairs.signed(4)) {
            if start > target {
                break;
            }
            found = Some(arch.wrap(self.base.wrapping_add_signed(fde)));
        }
        Ok(found)
    }

    #[inline]
    fn offset_of(&self, index: u32) -> u64 {
        u64::from(self.offset).wrapping_add(u64::from(index).wrapping_mul(ENTRY_SIZE))
    }
}
