// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The records of `.eh_frame`: an FDE for each function, and the CIEs that they share.

use super::super::arch::Arch;
use super::pointer::Encoding;
use super::reader::{narrow, Cursor, Reader, Region};
use super::{Budget, Error, Source};

/// The bytes of a CIE that are read at once. Its fields, short of its program, must fit.
pub(super) const CIE_WINDOW: usize = 64;
/// What decoding a record costs, if its fields are as short as a compiler's.
const RECORD_UNITS: u32 = 70;
/// What addresses cost on top in any encoding but the usual one.
const ENCODING_UNITS: u32 = 350;
/// The bytes of a compiler's FDE fields.
const USUAL_FIELDS: u32 = 13;
/// What each further one costs, as of a padded LEB128 number, and each of a CIE's.
const FIELD_BYTE_UNITS: u32 = 25;

/// The section, or at least where it starts and a limit to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct EhFrame {
    pub(super) region: Region,
    /// The file offset of a CIE that equals [`Cie::usual`] and need not be read again, or 0.
    usual_cie: u32,
    pub(super) arch: Arch,
}

/// What every record starts with.
pub(super) struct Record {
    /// The file offset of the next record.
    pub(super) end: u64,
    /// For an FDE, the file offset of its CIE.
    pub(super) cie: Option<u64>,
}

/// A common information entry, short of its program.
#[derive(Clone, Copy)]
pub(super) struct Cie {
    pub(super) code_factor: u32,
    pub(super) data_factor: i32,
    pub(super) return_column: u8,
    pub(super) encoding: Encoding,
    pub(super) signal_frame: bool,
    /// Its FDEs have augmentation data.
    augmented: bool,
}

/// The addresses that an FDE describes.
#[derive(Clone, Copy)]
pub(super) struct Function {
    pub(super) start: u64,
    pub(super) len: u64,
}

impl Cie {
    /// The CIE that assemblers write for an ordinary function. Its program describes the state
    /// just after a call.
    #[inline]
    pub(super) const fn usual(arch: Arch) -> Self {
        Self {
            code_factor: 1,
            data_factor: (arch.word() as i32).wrapping_neg(),
            return_column: arch.return_column(),
            encoding: Encoding::PC_RELATIVE_I32,
            signal_frame: false,
            augmented: true,
        }
    }
}

impl EhFrame {
    pub(super) const fn none(arch: Arch) -> Self {
        Self {
            region: Region::EMPTY,
            usual_cie: 0,
            arch,
        }
    }

    /// Looks for the usual CIE, which comes first or follows the records of `_start`.
    pub(super) fn new(
        reader: &mut Reader<'_, impl Source>,
        arch: Arch,
        mut region: Region,
    ) -> Result<Self, Error> {
        let in_file = reader.source.size().saturating_sub(region.start());
        region.len = in_file.min(region.len.into()) as u32;
        let mut section = Self {
            region,
            ..Self::none(arch)
        };
        let mut buffer = [0; 96];
        let mut cursor = reader.window(region.start(), region.end(), &mut buffer)?;
        while let Some(bytes) = cursor.rest().first_chunk() {
            reader.budget.spend(RECORD_UNITS)?;
            if bytes == arch.usual_cie() {
                section.usual_cie = cursor.position() as u32;
                break;
            }
            let len = cursor.unsigned(4)?;
            cursor.skip(len);
        }
        Ok(section)
    }

    #[inline]
    pub(super) fn is_usual(&self, cie: u64) -> bool {
        self.usual_cie != 0 && cie == self.usual_cie.into()
    }

    /// Reads the start of the record at `offset`, and returns a cursor on what follows.
    /// `None` is the mark that ends the section.
    #[inline(always)]
    pub(super) fn record<'b>(
        &self,
        reader: &mut Reader<'_, impl Source>,
        offset: u64,
        buffer: &'b mut [u8],
    ) -> Result<Option<(Record, Cursor<'b>)>, Error> {
        if !self.region.holds(offset) {
            return Err(Error::Bad);
        }
        reader.budget.spend(RECORD_UNITS)?;
        let mut cursor = reader.window(offset, self.region.end(), buffer)?;
        let len = match cursor.u32()? {
            u32::MAX => cursor.u64()?,
            len => len.into(),
        };
        if len == 0 {
            return Ok(None);
        }
        let body = cursor.position();
        let end = body.saturating_add(len);
        if end > self.region.end() {
            return Err(Error::Bad);
        }
        cursor.stop_at(end);
        let cie = match cursor.unsigned(4)? {
            0 => None,
            distance => Some(body.wrapping_sub(distance)),
        };
        Ok(Some((Record { end, cie }, cursor)))
    }

    /// Reads the CIE at `offset`. Also returns a cursor on its program, and where that ends.
    pub(super) fn cie<'b>(
        &self,
        reader: &mut Reader<'_, impl Source>,
        offset: u64,
        buffer: &'b mut [u8; CIE_WINDOW],
    ) -> Result<(Cie, Cursor<'b>, u64), Error> {
        let Some((Record { end, cie: None }, mut cursor)) = self.record(reader, offset, buffer)?
        else {
            return Err(Error::Bad);
        };
        let bytes = cursor.rest().len() as u32;
        reader.budget.spend(bytes.wrapping_mul(FIELD_BYTE_UNITS))?;
        let version = cursor.u8()?;
        let mut letters = cursor;
        while cursor.u8()? != 0 {}
        match version {
            1 | 3 => {}
            // The sizes of an address and of a segment selector.
            4 if cursor.array()? == [self.arch.word() as u8, 0] => {}
            _ => return Err(Error::Bad),
        }
        let mut cie = Cie {
            code_factor: narrow(cursor.uleb()?)?,
            data_factor: narrow(cursor.sleb()?)?,
            return_column: match version {
                1 => cursor.u8()?,
                _ => narrow(cursor.uleb()?)?,
            },
            encoding: Encoding::WORD,
            signal_frame: false,
            augmented: letters.rest().first() == Some(&b'z'),
        };
        if cie.return_column > self.arch.last_column() {
            return Err(Error::Bad);
        }
        let mut data = Cursor::new(&[], 0);
        if cie.augmented {
            letters.skip(1);
            let len = cursor.uleb()?;
            data = cursor;
            cursor.skip(len);
            data.stop_at(cursor.position());
        }
        loop {
            match letters.u8()? {
                0 => return Ok((cie, cursor, end)),
                b'R' => cie.encoding = Encoding(data.u8()?),
                b'S' => cie.signal_frame = true,
                // The encoding of the FDEs' exception tables, which are skipped by length.
                b'L' => drop(data.u8()?),
                b'P' => {
                    let personality = Encoding(data.u8()?);
                    personality.raw_pointer(&mut data, self.arch, &self.region)?;
                }
                _ => return Err(Error::Bad),
            }
        }
    }

    /// Decodes the fields of an FDE, and leaves `cursor` on its program.
    #[inline(always)]
    pub(super) fn function(
        &self,
        budget: &mut Budget,
        cie: &Cie,
        cursor: &mut Cursor<'_>,
    ) -> Result<Function, Error> {
        let unread = cursor.rest().len();
        let (start, len);
        if cie.encoding == Encoding::PC_RELATIVE_I32 {
            let here = self.region.address_of(cursor.position());
            start = self.arch.wrap(here.wrapping_add_signed(cursor.signed(4)?));
            len = cursor.signed(4)? as u64;
        } else {
            budget.spend(ENCODING_UNITS)?;
            // A copy, so that the caller's cursor can stay in registers.
            let mut fields = *cursor;
            start = cie
                .encoding
                .address(&mut fields, self.arch, &self.region, None)?;
            len = cie.encoding.number(&mut fields, self.arch)?;
            *cursor = fields;
        }
        if cie.augmented {
            let len = cursor.uleb()?;
            cursor.skip(len);
        }
        let fields = unread.wrapping_sub(cursor.rest().len()) as u32;
        if let Some(further) = fields.checked_sub(USUAL_FIELDS) {
            budget.spend(further.wrapping_mul(FIELD_BYTE_UNITS))?;
        }
        let len = narrow::<u32, _>(len)?.into();
        Ok(Function { start, len })
    }

    /// Calls `visit` with each function and the file offset of its FDE.
    pub(super) fn scan<S: Source>(
        &self,
        reader: &mut Reader<'_, S>,
        mut visit: impl FnMut(Function, u64) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut last_cie = None;
        let mut offset = self.region.start();
        let (mut buffer, mut cie_buffer) = ([0; 48], [0; CIE_WINDOW]);
        while offset < self.region.end() {
            let Some((record, mut cursor)) = self.record(reader, offset, &mut buffer)? else {
                break;
            };
            if let Some(wanted) = record.cie {
                let cie = match last_cie {
                    _ if self.is_usual(wanted) => Cie::usual(self.arch),
                    Some((known, cie)) if known == wanted => cie,
                    _ => {
                        let (cie, ..) = self.cie(reader, wanted, &mut cie_buffer)?;
                        last_cie = Some((wanted, cie));
                        cie
                    }
                };
                visit(self.function(reader.budget, &cie, &mut cursor)?, offset)?;
            }
            offset = record.end;
        }
        Ok(())
    }
}
