// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Checked, charged reads of a file, and the decoding of what was read.

use super::{Budget, Error, Source};

/// What a read costs, besides a unit for every two bytes.
const READ_UNITS: u32 = 50;
/// What it costs to look up a page.
const PAGE_UNITS: u32 = 280;
const PAGE_SHIFT: u32 = 12;

/// A range of the file's first 4 GiB, and the ELF address of its first byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Region {
    pub(super) offset: u32,
    pub(super) len: u32,
    pub(super) address: u64,
}

impl Region {
    pub(super) const EMPTY: Self = Self {
        offset: 0,
        len: 0,
        address: 0,
    };

    pub(super) fn new(offset: u64, len: u64, address: u64) -> Result<Self, Error> {
        narrow::<u32, _>(offset.saturating_add(len))?;
        Ok(Self {
            offset: offset as u32,
            len: len as u32,
            address,
        })
    }

    #[inline]
    pub(super) fn start(&self) -> u64 {
        self.offset.into()
    }

    #[inline]
    pub(super) fn end(&self) -> u64 {
        self.start().wrapping_add(self.len.into())
    }

    #[inline]
    pub(super) fn holds(&self, offset: u64) -> bool {
        offset.wrapping_sub(self.start()) < self.len.into()
    }

    #[inline]
    pub(super) fn address_of(&self, offset: u64) -> u64 {
        self.address.wrapping_add(offset.wrapping_sub(self.start()))
    }

    #[inline]
    pub(super) fn offset_of(&self, address: u64) -> u64 {
        self.start()
            .wrapping_add(address.wrapping_sub(self.address))
    }
}

/// Converts a number from the file to the type that real tables stay within.
#[inline]
pub(super) fn narrow<T: TryFrom<U>, U>(value: U) -> Result<T, Error> {
    T::try_from(value).map_err(|_| Error::Bad)
}

/// A file, and the budget that pays for reading it.
pub(super) struct Reader<'a, S> {
    pub(super) source: &'a mut S,
    pub(super) budget: &'a mut Budget,
}

impl<S: Source> Reader<'_, S> {
    #[inline(always)]
    pub(super) fn fill(&mut self, offset: u64, buffer: &mut [u8]) -> Result<(), Error> {
        let units = READ_UNITS.wrapping_add(buffer.len() as u32 / 2);
        self.budget.spend(units)?;
        match self.source.read_at_hand(offset, buffer) {
            true => Ok(()),
            false => self.look_up(offset, buffer),
        }
    }

    #[inline(never)]
    fn look_up(&mut self, offset: u64, buffer: &mut [u8]) -> Result<(), Error> {
        let end = offset.saturating_add(buffer.len() as u64);
        let (first, last) = (offset >> PAGE_SHIFT, end.wrapping_sub(1) >> PAGE_SHIFT);
        let known = core::mem::replace(&mut self.budget.page, last);
        let pages = u32::from(first != known).wrapping_add((last != first).into());
        self.budget.spend(pages.wrapping_mul(PAGE_UNITS))?;
        if end > self.source.size() {
            return Err(Error::Bad);
        }
        self.source.read(offset, buffer)
    }

    #[inline(always)]
    pub(super) fn array<const N: usize>(&mut self, offset: u64) -> Result<[u8; N], Error> {
        let mut bytes = [0; N];
        self.fill(offset, &mut bytes)?;
        Ok(bytes)
    }

    /// Reads as much of `start..end` as fits in `buffer`.
    #[inline]
    pub(super) fn window<'b>(
        &mut self,
        start: u64,
        end: u64,
        buffer: &'b mut [u8],
    ) -> Result<Cursor<'b>, Error> {
        let len = end.checked_sub(start).ok_or(Error::Bad)?;
        let len = len.min(buffer.len() as u64);
        let bytes = buffer.get_mut(..len as usize).ok_or(Error::Bad)?;
        self.fill(start, bytes)?;
        Ok(Cursor::new(bytes, start))
    }
}

/// Decodes little-endian values from a copy of some of the file. Running out is [`Error::Bad`].
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    bytes: &'a [u8],
    /// The file offset just past `bytes`.
    end: u64,
}

macro_rules! fixed_size {
    ($($name:ident)*) => {$(
        #[inline]
        pub(super) fn $name(&mut self) -> Result<$name, Error> {
            self.array().map($name::from_le_bytes)
        }
    )*};
}

impl<'a> Cursor<'a> {
    /// `bytes` came from file offset `start`.
    #[inline]
    pub(super) fn new(bytes: &'a [u8], start: u64) -> Self {
        Self {
            bytes,
            end: start.wrapping_add(bytes.len() as u64),
        }
    }

    /// The file offset of the next byte.
    #[inline]
    pub(super) fn position(&self) -> u64 {
        self.end.wrapping_sub(self.bytes.len() as u64)
    }

    #[inline]
    pub(super) fn rest(&self) -> &'a [u8] {
        self.bytes
    }

    /// Skips `len` bytes, which need not all have been read.
    #[inline]
    pub(super) fn skip(&mut self, len: u64) {
        match self.bytes.get(len as usize..) {
            Some(rest) => self.bytes = rest,
            None => *self = Self::new(&[], self.position().saturating_add(len)),
        }
    }

    /// Forgets the bytes from file offset `end` on.
    #[inline]
    pub(super) fn stop_at(&mut self, end: u64) {
        let position = self.position();
        if let Some(bytes) = self.bytes.get(..end.saturating_sub(position) as usize) {
            *self = Self::new(bytes, position);
        }
    }

    #[inline]
    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        let (first, rest) = self.bytes.split_first_chunk().ok_or(Error::Bad)?;
        self.bytes = rest;
        Ok(*first)
    }

    fixed_size!(u8 u16 u32 u64 i8 i16 i32 i64);

    /// An unsigned number of `size` bytes.
    #[inline]
    pub(super) fn unsigned(&mut self, size: u64) -> Result<u64, Error> {
        match size {
            1 => self.u8().map(u64::from),
            2 => self.u16().map(u64::from),
            4 => self.u32().map(u64::from),
            8 => self.u64(),
            _ => Err(Error::Bad),
        }
    }

    /// A signed number of `size` bytes.
    #[inline]
    pub(super) fn signed(&mut self, size: u64) -> Result<i64, Error> {
        match size {
            1 => self.i8().map(i64::from),
            2 => self.i16().map(i64::from),
            4 => self.i32().map(i64::from),
            8 => self.i64(),
            _ => Err(Error::Bad),
        }
    }

    #[inline(always)]
    pub(super) fn uleb(&mut self) -> Result<u64, Error> {
        match self.bytes {
            [byte @ ..0x80, rest @ ..] => {
                self.bytes = rest;
                Ok((*byte).into())
            }
            _ => self.long_leb(false),
        }
    }

    #[inline(always)]
    pub(super) fn sleb(&mut self) -> Result<i64, Error> {
        match self.bytes {
            [byte @ ..0x80, rest @ ..] => {
                self.bytes = rest;
                Ok(((*byte << 1) as i8 >> 1).into())
            }
            _ => self.long_leb(true).map(|value| value as i64),
        }
    }

    #[inline(always)]
    fn long_leb(&mut self, signed: bool) -> Result<u64, Error> {
        let (value, len) = leb(self.bytes, signed);
        self.bytes = self.bytes.get(len..).ok_or(Error::Bad)?;
        Ok(value)
    }
}

/// A LEB128 number and its length, which is `usize::MAX` if it is cut short or has over 64 bits.
// The result fits two registers, which lets the callers' cursors stay in registers too.
#[inline(never)]
fn leb(bytes: &[u8], signed: bool) -> (u64, usize) {
    const LAST: usize = 9;
    let mut value = 0;
    for (index, &byte) in bytes.iter().enumerate() {
        if index == LAST && byte != 0 && byte != if signed { 0x7f } else { 1 } {
            break;
        }
        let shift = (index as u32).wrapping_mul(7);
        value |= u64::from(byte & 0x7f).wrapping_shl(shift);
        if byte >= 0x80 {
            continue;
        }
        if signed && byte & 0x40 != 0 {
            value |= (!0x7f_u64).wrapping_shl(shift);
        }
        return (value, index.wrapping_add(1));
    }
    (0, usize::MAX)
}
