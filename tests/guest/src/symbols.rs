// SPDX-License-Identifier: GPL-2.0
//! Names for file offsets, from ELF symbols.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol, ReadCache, SymbolKind};
use ustack_ktap::{Context, Outcome};

use crate::programs;

struct Symbol {
    name: String,
    /// Empty for a label.
    offsets: Range<u64>,
}

/// What the tests need from one ELF file. Every position is a file offset.
pub struct Elf {
    symbols: Vec<Symbol>,
    sections: HashMap<String, Range<usize>>,
    /// The first instruction, if it is a program.
    pub entry: Option<u64>,
    /// In hexadecimal.
    pub build_id: Option<String>,
}

impl Elf {
    /// Reads a file's symbols and layout.
    pub fn read(path: &Path) -> Outcome<Self> {
        let data = ReadCache::new(std::fs::File::open(path).context(path.display())?);
        let file = object::File::parse(&data).context(path.display())?;
        let offset_of = |address: u64| {
            file.segments().find_map(|segment| {
                let (start, size) = segment.file_range();
                let within = address.checked_sub(segment.address())?;
                (within < size).then_some(start + within)
            })
        };
        let symbols = file
            .symbols()
            .chain(file.dynamic_symbols())
            .filter_map(|symbol| {
                let is_code = matches!(symbol.kind(), SymbolKind::Text | SymbolKind::Unknown);
                let start =
                    offset_of(symbol.address()).filter(|_| is_code && !symbol.is_undefined())?;
                Some(Symbol {
                    name: symbol.name().ok()?.to_owned(),
                    offsets: start..start + symbol.size(),
                })
            });
        let sections = file.sections().filter_map(|section| {
            let (start, size) = section.file_range()?;
            Some((
                section.name().ok()?.to_owned(),
                start as usize..(start + size) as usize,
            ))
        });
        let digits = |id: &[u8]| id.iter().map(|byte| format!("{byte:02x}")).collect();
        Ok(Self {
            symbols: symbols.collect(),
            sections: sections.collect(),
            entry: offset_of(file.entry()).filter(|_| file.entry() != 0),
            build_id: file.build_id()?.map(digits),
        })
    }

    /// The file that a frame's path stands for, read once. Tests delete, hide and damage copies of
    /// their programs, so a file with a test program's name is read from the original.
    pub fn behind(path: &Path) -> Option<Rc<Self>> {
        thread_local! {
            static FILES: RefCell<HashMap<PathBuf, Option<Rc<Elf>>>> = RefCell::default();
        }
        let load = || {
            let original = programs::directory().join(path.file_name()?);
            Self::read(&original)
                .or_else(|_| Self::read(path))
                .ok()
                .map(Rc::new)
        };
        FILES.with_borrow_mut(|files| files.entry(path.into()).or_insert_with(load).clone())
    }

    /// The functions that hold this offset: more than one if they are aliases.
    pub fn names_at(&self, offset: u64) -> impl Iterator<Item = &str> {
        let holders = self
            .symbols
            .iter()
            .filter(move |symbol| symbol.offsets.contains(&offset));
        holders.map(|symbol| symbol.name.as_str())
    }

    /// Where a function or label starts.
    pub fn offset_of(&self, name: &str) -> Outcome<u64> {
        let symbol = self.symbols.iter().find(|symbol| symbol.name == name);
        Ok(symbol.context(format_args!("symbol {name}"))?.offsets.start)
    }

    /// Where a section lies.
    pub fn section(&self, name: &str) -> Option<Range<usize>> {
        self.sections.get(name).cloned()
    }
}
