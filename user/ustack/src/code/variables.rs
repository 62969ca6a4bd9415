// SPDX-License-Identifier: MIT
//! A file's static variables. Only locks need their names, so they are read apart from the code's.

use std::fs::File;

use object::{Object, ObjectSegment, ObjectSymbol, ReadCache, SymbolKind};

use super::demangle::demangle;
use super::ranges::{Range, Ranges};
use crate::address::{ElfAddress, FileOffset, Mapping, RuntimeAddress, Segment};

pub struct Variables {
    code: Vec<Segment>,
    names: Ranges<u64, Vec<u8>>,
}

impl Variables {
    /// `debug` is the separate debug file of `file`.
    pub fn read(file: &File, debug: Option<File>) -> Option<Self> {
        let data = ReadCache::new(file);
        let elf = object::File::parse(&data).ok()?;
        let code = elf
            .segments()
            .filter(|segment| segment.permissions().executable());
        let code = code.map(|segment| Segment {
            offset: FileOffset(segment.file_range().0),
            address: ElfAddress(segment.address()),
            size: segment.file_range().1,
        });
        let names = [file]
            .into_iter()
            .chain(&debug)
            .filter_map(symbols)
            .flatten();
        Some(Self {
            code: code.collect(),
            names: Ranges::new(names.collect()),
        })
    }

    /// `mapping` is one of the file's code, which shows where it was loaded.
    pub fn name(&self, mapping: Mapping, address: RuntimeAddress) -> Option<String> {
        let is_mapped =
            |segment: &&Segment| segment.offset.0.saturating_add(segment.size) > mapping.offset.0;
        let segment = self.code.iter().find(is_mapped)?;
        let start = segment
            .address
            .0
            .wrapping_sub(segment.offset.0)
            .wrapping_add(mapping.offset.0);
        let address = address.0.wrapping_sub(mapping.start.0).wrapping_add(start);
        let variable = self.names.find(address)?;
        Some(match address - variable.start {
            0 => demangle(&variable.value),
            offset => format!("{}+{offset:#x}", demangle(&variable.value)),
        })
    }
}

fn symbols(file: &File) -> Option<Vec<Range<u64, Vec<u8>>>> {
    let data = ReadCache::new(file);
    let elf = object::File::parse(&data).ok()?;
    let all = elf.symbols().chain(elf.dynamic_symbols());
    let variables = all
        .filter(|symbol| symbol.kind() == SymbolKind::Data)
        .filter_map(|symbol| {
            Some(Range {
                start: symbol.address(),
                end: symbol.address().checked_add(symbol.size())?,
                value: symbol.name_bytes().ok()?.into(),
            })
        });
    Some(variables.collect())
}
