// SPDX-License-Identifier: GPL-2.0

//! The text of a `user_unwind_stack` entry.
//!
//! The entry holds finished text, so it needs nothing of the process later, nothing has to store
//! paths beside the ring buffer, and `trace-cmd` prints it as it is. When full lines do not fit,
//! a path that equals the previous frame's is left out, and [`expand`] puts it back.

#![forbid(unsafe_code)]

/// What a stack may take when printed: a `trace_seq`, less the line's prefix and the cookie.
const MAX_PRINTED: usize = 7800;
/// The longest last line.
const END_ROOM: usize = "end=unavailable\n".len();
/// Of a longer path only the end is kept, after `...`.
const MAX_PATH: usize = 512;
const ARROW: &[u8] = b" => ";

/// Where a frame is.
pub(crate) enum Place<'a> {
    /// No file backs it.
    Address(u64),
    /// At this offset of another file than the previous frame. The build ID may be empty.
    File {
        path: &'a [u8],
        offset: u64,
        build_id: &'a [u8],
    },
    /// At this offset of the previous frame's file.
    SameFile(u64),
}

/// Fills a buffer, and notes when that was too small.
struct Writer<'a> {
    buffer: &'a mut [u8],
    len: usize,
}

impl Writer<'_> {
    fn byte(&mut self, byte: u8) {
        if let Some(slot) = self.buffer.get_mut(self.len) {
            *slot = byte;
        }
        self.len = self.len.saturating_add(1);
    }

    fn bytes(&mut self, bytes: &[u8]) {
        let free = self.buffer.get_mut(self.len..).unwrap_or_default();
        for (to, from) in free.iter_mut().zip(bytes) {
            *to = *from;
        }
        self.len = self.len.saturating_add(bytes.len());
    }

    fn repeat(&mut self, (start, len): (usize, usize)) {
        if let Some((written, free)) = self.buffer.split_at_mut_checked(self.len) {
            let original = written
                .get(start..start.saturating_add(len))
                .unwrap_or_default();
            for (to, from) in free.iter_mut().zip(original) {
                *to = *from;
            }
        }
        self.len = self.len.saturating_add(len);
    }

    fn digit(&mut self, value: u64) {
        self.byte(
            *b"0123456789abcdef"
                .get((value & 15) as usize)
                .unwrap_or(&b'0'),
        );
    }

    fn hex(&mut self, value: u64) {
        self.bytes(b"0x");
        let digits = 16u32.wrapping_sub((value | 1).leading_zeros() / 4);
        for digit in (0..digits).rev() {
            self.digit(value.wrapping_shr(digit.wrapping_mul(4)));
        }
    }

    /// Nothing in a path may end the line or drive a terminal.
    fn path(&mut self, path: &[u8]) {
        let skipped = path.len().saturating_sub(MAX_PATH);
        if skipped != 0 {
            self.bytes(b"...");
        }
        let mut rest = path.get(skipped..).unwrap_or_default();
        while let [byte, after @ ..] = rest {
            let byte = *byte;
            // An entry leaves a path out by starting with `+`.
            let ambiguous = byte == b'\\' || byte == b'+' && rest.len() == path.len();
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
                self.digit(u64::from(byte.wrapping_shr(shift) & 7));
            }
        }
    }
}

/// The text of one entry, being written.
pub(crate) struct Text<'a> {
    writer: Writer<'a>,
    repeat_paths: bool,
    /// Where the previous frame's path is in the buffer, and its length.
    path: (usize, usize),
    /// How much [`expand`] will add.
    left_out: usize,
}

impl<'a> Text<'a> {
    pub(crate) fn new(buffer: &'a mut [u8], repeat_paths: bool) -> Self {
        Self {
            writer: Writer { buffer, len: 0 },
            repeat_paths,
            path: (0, 0),
            left_out: 0,
        }
    }

    /// Adds a frame's line, if it fits.
    #[must_use]
    pub(crate) fn frame(&mut self, place: Place<'_>) -> bool {
        let writer = &mut self.writer;
        let before = writer.len;
        writer.bytes(ARROW);
        match place {
            Place::Address(address) => writer.hex(address),
            Place::SameFile(offset) => {
                match self.repeat_paths {
                    true => writer.repeat(self.path),
                    false => self.left_out = self.left_out.saturating_add(self.path.1),
                }
                writer.byte(b'+');
                writer.hex(offset);
            }
            Place::File {
                path,
                offset,
                build_id,
            } => {
                let start = writer.len;
                writer.path(path);
                self.path = (start, writer.len.wrapping_sub(start));
                writer.byte(b'+');
                writer.hex(offset);
                if !build_id.is_empty() {
                    writer.bytes(b" build_id=");
                }
                for &byte in build_id {
                    writer.digit(u64::from(byte >> 4));
                    writer.digit(byte.into());
                }
            }
        }
        writer.byte(b'\n');
        let with_end = writer.len.saturating_add(END_ROOM);
        let fits = with_end <= writer.buffer.len()
            && with_end.saturating_add(self.left_out) <= MAX_PRINTED;
        if !fits {
            writer.len = before;
        }
        fits
    }

    /// Adds the last line, and returns the length of the text.
    pub(crate) fn finish(mut self, end: &str) -> usize {
        self.writer.bytes(b"end=");
        self.writer.bytes(end.as_bytes());
        self.writer.len.min(self.writer.buffer.len())
    }
}

/// Copies an entry's text to `out` with every path in place. Returns the length that this takes,
/// which is more than `out` has if it did not fit.
pub(crate) fn expand(text: &[u8], out: &mut [u8]) -> usize {
    let mut writer = Writer {
        buffer: out,
        len: 0,
    };
    let mut path: &[u8] = &[];
    for line in text.split(|byte| *byte == b'\n') {
        match line.strip_prefix(ARROW) {
            Some(rest @ [b'+', ..]) => {
                writer.bytes(ARROW);
                writer.bytes(path);
                writer.bytes(rest);
            }
            frame => {
                // Nothing after a path has a `+` but the one that ends it.
                let end = frame.and_then(|rest| rest.iter().rposition(|byte| *byte == b'+'));
                path = frame
                    .zip(end)
                    .and_then(|(rest, end)| rest.get(..end))
                    .unwrap_or(path);
                writer.bytes(line);
            }
        }
        writer.byte(b'\n');
    }
    writer.len
}
