// SPDX-License-Identifier: GPL-2.0

//! The text of a `user_unwind_stack` entry.
//!
//! The entry holds text, so it needs nothing of the process later. To be short, it may leave out a
//! path that equals the previous frame's, and give a file by the number of its [`Name`]. [`expand`]
//! undoes both. docs/ftrace.md has the format.

#![forbid(unsafe_code)]

use super::{names::Name, writer::Writer};

/// What a stack may take when printed: a `trace_seq`, less the line's prefix and the cookie.
const MAX_PRINTED: usize = 7800;
/// The longest last line.
const END_ROOM: usize = "end=unavailable\n".len();
const ARROW: &[u8] = b" => ";
/// After a number's offset, where the name's build ID is to be printed.
const WITH_ID: &[u8] = b" id";

/// Where a frame is.
pub(super) enum Place<'a> {
    /// No file backs it.
    Address(u64),
    /// At this offset of another file than the previous frame. The build ID may be empty.
    File {
        path: &'a [u8],
        offset: u64,
        build_id: &'a [u8],
    },
    /// The same for a file that has a name.
    Named {
        name: &'static Name,
        offset: u64,
        with_id: bool,
    },
    /// At this offset of the previous frame's file.
    SameFile(u64),
}

/// The names that a buffer was given lately. Each is in the place that its number picks, plus one.
pub(super) type Told = [u16; TOLD];
const TOLD: usize = 32;

/// How much an entry leaves out.
pub(super) enum Form<'a> {
    Full,
    /// A path that equals the previous frame's.
    Brief,
    /// Also names that have been told.
    Numbered(&'a mut Told),
}

/// The text of one entry, being written.
pub(super) struct Text<'a> {
    writer: Writer<'a>,
    form: Form<'a>,
    /// Where the previous frame's path is in the buffer, if it is, and its printed length.
    path: (usize, usize),
    /// At least how much [`expand`] will add.
    left_out: usize,
}

impl<'a> Text<'a> {
    pub(super) fn new(buffer: &'a mut [u8], form: Form<'a>) -> Self {
        Self {
            writer: Writer::new(buffer),
            form,
            path: (0, 0),
            left_out: 0,
        }
    }

    /// Adds a frame's line, if it fits.
    #[must_use]
    #[inline(always)]
    pub(super) fn frame(&mut self, place: Place<'_>) -> bool {
        let before = self.writer.len;
        self.writer.bytes(ARROW);
        match place {
            Place::Address(address) => self.writer.hex(b"0x", address),
            Place::SameFile(offset) => {
                match self.form {
                    Form::Full => self.writer.repeat(self.path),
                    _ => self.left_out = self.left_out.wrapping_add(self.path.1),
                }
                self.writer.hex(b"+0x", offset);
            }
            Place::File {
                path,
                offset,
                build_id,
            } => self.file(path, offset, build_id),
            Place::Named {
                name,
                offset,
                with_id,
            } => self.named(name, offset, with_id),
        }
        self.writer.byte(b'\n');
        let with_end = self.writer.len.wrapping_add(END_ROOM);
        let fits = with_end <= self.writer.capacity()
            && with_end.wrapping_add(self.left_out) <= MAX_PRINTED;
        if !fits {
            self.writer.len = before;
            // This line may have been the one to tell.
            if let Form::Numbered(told) = &mut self.form {
                told.fill(0);
            }
        }
        fits
    }

    #[inline(never)]
    fn file(&mut self, path: &[u8], offset: u64, build_id: &[u8]) {
        let start = self.writer.len;
        self.writer.path(path);
        self.path = (start, self.writer.len.wrapping_sub(start));
        self.writer.hex(b"+0x", offset);
        self.writer.build_id(build_id);
    }

    #[inline(always)]
    fn named(&mut self, name: &Name, offset: u64, with_id: bool) {
        let build_id = if with_id { name.build_id() } else { &[] };
        let Form::Numbered(told) = &mut self.form else {
            return self.file(name.path(), offset, build_id);
        };
        self.writer.hex(b"#", name.number.into());
        let mark = name.number.wrapping_add(1);
        let place = told.get_mut(usize::from(name.number) % TOLD);
        if place.is_none_or(|place| core::mem::replace(place, mark) != mark) {
            self.writer.byte(b'=');
            return self.file(name.path(), offset, name.build_id());
        }
        self.writer.hex(b"+0x", offset);
        if !build_id.is_empty() {
            self.writer.bytes(WITH_ID);
        }
        self.path = (0, name.printed_len.into());
        let left_out = Writer::build_id_len(build_id).wrapping_add(self.path.1);
        self.left_out = self.left_out.wrapping_add(left_out);
    }

    /// Adds the last line, and returns the length of the text.
    pub(super) fn finish(mut self, end: &str) -> usize {
        self.writer.bytes(b"end=");
        self.writer.bytes(end.as_bytes());
        self.writer.len.min(self.writer.capacity())
    }
}

/// The name and the rest of a frame that starts with a number.
fn numbered(frame: &[u8]) -> Option<(&'static Name, &[u8])> {
    let digits = frame.strip_prefix(b"#")?;
    let (digits, rest) =
        digits.split_at_checked(digits.iter().position(|it| b"+=".contains(it))?)?;
    let number = digits.iter().try_fold(0_usize, |number, digit| {
        number
            .checked_mul(16)?
            .checked_add(char::from(*digit).to_digit(16)? as usize)
    })?;
    Some((Name::numbered(number)?, rest))
}

/// Copies an entry's text to `out` with every path in place. Returns the length that this takes,
/// which is more than `out` has if it did not fit.
pub(super) fn expand(text: &[u8], out: &mut [u8]) -> usize {
    let mut writer = Writer::new(out);
    // Where the previous frame's path is in `out`, and its length.
    let mut path = (0, 0);
    for line in text.split(|byte| *byte == b'\n') {
        let Some(frame) = line.strip_prefix(ARROW) else {
            writer.bytes(line);
            writer.byte(b'\n');
            continue;
        };
        writer.bytes(ARROW);
        let start = writer.len;
        match (numbered(frame), frame) {
            (Some((name, rest @ [b'+', ..])), _) => {
                writer.path(name.path());
                path = (start, writer.len.wrapping_sub(start));
                let bare = rest.strip_suffix(WITH_ID);
                writer.bytes(bare.unwrap_or(rest));
                writer.build_id(bare.map_or(&[], |_| name.build_id()));
            }
            (_, [b'+', ..]) => {
                writer.repeat(path);
                writer.bytes(frame);
            }
            (Some((_, [_, spelled @ ..])), _) | (_, spelled) => {
                // Nothing after a path has a `+` but the one that ends it.
                let end = spelled.iter().rposition(|byte| *byte == b'+');
                path = end.map_or(path, |len| (start, len));
                writer.bytes(spelled);
            }
        }
        writer.byte(b'\n');
    }
    writer.len
}
