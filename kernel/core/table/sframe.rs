// SPDX-License-Identifier: GPL-2.0 OR MIT

//! SFrame, versions 2 and 3.

use super::super::arch::{Arch, COLUMNS};
use super::elf::entry_point;
use super::reader::{narrow, Cursor, Reader, Region};
use super::search::Search;
use super::{Cfa, Error, Register, Row, Source};

const ARCH: Arch = Arch::WIDE;
const MAGIC: u16 = 0xdee2;
const HEADER_SIZE: usize = 28;

// The header's flags.
const SORTED: u8 = 1;
const PC_RELATIVE: u8 = 4;
const KNOWN_FLAGS: u8 = 7;

// A function's first info byte.
const ADDRESS_SIZE: u8 = 0x0f;
const PC_MASK: u8 = 0x10;
const SIGNAL: u8 = 0x80;

// Its second, from version 3 on.
const KIND: u8 = 0x1f;
const KIND_DEFAULT: u8 = 0;
const KIND_FLEXIBLE: u8 = 1;

/// The bytes of rows that are read at once: more than the longest row.
const WINDOW: usize = 80;
/// What it costs to pass a row, and to decode the rules of one.
const ROW_UNITS: u32 = 50;
const RULES_UNITS: u32 = 300;

struct Header {
    version: u8,
    flags: u8,
    fixed_fp: i8,
    fixed_return: i8,
    count: u32,
    /// The file offset of the function descriptors.
    functions: u64,
    /// The file offsets of the rows.
    rows: u64,
    rows_end: u64,
}

struct Function {
    len: u32,
    /// The file offset of its first row.
    rows: u64,
    row_count: u32,
    info: u8,
    kind: u8,
    /// With [`PC_MASK`], the rows repeat after this many bytes.
    period: u8,
}

/// A frame row entry, short of its data words.
#[derive(Clone, Copy)]
struct RowHeader {
    info: u8,
    /// The file offset of its data words.
    words: u64,
    /// How far the wanted address is from its start, and from its end.
    into_row: u64,
    to_row_end: u64,
}

/// Fills `row` for `address`, which is in `code`. `false` if `section` does not describe it.
#[inline(never)]
pub(super) fn row(
    reader: &mut Reader<'_, impl Source>,
    section: &Region,
    code: &Region,
    address: u64,
    row: &mut Row,
) -> Result<bool, Error> {
    let Some(header) = Header::read(reader, section)? else {
        return Ok(false);
    };
    let Some((function, into_function)) = header.find(reader, section, code, address)? else {
        return Ok(false);
    };
    if !matches!(function.kind, KIND_DEFAULT | KIND_FLEXIBLE) {
        return Ok(false);
    }
    let mut buffer = [0; WINDOW];
    let Some(found) = function.find_row(reader, header.rows_end, into_function, &mut buffer)?
    else {
        return Ok(false);
    };
    let end = found.words.wrapping_add(found.words_len());
    if end > header.rows_end {
        return Err(Error::Bad);
    }
    reader.budget.spend(RULES_UNITS)?;
    let mut words = Words {
        cursor: reader.window(found.words, end, &mut buffer)?,
        size: found.word_size(),
    };

    // The format does not say where the other registers were saved.
    row.registers = [Register::Undefined; COLUMNS];
    // Before version 3 there was no mark for `_start`, and it got the lone row of a leaf.
    let start = address.wrapping_sub(into_function.into());
    let outermost = words.is_empty()
        || (header.version == 2 && function.row_count == 1 && start == entry_point(reader)?);
    let (cfa, return_address, fp) = match function.kind {
        _ if outermost => (Cfa::Register(ARCH.sp(), 0), Some(Register::Undefined), None),
        KIND_FLEXIBLE => words.flexible_rules()?,
        _ => words.default_rules(found.info)?,
    };
    // The return address was popped, and the assembler could not say where to.
    if return_address.is_none() && cfa == Cfa::Register(ARCH.sp(), 0) {
        return Ok(false);
    }
    let fixed = |offset: i8| (offset != 0).then_some(Register::AtCfa(offset.into()));
    let return_address = return_address.or(fixed(header.fixed_return));
    let fp = fp.or(fixed(header.fixed_fp));
    for (column, rule) in [
        (ARCH.return_column(), return_address.ok_or(Error::Bad)?),
        (ARCH.fp(), fp.unwrap_or(Register::Same)),
        (ARCH.sp(), Register::Same),
    ] {
        *row.registers.get_mut(column as usize).ok_or(Error::Bad)? = rule;
    }
    row.cfa = cfa;
    row.return_column = ARCH.return_column();
    row.signal_frame = header.version >= 3 && function.info & SIGNAL != 0;
    row.into_function = into_function.into();
    row.to_function_end = function.len.wrapping_sub(into_function).into();
    row.into_row = found.into_row;
    row.to_row_end = found.to_row_end.min(row.to_function_end);
    Ok(true)
}

impl Header {
    /// `None` for a version, flag or ABI that is not known: `.eh_frame` may still serve.
    fn read(reader: &mut Reader<'_, impl Source>, section: &Region) -> Result<Option<Self>, Error> {
        let mut buffer = [0; HEADER_SIZE];
        let mut cursor = reader.window(section.start(), section.end(), &mut buffer)?;
        if cursor.u16()? != MAGIC {
            return Err(Error::Bad);
        }
        let [version, flags, abi] = cursor.array()?;
        if !matches!(version, 2 | 3) || flags & !KNOWN_FLAGS != 0 || Some(abi) != ARCH.sframe_abi()
        {
            return Ok(None);
        }
        let (fixed_fp, fixed_return) = (cursor.i8()?, cursor.i8()?);
        let auxiliary_len = cursor.unsigned(1)?;
        let (count, _row_count, rows_len) = (cursor.u32()?, cursor.u32()?, cursor.unsigned(4)?);
        let (functions, rows) = (cursor.unsigned(4)?, cursor.unsigned(4)?);
        let body = cursor.position().wrapping_add(auxiliary_len);
        let header = Self {
            version,
            flags,
            fixed_fp,
            fixed_return,
            count,
            functions: body.wrapping_add(functions),
            rows: body.wrapping_add(rows),
            rows_end: body.wrapping_add(rows).wrapping_add(rows_len),
        };
        if header.rows_end.max(header.offset_of(count)) > section.end() {
            return Err(Error::Bad);
        }
        Ok(Some(header))
    }

    /// The file offset of a function descriptor.
    fn offset_of(&self, index: u32) -> u64 {
        let size = if self.version == 2 { 20 } else { 16 };
        self.functions
            .wrapping_add(u64::from(index).wrapping_mul(size))
    }

    /// Reads the first field of a function descriptor.
    #[inline]
    fn start(&self, section: &Region, cursor: &mut Cursor<'_>) -> Result<u64, Error> {
        let base = match self.flags & PC_RELATIVE {
            0 => section.address,
            _ => section.address_of(cursor.position()),
        };
        let size = if self.version == 2 { 4 } else { 8 };
        Ok(base.wrapping_add_signed(cursor.signed(size)?))
    }

    /// The function that covers `address`, and how far into it that is.
    fn find(
        &self,
        reader: &mut Reader<'_, impl Source>,
        section: &Region,
        code: &Region,
        address: u64,
    ) -> Result<Option<(Function, u32)>, Error> {
        let (mut first, mut end) = (0, self.count);
        if self.flags & SORTED != 0 {
            let below = address.wrapping_sub(code.address) as u32;
            let search = Search::new(self.count, below, code.len.wrapping_sub(below));
            // Two, as an empty function may share its address with the one before it.
            (first, end) = search.narrow(2, |index| {
                let offset = self.offset_of(index);
                let bytes = reader.array::<8>(offset)?;
                let start = self.start(section, &mut Cursor::new(&bytes, offset))?;
                Ok(address.wrapping_sub(start) as i64)
            })?;
        }
        let mut buffer = [0; 20];
        for index in first..end {
            reader.budget.spend(ROW_UNITS)?;
            let next = self.offset_of(index.wrapping_add(1));
            let mut cursor = reader.window(self.offset_of(index), next, &mut buffer)?;
            let into_function = address.wrapping_sub(self.start(section, &mut cursor)?);
            let len = cursor.u32()?;
            if into_function < len.into() {
                let function = self.function(reader, len, cursor)?;
                return Ok(Some((function, into_function as u32)));
            }
        }
        Ok(None)
    }

    /// Decodes what follows the length in a function descriptor.
    fn function(
        &self,
        reader: &mut Reader<'_, impl Source>,
        len: u32,
        mut cursor: Cursor<'_>,
    ) -> Result<Function, Error> {
        let rows = self.rows.wrapping_add(cursor.unsigned(4)?);
        if self.version == 2 {
            return Ok(Function {
                len,
                rows,
                row_count: cursor.u32()?,
                info: cursor.u8()?,
                kind: KIND_DEFAULT,
                period: cursor.u8()?,
            });
        }
        let mut buffer = [0; 5];
        let mut attributes = reader.window(rows, self.rows_end, &mut buffer)?;
        Ok(Function {
            len,
            row_count: attributes.u16()?.into(),
            info: attributes.u8()?,
            kind: attributes.u8()? & KIND,
            period: attributes.u8()?,
            rows: attributes.position(),
        })
    }
}

impl Function {
    /// The last row that starts at or before `into_function`.
    fn find_row(
        &self,
        reader: &mut Reader<'_, impl Source>,
        rows_end: u64,
        into_function: u32,
        buffer: &mut [u8; WINDOW],
    ) -> Result<Option<RowHeader>, Error> {
        let period = match self.info & PC_MASK {
            0 => u64::MAX,
            _ => self.period.into(),
        };
        let target = u64::from(into_function)
            .checked_rem(period)
            .ok_or(Error::Bad)?;
        let mut end = period;
        let address_size = match self.info & ADDRESS_SIZE {
            0 => 1,
            1 => 2,
            2 => 4,
            _ => return Err(Error::Bad),
        };
        let mut found = None;
        let mut cursor = Cursor::new(&[], self.rows);
        for _ in 0..self.row_count {
            reader.budget.spend(ROW_UNITS)?;
            if cursor.rest().len() as u64 <= address_size {
                cursor = reader.window(cursor.position(), rows_end, buffer)?;
            }
            let start = cursor.unsigned(address_size)?;
            if start > target {
                end = end.min(start);
                break;
            }
            let row = RowHeader {
                info: cursor.u8()?,
                words: cursor.position(),
                into_row: target.wrapping_sub(start),
                to_row_end: 1,
            };
            cursor.skip(row.words_len());
            found = Some(row);
        }
        let to_row_end = end.wrapping_sub(target);
        Ok(found.map(|row| RowHeader { to_row_end, ..row }))
    }
}

impl RowHeader {
    fn word_size(self) -> u64 {
        1_u64.wrapping_shl((self.info >> 5 & 3).into())
    }

    fn words_len(self) -> u64 {
        u64::from(self.info >> 1 & 0xf).wrapping_mul(self.word_size())
    }
}

/// The rules for the frame address and, where a row has them, the return address and `fp`.
type Rules = (Cfa, Option<Register>, Option<Register>);

/// The data words of a row.
struct Words<'a> {
    cursor: Cursor<'a>,
    size: u64,
}

impl Words<'_> {
    fn is_empty(&self) -> bool {
        self.cursor.rest().is_empty()
    }

    fn offset(&mut self) -> Result<i32, Error> {
        if self.size > 4 {
            return Err(Error::Bad);
        }
        narrow(self.cursor.signed(self.size)?)
    }

    fn default_rules(&mut self, info: u8) -> Result<Rules, Error> {
        let base = if info & 1 == 0 { ARCH.fp() } else { ARCH.sp() };
        let cfa = Cfa::Register(base, self.offset()?);
        if self.is_empty() {
            return Ok((cfa, None, None));
        }
        Ok((cfa, None, Some(Register::AtCfa(self.offset()?))))
    }

    fn flexible_rules(&mut self) -> Result<Rules, Error> {
        let cfa = match self.flexible_rule()? {
            Some(Register::Register(number, offset)) => Cfa::Register(number, offset),
            Some(Register::AtRegister(number, offset)) => Cfa::AtRegister(number, offset),
            _ => return Err(Error::Bad),
        };
        Ok((cfa, self.flexible_rule()?, self.flexible_rule()?))
    }

    /// A control word and an offset, or a lone zero for no rule.
    fn flexible_rule(&mut self) -> Result<Option<Register>, Error> {
        const FROM_REGISTER: u64 = 1;
        const LOAD: u64 = 2;
        const LOAD_FROM_REGISTER: u64 = LOAD | FROM_REGISTER;
        if self.is_empty() {
            return Ok(None);
        }
        let control = self.cursor.unsigned(self.size)?;
        if control == 0 {
            return Ok(None);
        }
        let (number, offset) = (narrow(control >> 3)?, self.offset()?);
        Ok(Some(match control & 7 {
            0 => Register::Cfa(offset),
            LOAD => Register::AtCfa(offset),
            FROM_REGISTER => Register::Register(number, offset),
            LOAD_FROM_REGISTER => Register::AtRegister(number, offset),
            _ => return Err(Error::Bad),
        }))
    }
}
