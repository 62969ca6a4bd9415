// SPDX-License-Identifier: GPL-2.0

//! The pieces of an entry's text.

#![forbid(unsafe_code)]

/// Of a longer path only the end is kept, after `...`.
const MAX_PATH: usize = 512;
const BUILD_ID: &[u8] = b" build_id=";

/// Of the low four bits.
#[inline(always)]
fn digit(value: u8) -> u8 {
    let digits = b"0123456789abcdef";
    *digits.get(usize::from(value & 15)).unwrap_or(&b'0')
}

/// Fills a buffer, and notes when that was too small.
pub(super) struct Writer<'a> {
    buffer: &'a mut [u8],
    pub(super) len: usize,
}

impl<'a> Writer<'a> {
    pub(super) fn new(buffer: &'a mut [u8]) -> Self {
        Self { buffer, len: 0 }
    }

    pub(super) fn capacity(&self) -> usize {
        self.buffer.len()
    }

    #[inline(always)]
    pub(super) fn byte(&mut self, byte: u8) {
        if let Some(slot) = self.buffer.get_mut(self.len) {
            *slot = byte;
        }
        self.len = self.len.wrapping_add(1);
    }

    #[inline(always)]
    pub(super) fn bytes(&mut self, bytes: &[u8]) {
        if let Some(free) = self.take(bytes.len()) {
            free.iter_mut()
                .zip(bytes)
                .for_each(|(to, from)| *to = *from);
        }
    }

    /// The next `len` bytes, if the buffer has them.
    #[inline(always)]
    fn take(&mut self, len: usize) -> Option<&mut [u8]> {
        let start = self.len;
        self.len = start.wrapping_add(len);
        self.buffer.get_mut(start..self.len)
    }

    /// Writes an earlier part again.
    pub(super) fn repeat(&mut self, (start, len): (usize, usize)) {
        if let Some((written, free)) = self.buffer.split_at_mut_checked(self.len) {
            let original = written
                .get(start..start.wrapping_add(len))
                .unwrap_or_default();
            for (to, from) in free.iter_mut().zip(original) {
                *to = *from;
            }
        }
        self.len = self.len.wrapping_add(len);
    }

    #[inline(always)]
    pub(super) fn hex(&mut self, prefix: &[u8], mut value: u64) {
        self.bytes(prefix);
        let digits = ((value | 1).ilog2() / 4).wrapping_add(1);
        for to in self
            .take(digits as usize)
            .unwrap_or_default()
            .iter_mut()
            .rev()
        {
            *to = digit(value as u8);
            value >>= 4;
        }
    }

    pub(super) fn build_id(&mut self, id: &[u8]) {
        if !id.is_empty() {
            self.bytes(BUILD_ID);
        }
        for byte in id {
            self.bytes(&[digit(byte >> 4), digit(*byte)]);
        }
    }

    /// How much [`Writer::build_id`] writes.
    pub(super) fn build_id_len(id: &[u8]) -> usize {
        match id.len() {
            0 => 0,
            len => len.wrapping_mul(2).wrapping_add(BUILD_ID.len()),
        }
    }

    /// Nothing in a path may end the line or drive a terminal.
    pub(super) fn path(&mut self, path: &[u8]) {
        let skipped = path.len().saturating_sub(MAX_PATH);
        if skipped != 0 {
            self.bytes(b"...");
        }
        let mut rest = path.get(skipped..).unwrap_or_default();
        while let [byte, after @ ..] = rest {
            let byte = *byte;
            // An entry leaves a path out by starting with one of these two.
            let ambiguous =
                byte == b'\\' || matches!(byte, b'+' | b'#') && rest.len() == path.len();
            // The lead byte of a UTF-8 C1 control or line separator.
            let wide_control = matches!(
                rest,
                [0xc2, 0x80..=0x9f, ..] | [0xe2, 0x80, 0xa8 | 0xa9, ..]
            );
            rest = after;
            if !byte.is_ascii_control() && !ambiguous && !wide_control {
                self.byte(byte);
                continue;
            }
            self.byte(b'\\');
            for shift in [6, 3, 0] {
                self.byte(digit(byte.wrapping_shr(shift) & 7));
            }
        }
    }
}
