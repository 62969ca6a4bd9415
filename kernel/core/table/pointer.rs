// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The `DW_EH_PE_*` encodings of addresses.

use super::super::arch::Arch;
use super::reader::{Cursor, Region};
use super::Error;

/// The low half says how a number is stored, the high half what it is relative to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Encoding(pub(super) u8);

const ABSOLUTE: u8 = 0x00;
const PC_RELATIVE: u8 = 0x10;
const DATA_RELATIVE: u8 = 0x30;
const ALIGNED: u8 = 0x50;

impl Encoding {
    pub(super) const WORD: Self = Self(0x00);
    /// What compilers use for the address of a function.
    pub(super) const PC_RELATIVE_I32: Self = Self(0x1b);
    /// What linkers use for the search table.
    pub(super) const DATA_RELATIVE_I32: Self = Self(0x3b);
    pub(super) const OMITTED: Self = Self(0xff);

    /// Reads the number as stored, which is how lengths and counts are given.
    pub(super) fn number(self, cursor: &mut Cursor<'_>, arch: Arch) -> Result<u64, Error> {
        let signed = match self.0 & 0x0f {
            0x00 => return cursor.unsigned(arch.word()),
            0x01 => return cursor.uleb(),
            0x02 => return cursor.unsigned(2),
            0x03 => return cursor.unsigned(4),
            0x04 => return cursor.unsigned(8),
            0x08 => cursor.signed(arch.word()),
            0x09 => cursor.sleb(),
            0x0a => cursor.signed(2),
            0x0b => cursor.signed(4),
            0x0c => cursor.signed(8),
            _ => Err(Error::Bad),
        };
        signed.map(|value| value as u64)
    }

    /// Reads the number behind a pointer of any kind, which lies in `region`.
    pub(super) fn raw_pointer(
        self,
        cursor: &mut Cursor<'_>,
        arch: Arch,
        region: &Region,
    ) -> Result<u64, Error> {
        if self.0 & 0x70 == ALIGNED {
            let address = region.address_of(cursor.position());
            cursor.skip(address.wrapping_neg() & arch.word().wrapping_sub(1));
        }
        self.number(cursor, arch)
    }

    /// Reads an address that lies in `region`. Only `.eh_frame_hdr` has a `data_base`.
    ///
    /// Indirect pointers are filled in by the loader, and Linux uses no text or function base,
    /// so those can be skipped but not followed.
    pub(super) fn address(
        self,
        cursor: &mut Cursor<'_>,
        arch: Arch,
        region: &Region,
        data_base: Option<u64>,
    ) -> Result<u64, Error> {
        let base = match self.0 & 0xf0 {
            ABSOLUTE | ALIGNED => 0,
            PC_RELATIVE => region.address_of(cursor.position()),
            DATA_RELATIVE => data_base.ok_or(Error::Bad)?,
            _ => return Err(Error::Bad),
        };
        let stored = self.raw_pointer(cursor, arch, region)?;
        Ok(arch.wrap(base.wrapping_add(stored)))
    }
}
