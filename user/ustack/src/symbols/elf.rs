// SPDX-License-Identifier: MIT
//! Copies what naming needs out of an ELF file.
//!
//! Nothing is mapped or kept open, so the file can be rewritten or truncated afterwards.

use std::cmp::Reverse;
use std::fs::File;
use std::os::unix::fs::FileExt;

use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader, Rela, SectionHeader, SectionTable, Sym};
use object::{LittleEndian as LE, ReadCache, SymbolIndex};
use rustc_hash::FxHashMap;

use super::ranges::{Range, Ranges};
use super::unwind_table::UnwindTable;
use crate::address::{ElfAddress, FileOffset, Segment, Segments};
use crate::perf::bytes::Bytes;

/// How far start-up code without an unwind table is taken to reach past the entry point.
const ENTRY_STUB_BYTES: u64 = 64;

type Data<'a> = &'a ReadCache<&'a File>;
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
    pub(super) unwind_table: UnwindTable,
    entry: u64,
    names: Vec<u8>,
    symbols: Ranges<ElfAddress, SymbolInfo>,
}

fn is_64_bit(file: &File) -> Option<bool> {
    let mut ident = [0; 5];
    file.read_exact_at(&mut ident, 0).ok()?;
    ident.starts_with(b"\x7fELF").then_some(ident[4] == 2)
}

/// Reads only the program headers and notes.
pub fn build_id(file: &File) -> Option<Vec<u8>> {
    let data = ReadCache::new(file);
    match is_64_bit(file)? {
        true => read_build_id::<FileHeader64<LE>>(&data),
        false => read_build_id::<FileHeader32<LE>>(&data),
    }
}

fn read_build_id<H: FileHeader<Endian = LE>>(data: Data) -> Option<Vec<u8>> {
    let headers = H::parse(data).ok()?.program_headers(LE, data).ok()?;
    let notes = headers
        .iter()
        .filter(|header| header.p_type(LE) == elf::PT_NOTE);
    notes
        .filter_map(|header| header.data(LE, data).ok())
        .find_map(build_id_in_notes)
}

pub(super) fn build_id_in_notes(notes: &[u8]) -> Option<Vec<u8>> {
    const NT_GNU_BUILD_ID: u32 = 3;
    let mut bytes = Bytes(notes);
    loop {
        let (name_size, size, kind) = (
            u64::from(bytes.u32()?),
            u64::from(bytes.u32()?),
            bytes.u32()?,
        );
        if bytes.take(name_size.next_multiple_of(4))? == b"GNU\0" && kind == NT_GNU_BUILD_ID {
            return bytes.take(size).map(<[u8]>::to_vec);
        }
        bytes.take(size.next_multiple_of(4))?;
    }
}

impl Elf {
    pub fn read(file: &File) -> Option<Self> {
        let data = ReadCache::new(file);
        match is_64_bit(file)? {
            true => Self::parse::<FileHeader64<LE>>(&data),
            false => Self::parse::<FileHeader32<LE>>(&data),
        }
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
        self.unwind_table.is_outermost(address).unwrap_or_else(|| {
            let name = self.symbol(address).map(|symbol| self.name(symbol));
            name.is_some_and(|name| name.starts_with(b"runtime.goexit"))
                || (self.entry != 0 && address.0.wrapping_sub(self.entry) < ENTRY_STUB_BYTES)
        })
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

        let mut symbols = file.read_symbols(&sections, data, true).unwrap_or_default();
        file.has_symtab = !symbols.is_empty();
        symbols.extend(
            file.read_symbols(&sections, data, false)
                .unwrap_or_default(),
        );
        if header.e_machine(LE) == elf::EM_X86_64 {
            symbols.extend(file.read_stubs(&sections, data).unwrap_or_default());
        }
        file.index(symbols);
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
            if !is_code || symbol.is_undefined(LE) || name == 0 || name >= names.len() {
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

    /// Names each x86-64 PLT stub after the symbol whose GOT slot it jumps through.
    fn read_stubs<'a, H: FileHeader<Endian = LE>>(
        &mut self,
        sections: &Sections<'a, H>,
        data: Data<'a>,
    ) -> Option<Vec<Symbol>> {
        const STUB_BYTES: u64 = 16;
        let table = sections.symbols(LE, data, elf::SHT_DYNSYM).ok()?;
        let names = Bytes(
            sections
                .section(table.string_section())
                .ok()?
                .data(LE, data)
                .ok()?,
        );
        let (relocations, _) = sections
            .section_by_name(LE, b".rela.plt")?
            .1
            .rela(LE, data)
            .ok()??;
        let slot = |rela: &H::Rela| (rela.r_offset(LE).into(), rela.r_sym(LE, false));
        let slots: FxHashMap<u64, u32> = relocations.iter().map(slot).collect();

        let (address, code) =
            section(sections, data, ".plt.sec").or(section(sections, data, ".plt"))?;
        let convert = |(index, stub): (usize, &[u8])| {
            let start = address.0.checked_add(index as u64 * STUB_BYTES)?;
            let jump = stub.windows(2).position(|opcode| opcode == [0xff, 0x25])?;
            let distance = Bytes(stub).at(jump + 2).u32()? as i32;
            let slot = start
                .wrapping_add(jump as u64 + 6)
                .wrapping_add_signed(distance.into());
            let target = table
                .symbol(SymbolIndex(*slots.get(&slot)? as usize))
                .ok()?;
            let value = SymbolInfo {
                name: self.names.len(),
                is_resolver: false,
                is_stub: true,
            };
            self.names
                .extend(names.at(target.st_name(LE) as usize).string());
            self.names.extend(b"@plt\0");
            let end = ElfAddress(start.checked_add(STUB_BYTES)?);
            Some(Symbol {
                start: ElfAddress(start),
                end,
                value,
            })
        };
        Some(
            code.chunks(STUB_BYTES as usize)
                .enumerate()
                .filter_map(convert)
                .collect(),
        )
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
