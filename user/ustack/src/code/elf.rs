// SPDX-License-Identifier: MIT
//! Copies what naming needs out of an ELF file.
//!
//! Nothing is mapped or kept open, so the file can be rewritten or truncated afterwards.

use std::cmp::Reverse;
use std::fs::File;

use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{
    FileHeader, NoteIterator, ProgramHeader, SectionHeader, SectionTable, Sym,
};
use object::{FileKind, LittleEndian as LE, ReadCache, ReadCacheRange};

use super::ranges::{Range, Ranges};
use super::stubs::{self, Stub, Target};
use super::unwind_table::UnwindTable;
use crate::address::{ElfAddress, FileOffset, Segment, Segments};
use crate::bytes::Bytes;

/// How far start-up code without an unwind table is taken to reach past the entry point.
const ENTRY_STUB_BYTES: u64 = 64;

type Data<'a> = ReadCacheRange<'a, &'a File>;
type Sections<'a, H> = SectionTable<'a, H, Data<'a>>;
pub type Symbol = Range<ElfAddress, SymbolInfo>;

pub struct SymbolInfo {
    name: usize,
    /// The code only picks an implementation, when the program is loaded.
    pub is_resolver: bool,
    pub is_stub: bool,
}

#[derive(Default)]
pub struct Elf {
    pub is_64_bit: bool,
    pub segments: Segments,
    pub build_id: Option<Vec<u8>>,
    /// The name and CRC-32 of a separate debug file.
    pub debug_link: Option<(Vec<u8>, u32)>,
    /// It has a full symbol table, not only the exported symbols.
    pub has_symtab: bool,
    pub(crate) unwind_table: UnwindTable,
    pub(super) has_debug_info: bool,
    /// MiniDebugInfo: an ELF file with the symbols that are not exported, packed with xz.
    pub(super) packed_symbols: Option<Vec<u8>>,
    /// In a kernel module each section starts at 0, so only this one's symbols are kept.
    only_section: Option<usize>,
    entry: u64,
    names: Vec<u8>,
    symbols: Ranges<ElfAddress, SymbolInfo>,
}

/// Reads only the headers and notes.
pub fn build_id(file: &File) -> Option<Vec<u8>> {
    let cache = ReadCache::new(file);
    let data = cache.range(0, file.metadata().ok()?.len());
    match FileKind::parse(data).ok()? {
        FileKind::Elf64 => read_build_id::<FileHeader64<LE>>(data),
        _ => read_build_id::<FileHeader32<LE>>(data),
    }
}

/// Sections come first: Go's linker and `eu-strip` leave the note outside any valid segment.
fn read_build_id<H: FileHeader<Endian = LE>>(data: Data) -> Option<Vec<u8>> {
    let header = H::parse(data).ok()?;
    let sections = header.section_headers(LE, data).unwrap_or_default().iter();
    let segments = header.program_headers(LE, data).unwrap_or_default().iter();
    sections
        .map(|section| section.notes(LE, data))
        .chain(segments.map(|segment| segment.notes(LE, data)))
        .find_map(|notes| build_id_in(notes.ok()??))
}

pub(super) fn build_id_in<H: FileHeader<Endian = LE>>(notes: NoteIterator<H>) -> Option<Vec<u8>> {
    let note = notes
        .map_while(Result::ok)
        .find(|note| note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID);
    Some(note?.desc().to_vec())
}

impl Elf {
    pub fn read(file: &File) -> Option<Self> {
        Self::read_at(file, FileOffset(0))
    }

    /// Reads an image that starts at `base`. Its segments get their offsets in the whole file.
    pub(super) fn read_at(file: &File, base: FileOffset) -> Option<Self> {
        let cache = ReadCache::new(file);
        let data = cache.range(base.0, file.metadata().ok()?.len().checked_sub(base.0)?);
        let mut elf = match FileKind::parse(data).ok()? {
            FileKind::Elf64 => Self::parse::<FileHeader64<LE>>(data),
            _ => Self::parse::<FileHeader32<LE>>(data),
        }?;
        for segment in &mut elf.segments.0 {
            segment.offset.0 = segment.offset.0.checked_add(base.0)?;
        }
        Some(elf)
    }

    /// Adds the symbols of this file's separate debug file, whose addresses are the same.
    pub fn add_symbols_of(&mut self, debug: &Self) {
        let own = std::mem::take(&mut self.symbols);
        let shift = self.names.len();
        let copy = |symbol: &Symbol, shift| Symbol {
            start: symbol.start,
            end: symbol.end,
            value: SymbolInfo {
                name: symbol.value.name + shift,
                ..symbol.value
            },
        };
        let mut all: Vec<_> = own.iter().map(|symbol| copy(symbol, 0)).collect();
        all.extend(debug.symbols.iter().map(|symbol| copy(symbol, shift)));
        self.names.extend(&debug.names);
        self.index(all);
    }

    pub fn symbol(&self, address: ElfAddress) -> Option<&Symbol> {
        self.symbols.find(address)
    }

    /// All function symbols, aliases included.
    pub fn symbols(&self) -> impl Iterator<Item = &Symbol> {
        self.symbols.iter()
    }

    pub fn name(&self, symbol: &Symbol) -> &[u8] {
        Bytes(&self.names).at(symbol.value.name).string()
    }

    /// Whether a whole stack ends in the code at `address`.
    pub fn is_outermost(&self, address: ElfAddress) -> bool {
        self.is_whole_in_go(address)
            .or_else(|| self.unwind_table.is_outermost(address))
            .unwrap_or(self.entry != 0 && address.0.wrapping_sub(self.entry) < ENTRY_STUB_BYTES)
    }

    /// Go has only frame pointers, and a walk cannot tell its roots from where it leaves a stack.
    pub(crate) fn is_whole_in_go(&self, address: ElfAddress) -> Option<bool> {
        let name = self.name(self.symbol(address)?).strip_prefix(b"runtime.")?;
        match name.strip_suffix(b".abi0").unwrap_or(name) {
            // The scheduler runs under `mcall`, which never returns.
            b"goexit" | b"mstart" | b"rt0_go" | b"mcall" => Some(true),
            b"morestack" => Some(false),
            _ => None,
        }
    }

    fn parse<H: FileHeader<Endian = LE>>(data: Data) -> Option<Self> {
        let header = H::parse(data).ok()?;
        let headers = header.program_headers(LE, data).ok()?.iter();
        let segments = headers
            .filter(|header| header.p_type(LE) == elf::PT_LOAD)
            .map(|header| Segment {
                offset: FileOffset(header.p_offset(LE).into()),
                address: ElfAddress(header.p_vaddr(LE).into()),
                size: header.p_filesz(LE).into(),
            });
        let mut file = Self {
            is_64_bit: header.is_type_64(),
            segments: Segments(segments.collect()),
            build_id: read_build_id::<H>(data),
            entry: header.e_entry(LE).into(),
            ..Self::default()
        };
        let Ok(sections) = header.sections(LE, data) else {
            return Some(file);
        };
        if let Some((address, table)) = section(&sections, data, ".eh_frame") {
            let address_size = if file.is_64_bit { 8 } else { 4 };
            file.unwind_table = UnwindTable::new(table.to_vec(), address, address_size);
        }
        file.debug_link = section(&sections, data, ".gnu_debuglink").and_then(|(_, link)| {
            Some((
                Bytes(link).string().to_vec(),
                u32::from_le_bytes(*link.last_chunk()?),
            ))
        });

        if header.e_type(LE) == elf::ET_REL {
            file.only_section = Some(sections.section_by_name(LE, b".text")?.0 .0);
        }
        let mut symbols = file.read_symbols(&sections, data, true).unwrap_or_default();
        file.has_symtab = !symbols.is_empty();
        symbols.extend(
            file.read_symbols(&sections, data, false)
                .unwrap_or_default(),
        );
        file.index(symbols);
        if header.e_machine(LE) == elf::EM_X86_64 {
            file.add_stubs(stubs::find(&sections, data));
        }
        file.has_debug_info = sections.section_by_name(LE, b".debug_info").is_some();
        file.packed_symbols =
            section(&sections, data, ".gnu_debugdata").map(|(_, bytes)| bytes.to_vec());
        Some(file)
    }

    /// Among aliases, prefers the name that a programmer would have written.
    fn index(&mut self, mut symbols: Vec<Symbol>) {
        symbols.sort_unstable_by(|a, b| {
            let rank = |symbol| {
                let name = self.name(symbol);
                let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
                Reverse((underscores, name.len(), name))
            };
            a.start.cmp(&b.start).then_with(|| rank(a).cmp(&rank(b)))
        });
        self.symbols = Ranges::new(symbols);
    }

    fn read_symbols<'a, H: FileHeader<Endian = LE>>(
        &mut self,
        sections: &Sections<'a, H>,
        data: Data<'a>,
        full: bool,
    ) -> Option<Vec<Symbol>> {
        let table = sections
            .symbols(
                LE,
                data,
                if full {
                    elf::SHT_SYMTAB
                } else {
                    elf::SHT_DYNSYM
                },
            )
            .ok()?;
        let names = sections
            .section(table.string_section())
            .ok()?
            .data(LE, data)
            .ok()?;
        let shift = self.names.len();
        self.names.extend(names);
        self.names.push(0);
        let convert = |symbol: &H::Sym| {
            let (kind, name) = (symbol.st_type(), symbol.st_name(LE) as usize);
            let is_resolver = kind == elf::STT_GNU_IFUNC;
            let is_code = kind == elf::STT_FUNC || kind == elf::STT_NOTYPE || is_resolver;
            let is_elsewhere = self
                .only_section
                .is_some_and(|index| usize::from(symbol.st_shndx(LE).0) != index);
            if !is_code
                || is_elsewhere
                || symbol.is_undefined(LE)
                || name == 0
                || name >= names.len()
            {
                return None;
            }
            // Such labels, as annobin's, mark a place for the toolchain and name no function.
            if kind == elf::STT_NOTYPE && names[name] == b'.' {
                return None;
            }
            let start = ElfAddress(symbol.st_value(LE).into());
            // Assembly often gives no size. Only the unwind table can then say where it ends.
            let end = match symbol.st_size(LE).into() {
                0u64 => match self
                    .unwind_table
                    .function(start)
                    .filter(|code| code.start == start)
                {
                    Some(code) => code.end.0,
                    None if kind == elf::STT_NOTYPE => return None,
                    None => start.0.checked_add(1)?,
                },
                size => start.0.checked_add(size)?,
            };
            let value = SymbolInfo {
                name: shift + name,
                is_resolver,
                is_stub: false,
            };
            Some(Symbol {
                start,
                end: ElfAddress(end),
                value,
            })
        };
        Some(table.iter().filter_map(convert).collect())
    }

    /// Names each stub after the function that it leads to.
    fn add_stubs(&mut self, stubs: Vec<Stub>) {
        let name = |stub: &Stub| match stub.target {
            Target::Named(name) => Some(name.to_vec()),
            Target::Resolver(address) => self
                .symbols()
                .filter(|symbol| symbol.start == address && symbol.value.is_resolver)
                .last()
                .map(|symbol| self.name(symbol).to_vec()),
        };
        let named: Vec<_> = stubs
            .iter()
            .filter_map(|stub| Some((stub.place.clone(), name(stub)?)))
            .collect();
        let mut symbols = std::mem::take(&mut self.symbols).into_vec();
        for (place, name) in named {
            let value = SymbolInfo {
                name: self.names.len(),
                is_resolver: false,
                is_stub: true,
            };
            // A version would hide the suffix.
            self.names.extend(
                name.iter()
                    .take_while(|&&byte| byte != b'@')
                    .chain(b"@plt\0"),
            );
            symbols.push(Symbol {
                start: place.start,
                end: place.end,
                value,
            });
        }
        self.symbols = Ranges::new(symbols);
    }
}

fn section<'a, H: FileHeader<Endian = LE>>(
    sections: &Sections<'a, H>,
    data: Data<'a>,
    name: &str,
) -> Option<(ElfAddress, &'a [u8])> {
    let (_, header) = sections.section_by_name(LE, name.as_bytes())?;
    Some((
        ElfAddress(header.sh_addr(LE).into()),
        header.data(LE, data).ok()?,
    ))
}
