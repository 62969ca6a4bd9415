// SPDX-License-Identifier: MIT
//! Source lines and inlined calls, from DWARF. A unit is parsed when an address in it is asked for.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use gimli::{AttributeValue, Dwarf, EndianRcSlice, LittleEndian, Reader as _, UnitOffset, UnitRef};
use object::{CompressionFormat, Object, ObjectSection, ReadCache};

use super::demangle::demangle;
use crate::address::ElfAddress;
use crate::text::printable;

type Reader = EndianRcSlice<LittleEndian>;

pub struct DebugInfo(addr2line::Context<Reader>);

/// A function, and the line of it that an address is part of. Unknown lines are 0.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Source {
    pub function: String,
    pub file: String,
    pub line: u32,
    pub first_line: u32,
}

impl DebugInfo {
    /// `open_shared` finds, by path and build ID, the file to which `dwz` moved common entries.
    pub fn read(file: &File, open_shared: impl Fn(&[u8], &[u8]) -> Option<File>) -> Option<Self> {
        let (mut dwarf, link) = load(file)?;
        let shared = link.and_then(|(path, id)| load(&open_shared(&path, &id)?));
        if let Some((shared, _)) = shared {
            dwarf.set_sup(shared);
        }
        addr2line::Context::from_dwarf(dwarf).ok().map(Self)
    }

    /// Innermost first; all but the last were inlined. Empty if the information is damaged.
    pub fn at(&self, address: ElfAddress) -> Vec<Source> {
        self.frames(address.0).unwrap_or_default()
    }

    fn frames(&self, address: u64) -> gimli::Result<Vec<Source>> {
        let unit = self.0.find_dwarf_and_unit(address).skip_all_loads();
        let mut frames = self.0.find_frames(address).skip_all_loads()?;
        let mut found = Vec::new();
        while let Some(frame) = frames.next()? {
            let (file, line) = frame.location.map_or((None, None), |at| (at.file, at.line));
            let entry = unit.zip(frame.dw_die_offset);
            found.push(Source {
                function: match frame.function {
                    Some(function) => demangle(&function.name.to_slice()?),
                    None => String::new(),
                },
                file: printable(file.unwrap_or_default().as_bytes()),
                line: line.unwrap_or(0),
                first_line: entry
                    .and_then(|(unit, entry)| declared_at(unit, entry))
                    .unwrap_or(0),
            });
        }
        Ok(found)
    }
}

fn declared_at(unit: UnitRef<Reader>, mut offset: UnitOffset) -> Option<u32> {
    // An inlined copy refers to its definition, and that to its declaration.
    for _ in 0..3 {
        let entry = unit.entry(offset).ok()?;
        if let Some(line) = entry.attr_value(gimli::DW_AT_decl_line) {
            return line.udata_value()?.try_into().ok();
        }
        let origin = entry.attr_value(gimli::DW_AT_abstract_origin);
        match origin.or(entry.attr_value(gimli::DW_AT_specification))? {
            AttributeValue::UnitRef(next) => offset = next,
            AttributeValue::DebugInfoRef(next) => offset = next.to_unit_offset(&unit.header)?,
            _ => return None,
        }
    }
    None
}

/// The path and build ID of a shared file.
type Link = (Vec<u8>, Vec<u8>);

fn load(file: &File) -> Option<(Dwarf<Reader>, Option<Link>)> {
    let data = ReadCache::new(file);
    let elf = object::File::parse(&data).ok()?;
    let dwarf = Dwarf::load(|id| {
        // Where variables live is large, and of no use here.
        let section = elf.section_by_name(id.name()).filter(|_| {
            !id.name().starts_with(".debug_loc") && !id.name().starts_with(".debug_mac")
        });
        let bytes = section.and_then(|section| unpack(file, &section));
        Ok::<_, ()>(Reader::new(
            Rc::from(bytes.unwrap_or_default()),
            LittleEndian,
        ))
    });
    let link = elf.gnu_debugaltlink().ok().flatten();
    Some((
        dwarf.ok()?,
        link.map(|(path, id)| (path.to_vec(), id.to_vec())),
    ))
}

fn unpack<'a>(file: &File, section: &impl ObjectSection<'a>) -> Option<Vec<u8>> {
    let range = section.compressed_file_range().ok()?;
    (range.compressed_size <= file.metadata().ok()?.len()).then_some(())?;
    let mut packed = vec![0; range.compressed_size.try_into().ok()?];
    file.read_exact_at(&mut packed, range.offset).ok()?;
    if range.format == CompressionFormat::None {
        return Some(packed);
    }
    let mut bytes = Vec::new();
    bytes
        .try_reserve_exact(range.uncompressed_size.try_into().ok()?)
        .ok()?;
    match range.format {
        CompressionFormat::Zlib => flate2::read::ZlibDecoder::new(&packed[..])
            .take(range.uncompressed_size)
            .read_to_end(&mut bytes)
            .ok()?,
        _ => zstd_safe::decompress(&mut bytes, &packed).ok()?,
    };
    Some(bytes)
}
