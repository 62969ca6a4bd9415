// SPDX-License-Identifier: MIT
//! Decodes a tracepoint's payload by its tracefs `format` file.

use crate::bytes::Bytes;
use crate::text::{hex, printable};

#[derive(Clone, Debug)]
pub struct Format {
    pub name: String,
    pub id: u64,
    fields: Vec<Field>,
    pub(super) text: String,
}

#[derive(Clone, Debug)]
struct Field {
    name: String,
    declaration: String,
    offset: usize,
    size: u64,
    signed: bool,
}

impl Format {
    pub fn parse(text: &str) -> Option<Self> {
        let mut lines = text.lines();
        let name = lines.next()?.strip_prefix("name: ")?.to_owned();
        let id = lines.next()?.strip_prefix("ID: ")?.parse().ok()?;
        let fields = lines
            .take_while(|line| !line.starts_with("print fmt:"))
            .filter_map(Field::parse);
        let is_own = |field: &Field| {
            !field.name.starts_with("common_")
                && !field.name.starts_with("__probe_")
                && field.name != "__syscall_nr"
        };
        Some(Self {
            name,
            id,
            fields: fields.filter(is_own).collect(),
            text: text.into(),
        })
    }

    /// Finds the format files in the tracing data of a `perf.data`, where each follows its length.
    pub fn find_all(data: &[u8]) -> Vec<Self> {
        let at = |start: usize| {
            let mut bytes = Bytes(data).at(start);
            let length = bytes.u64()?;
            bytes.0.starts_with(b"name: ").then_some(())?;
            Self::parse(&String::from_utf8_lossy(bytes.take(length)?))
        };
        (0..data.len()).filter_map(at).collect()
    }

    pub fn integer(&self, name: &str, raw: &[u8]) -> Option<u64> {
        let field = self.fields.iter().find(|field| field.name == name)?;
        unsigned(field.bytes(raw)?)
    }

    /// `name=value` for each of the event's own fields.
    pub fn describe(&self, raw: &[u8]) -> String {
        // For a system call's pointer `NAME`, the kernel may have copied the target to `__NAME_val`.
        let find = |name: &str| self.fields.iter().find(|field| field.name == name);
        let describe = |field: &Field| {
            let pointer = field
                .name
                .strip_prefix("__")
                .and_then(|name| find(name.strip_suffix("_val")?));
            let target = find(&format!("__{}_val", field.name)).and_then(|copy| copy.describe(raw));
            let value = target
                .filter(|text| !text.is_empty())
                .or(field.describe(raw))?;
            pointer.is_none().then(|| format!("{}={value}", field.name))
        };
        self.fields
            .iter()
            .filter_map(describe)
            .collect::<Vec<_>>()
            .join(" ")
    }
}

impl Field {
    fn parse(line: &str) -> Option<Self> {
        let mut parts = line.split(';');
        let mut next = |key: &str| parts.next()?.trim().strip_prefix(key);
        let declaration = next("field:")?;
        let without_length = match declaration.strip_suffix(']') {
            Some(array) => array.rsplit_once('[')?.0,
            None => declaration,
        };
        Some(Self {
            name: printable(without_length.rsplit([' ', '*']).next()?.as_bytes()),
            declaration: declaration.to_owned(),
            offset: next("offset:")?.parse().ok()?,
            size: next("size:")?.parse().ok()?,
            signed: next("signed:") == Some("1"),
        })
    }

    fn bytes<'a>(&self, raw: &'a [u8]) -> Option<&'a [u8]> {
        let bytes = Bytes(raw).at(self.offset).take(self.size)?;
        let base = match self.declaration.split(' ').next() {
            Some("__data_loc") => 0,
            Some("__rel_loc") => self.offset + bytes.len(),
            _ => return Some(bytes),
        };
        let mut location = Bytes(bytes);
        let (offset, length) = (location.u16()?, location.u16()?);
        Bytes(raw)
            .at(base + usize::from(offset))
            .take(length.into())
    }

    fn describe(&self, raw: &[u8]) -> Option<String> {
        let bytes = self.bytes(raw)?;
        let is_array = self.declaration.contains('[');
        if is_array && self.declaration.contains("char") && !self.declaration.contains("unsigned") {
            return Some(printable(Bytes(bytes).string()));
        }
        let Some(value) = unsigned(bytes).filter(|_| !is_array) else {
            return Some(hex(bytes));
        };
        let unused_bits = 64 - 8 * bytes.len();
        // A system call's arguments are all stored as unsigned words, whatever their types.
        let is_int = ["int ", "const int ", "pid_t "]
            .iter()
            .any(|kind| self.declaration.starts_with(kind));
        Some(if self.name.ends_with("flags") {
            format!("{value:#x}")
        } else if is_int {
            (value as i32).to_string()
        } else if self.signed {
            ((value << unused_bits) as i64 >> unused_bits).to_string()
        } else if self.declaration.contains('*') || value > u32::MAX.into() {
            format!("{value:#x}")
        } else {
            value.to_string()
        })
    }
}

fn unsigned(bytes: &[u8]) -> Option<u64> {
    let value = || {
        bytes
            .iter()
            .rev()
            .fold(0, |value, &byte| value << 8 | u64::from(byte))
    };
    (1..=8).contains(&bytes.len()).then(value)
}
