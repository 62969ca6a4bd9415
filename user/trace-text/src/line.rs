// SPDX-License-Identifier: MIT
//! The grammar of a single line.

use crate::event::{End, Frame};

/// ftrace right-aligns the task name in this many columns; the second is for `latency-format`.
const COMM_COLUMNS: [usize; 2] = [16, 8];
/// `trace-cmd` puts an instance's name in front, so the prefix is not always that short.
const MAX_PREFIX_BYTES: usize = 256;

pub(crate) enum Line<'a> {
    Ignored,
    Lost { cpu: Option<u32>, count: u64 },
    Entry(Task<'a>, Entry),
    Cookie(u64),
    Frame(&'a [u8]),
    End(End),
    Unknown,
}

pub(crate) struct Task<'a> {
    pub comm: &'a [u8],
    pub tid: u32,
    pub tgid: Option<u32>,
    pub cpu: u32,
}

pub(crate) enum Entry {
    Event(String),
    Cookie(u64),
    KernelStack,
    UserStack,
    /// The `userstacktrace` option's frame-pointer stack.
    ImmediateUserStack,
    Damaged,
}

pub(crate) fn parse(line: &[u8]) -> Line<'_> {
    let text = line.trim_ascii();
    // A task may be named `# x` or `=> x`, but its name is padded further than those lines are.
    let padded = |&dash: &usize| line.get(dash) == Some(&b'-') && !line.starts_with(b" => ");
    if let Some(entry) = COMM_COLUMNS
        .into_iter()
        .filter(padded)
        .find_map(|dash| entry_at(line, dash))
    {
        return entry;
    }
    if let Some(comment) = text.strip_prefix(b"#") {
        return overwritten(comment).map_or(Line::Ignored, |count| Line::Lost { cpu: None, count });
    }
    if let Some(frame) = text.strip_prefix(b"=> ") {
        return Line::Frame(frame.trim_ascii_start());
    }
    let mut dashes = (0..text.len().min(MAX_PREFIX_BYTES)).filter(|&at| text[at] == b'-');
    dashes
        .find_map(|dash| entry_at(text, dash))
        .or_else(|| bare_line(text))
        .unwrap_or(Line::Unknown)
}

fn bare_line(text: &[u8]) -> Option<Line<'_>> {
    let is_preamble = text.starts_with(b"cpus=")
        || text.starts_with(b"version = ")
        || (text.starts_with(b"CPU ") && text.ends_with(b" is empty"));
    if text.is_empty() || is_preamble {
        return Some(Line::Ignored);
    }
    if let Some(cookie) = text.strip_prefix(b"cookie=") {
        return hex(cookie).map(Line::Cookie);
    }
    if let Some(reason) = text.strip_prefix(b"end=") {
        let known = End::NAMES
            .iter()
            .find(|(_, name)| name.as_bytes() == reason);
        return Some(Line::End(known.map_or(End::Unknown, |&(end, _)| end)));
    }
    // `CPU:1 [LOST 20 EVENTS]`, or trace-cmd's `CPU:1 [20 EVENTS DROPPED]`.
    let mut words = text.strip_prefix(b"CPU:")?.split(|b| b" []".contains(b));
    let cpu = Some(decimal(words.next()?)?);
    let count = words.find_map(decimal).unwrap_or(1);
    Some(Line::Lost { cpu, count })
}

fn overwritten(comment: &[u8]) -> Option<u64> {
    let counts = match comment.strip_prefix(b" latency:") {
        Some(figures) => split_once(split_once(figures, b'#')?.1, b',')?.0,
        None => word(comment.strip_prefix(b" entries-in-buffer/entries-written:")?).0,
    };
    let (kept, written) = split_once(counts, b'/')?;
    decimal::<u64>(written)?.checked_sub(decimal(kept)?)
}

/// Reads `COMM-TID [(TGID)] [CPU] [FLAGS] TIME: [(+DELTA)] TEXT`, given where COMM ends.
fn entry_at(line: &[u8], dash: usize) -> Option<Line<'_>> {
    let (tid, mut rest) = word(line.get(dash + 1..)?);
    let tid = decimal(tid)?;
    let mut tgid = None;
    if let Some(inside) = rest.strip_prefix(b"(") {
        let (number, after) = split_once(inside, b')')?;
        (tgid, rest) = (decimal(number.trim_ascii()), after);
    }
    let (cpu, rest) = word(rest);
    let cpu = match cpu.strip_prefix(b"[") {
        Some(inside) => decimal(inside.strip_suffix(b"]")?)?,
        // The latency formats have no brackets, and the flags follow at once.
        None => decimal(
            &cpu[..cpu
                .iter()
                .position(|b| !b.is_ascii_digit())
                .unwrap_or(cpu.len())],
        )?,
    };
    let mut text = after_time(rest).or_else(|| after_time(word(rest).1))?;
    if text.starts_with(b"(+") {
        text = split_once(text, b')')?.1.trim_ascii_start();
    }
    let comm = line[..dash].trim_ascii_start();
    let task = Task {
        comm,
        tid,
        tgid,
        cpu,
    };
    Some(Line::Entry(task, entry(text.trim_ascii_end())))
}

/// A time is `1.5:`, or in `latency-format`, `15us` with a mark and a colon.
fn after_time(text: &[u8]) -> Option<&[u8]> {
    text.first().filter(|b| b.is_ascii_digit())?;
    let length = text
        .iter()
        .position(|&b| !b.is_ascii_digit() && b != b'.')?;
    match &text[length..] {
        [b':', rest @ ..] | [b'u', b's', _, b':', rest @ ..] => rest
            .first()
            .is_none_or(u8::is_ascii_whitespace)
            .then(|| rest.trim_ascii_start()),
        _ => None,
    }
}

fn entry(text: &[u8]) -> Entry {
    let (first, rest) = word(text);
    let body = match first {
        b"user_unwind_cookie:" | b"user_unwind_stack:" | b"kernel_stack:" | b"user_stack:" => rest,
        _ => text,
    };
    if let Some(cookie) = body.strip_prefix(b"cookie=") {
        return hex(cookie).map_or(Entry::Damaged, Entry::Cookie);
    }
    match body {
        b"<user stack unwind>" => return Entry::UserStack,
        b"<stack trace>" | b"<stack trace >" => return Entry::KernelStack,
        b"<user stack trace>" => return Entry::ImmediateUserStack,
        _ => {}
    }
    let length = first.iter().position(|b| b":(".contains(b));
    let name = String::from_utf8_lossy(&first[..length.unwrap_or(first.len())]);
    // ftrace prints system calls as `sys_read(fd: 3)` and `sys_read -> 0x1`.
    match (name.strip_prefix("sys_"), length.map(|at| first[at])) {
        (_, Some(b':')) => Entry::Event(name.into_owned()),
        (Some(call), Some(_)) => Entry::Event(format!("sys_enter_{call}")),
        (Some(call), None) if rest.starts_with(b"->") => Entry::Event(format!("sys_exit_{call}")),
        _ if rest.starts_with(b"<-") => Entry::Event("function".into()),
        _ => Entry::Damaged,
    }
}

/// Splits a file's number from a frame's text, which then starts with `=` or `+`.
pub(crate) fn file_number(text: &[u8]) -> Option<(u64, &[u8])> {
    let digits = text.strip_prefix(b"#")?;
    let (digits, rest) = digits.split_at(digits.iter().position(|b| b"=+".contains(b))?);
    Some((hex(digits)?, rest))
}

pub(crate) fn user_frame(text: &[u8]) -> Option<Frame> {
    if let Some(address) = text.strip_prefix(b"0x").and_then(hex) {
        return Some(Frame::Address(address));
    }
    let plus = text.iter().rposition(|&b| b == b'+')?;
    let (offset, rest) = word(text[plus + 1..].strip_prefix(b"0x")?);
    let build_id = match rest {
        b"" => None,
        _ => Some(hex_bytes(rest.strip_prefix(b"build_id=")?)?.into()),
    };
    Some(Frame::File {
        path: unescape(&text[..plus]).into(),
        offset: hex(offset)?,
        build_id,
    })
}

/// Drops the offset, module and address that options add to a kernel function's name.
pub(crate) fn kernel_frame(text: &[u8]) -> String {
    let name = word(text).0;
    String::from_utf8_lossy(split_once(name, b'+').map_or(name, |(name, _)| name)).into_owned()
}

fn unescape(mut text: &[u8]) -> Vec<u8> {
    let mut path = Vec::with_capacity(text.len());
    loop {
        text = match text {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                path.push((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'));
                rest
            }
            [byte, rest @ ..] => {
                path.push(*byte);
                rest
            }
            [] => return path,
        };
    }
}

/// The first word, and what follows it without leading space.
fn word(text: &[u8]) -> (&[u8], &[u8]) {
    let text = text.trim_ascii_start();
    let length = text.iter().position(u8::is_ascii_whitespace);
    let (word, rest) = text.split_at(length.unwrap_or(text.len()));
    (word, rest.trim_ascii_start())
}

fn split_once(text: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let at = text.iter().position(|&b| b == separator)?;
    Some((&text[..at], &text[at + 1..]))
}

fn decimal<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    std::str::from_utf8(text).ok()?.parse().ok()
}

fn hex(text: &[u8]) -> Option<u64> {
    u64::from_str_radix(std::str::from_utf8(text).ok()?, 16).ok()
}

fn hex_bytes(text: &[u8]) -> Option<Vec<u8>> {
    let byte = |pair: &[u8]| u8::try_from(hex(pair.get(..2)?)?).ok();
    text.chunks(2).map(byte).collect()
}
