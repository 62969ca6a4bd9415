// SPDX-License-Identifier: MIT
//! Turns names that any process can choose, and numbers, into harmless text.

use std::fmt::Write;

/// Escapes invalid UTF-8, and what would drive a terminal, reorder a line or break XML.
pub fn printable(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            match c {
                '\0'..='\x1f' | '\x7f' => _ = write!(text, "\\x{:02x}", u32::from(c)),
                '\u{80}'..='\u{9f}'
                | '\u{61c}'
                | '\u{200e}'..='\u{200f}'
                | '\u{2028}'..='\u{202e}'
                | '\u{2066}'..='\u{2069}'
                | '\u{fffe}'..='\u{ffff}' => text.extend(c.escape_unicode()),
                _ => text.push(c),
            }
        }
        for byte in chunk.invalid() {
            _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

/// Quotes `text` where needed, and keeps a spreadsheet from running it as a formula.
pub fn csv_field(text: &str, separator: &str) -> String {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']);
    let guard = if is_formula { "'" } else { "" };
    // A spreadsheet may split at its own separator instead of ours.
    if text.contains(['"', ',', ';']) || text.contains(separator) {
        return format!("\"{guard}{}\"", text.replace('"', "\"\""));
    }
    format!("{guard}{text}")
}

pub fn duration(nanoseconds: u64) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "us")];
    let value = nanoseconds as f64;
    match units.iter().find(|(size, _)| value >= *size) {
        Some((size, unit)) => format!("{:.2} {unit}", value / size),
        None => format!("{nanoseconds} ns"),
    }
}

/// A weight as a count or as a time.
pub fn amount(weight: u64, weighs_time: bool) -> String {
    if weighs_time {
        duration(weight)
    } else {
        weight.to_string()
    }
}

pub fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Matches `name` against a pattern in which `*` stands for any text.
pub fn matches(pattern: &str, name: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else {
        return pattern == name;
    };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inside = name
        .strip_prefix(first)
        .and_then(|name| name.strip_suffix(last));
    inside
        .and_then(|inside| {
            middle
                .split('*')
                .try_fold(inside, |rest, part| Some(rest.split_once(part)?.1))
        })
        .is_some()
}

/// Parses a list such as `0-3,8`, of CPUs or of bits.
pub fn number_list(text: &str) -> Option<Vec<u32>> {
    let mut numbers = Vec::new();
    for part in text.trim().split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let (first, last) = (first.parse::<u16>().ok()?, last.parse().ok()?);
        (first <= last).then_some(())?;
        numbers.extend((first..=last).map(u32::from));
    }
    Some(numbers)
}

/// The name that `typed` is a slip of the fingers for. A name's `SYSTEM:` may have been left out.
pub(crate) fn nearest(typed: &str, names: impl Iterator<Item = String>) -> Option<String> {
    let distance = |name: &str| strsim::damerau_levenshtein(typed, name);
    let rated = names.map(|name| {
        (
            distance(&name).min(distance(name.rsplit(':').next().unwrap_or_default())),
            name,
        )
    });
    rated
        .min()
        .filter(|(distance, _)| *distance <= typed.len().min(8) / 4)
        .map(|(_, name)| name)
}
