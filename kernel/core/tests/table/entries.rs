// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The fields of CIEs and FDEs, pointer encodings, and `.eh_frame_hdr`.

use crate::assemble::{row_of, Section, AFTER_CALL};
use crate::support::encode::{sleb, uleb};
use crate::support::file::Segment;
use crate::support::image::{self, BASE, CODE, CODE_ADDRESS, CODE_LEN, HEADER, TABLE_ADDRESS};
use ustack_core::arch::Arch::{self, I386, X86_64};
use ustack_core::table::{Cfa, Error, Register, Row};

const FORMATS: [u8; 10] = [0, 1, 2, 3, 4, 8, 9, 10, 11, 12];

fn encode(arch: Arch, encoding: u8, value: u64) -> Vec<u8> {
    let size = match encoding & 0xf {
        1 => return uleb(value),
        9 => return sleb(value as i64),
        0 | 8 => arch.word() as usize,
        format => 1 << ((format & 7) - 1),
    };
    value.to_le_bytes()[..size].to_vec()
}

/// The row 3 bytes into a function of 16, whose CIE has `fields`.
fn with_cie(fields: &[u8]) -> Result<Row, Error> {
    let mut section = Section::default();
    section.cie(&[fields, &AFTER_CALL].concat());
    let row = section.fde(0, 16, &[0x41, 0x83, 1]).row(X86_64, 3);
    row.map(Option::unwrap)
}

fn function_encoded_as(arch: Arch, encoding: u8) -> Result<(u64, u64), Error> {
    let mut section = Section::default();
    section.cie(&[b"\x01zR\0\x01\x78\x08\x01", &[encoding, 0x0c, 4, 4][..]].concat());
    let here = TABLE_ADDRESS + section.bytes.len() as u64 + 8;
    let (padding, base) = match encoding & 0x70 {
        0x10 => (0, here),
        0x50 => (here.next_multiple_of(arch.word()) - here, 0),
        _ => (0, 0),
    };
    let start = encode(arch, encoding, CODE_ADDRESS + 2 - base);
    let len = encode(arch, encoding, 200);
    section.raw_fde(&[vec![0xee; padding as usize], start, len, vec![0]].concat());
    let row = section.row(arch, 5)?.unwrap();
    Ok((row.into_function, row.to_function_end))
}

#[test]
fn function_addresses_in_each_encoding() {
    for arch in [X86_64, I386] {
        let encodings = FORMATS.into_iter().flat_map(|it| [it, it | 0x10]);
        for encoding in encodings.chain([0x50]) {
            let found = function_encoded_as(arch, encoding);
            assert_eq!(found, Ok((3, 197)), "{encoding:#x}");
        }
        for encoding in [0x23, 0x33, 0x43, 0x63, 0x83] {
            assert_eq!(function_encoded_as(arch, encoding), Err(Error::Bad));
        }
    }
}

#[test]
fn a_personality_in_any_encoding_is_skipped() {
    for base in [0x00, 0x10, 0x20, 0x30, 0x40, 0x80, 0x90] {
        for encoding in FORMATS.map(|format| base | format) {
            let data = [vec![encoding], encode(X86_64, encoding, 999), vec![0x1b, 3]].concat();
            let fields = [b"\x01zPLR\0\x01\x78\x10", &[data.len() as u8][..], &data].concat();
            assert_eq!(with_cie(&fields).unwrap().into_function, 3, "{encoding:#x}");
        }
    }
}

#[test]
fn cie_versions() {
    let expected = with_cie(b"\x01zR\0\x01\x78\x10\x01\x03");
    assert_eq!(expected.as_ref().map(|row| row.return_column), Ok(16));
    assert_eq!(with_cie(b"\x03zR\0\x01\x78\x90\x00\x01\x03"), expected);
    assert_eq!(with_cie(b"\x04zR\0\x08\0\x01\x78\x10\x01\x03"), expected);
    assert_eq!(
        with_cie(b"\x04zR\0\x04\0\x01\x78\x10\x01\x03"),
        Err(Error::Bad)
    );
    assert_eq!(with_cie(b"\x02zR\0\x01\x78\x10\x01\x03"), Err(Error::Bad));
}

#[test]
fn cie_fields() {
    let row = |fields: &[u8]| with_cie(fields).unwrap();
    assert!(row(b"\x01zRS\0\x01\x78\x10\x01\x03").signal_frame);
    assert!(!row(b"\x01zR\0\x01\x78\x10\x03\x03\xee\xee").signal_frame);
    assert_eq!(row(b"\x01zR\0\x01\x78\x05\x01\x03").return_column, 5);
    let rbx = |fields: &[u8]| row(fields).registers[3];
    assert_eq!(rbx(b"\x01zR\0\x03\x02\x10\x01\x03"), Register::AtCfa(2));
    assert_eq!(rbx(b"\x01zR\0\x04\x02\x10\x01\x03"), Register::Same);
    for bad in [
        &b"\x01zR\0\x01\x78\x11\x01\x03"[..],
        b"\x01zR\0\x01\x78\x10\x01\x0d",
        b"\x01zXR\0\x01\x78\x10\x01\x03",
        b"\x01zR\0\x01\x78\x10\x00",
        b"\x01zR\0\x01\x78\x10\x7f\x03",
    ] {
        assert_eq!(with_cie(bad), Err(Error::Bad));
    }
}

#[test]
fn no_augmentation_and_64_bit_lengths() {
    for long in [false, true] {
        let mut section = Section::default();
        section.long = long;
        section.cie(&[b"\x01\0\x01\x78\x10", &AFTER_CALL[..]].concat());
        let range = [CODE_ADDRESS, 4].map(u64::to_le_bytes).concat();
        let row = section
            .raw_fde(&[range, vec![0x0e, 16]].concat())
            .row(X86_64, 3);
        assert_eq!(row.unwrap().unwrap().cfa, Cfa::Register(7, 16));
    }
}

#[test]
fn augmentation_data_of_an_fde_is_skipped() {
    let range = [CODE_ADDRESS as u32, 4].map(u32::to_le_bytes).concat();
    let fields = [range, uleb(200), vec![0x2d; 200], vec![0x0e, 16]].concat();
    let row = Section::with_cie(&AFTER_CALL)
        .raw_fde(&fields)
        .row(X86_64, 0);
    assert_eq!(row.unwrap().unwrap().cfa, Cfa::Register(7, 16));
}

#[test]
fn a_zero_length_ends_the_section() {
    let mut section = Section::with_cie(&AFTER_CALL);
    section.fde(0, 4, &[]).bytes.extend([0; 4]);
    section.fde(4, 4, &[]);
    assert!(section.row(X86_64, 3).unwrap().is_some());
    assert_eq!(section.row(X86_64, 4), Ok(None));
}

#[test]
fn an_entry_stays_in_its_section_and_names_a_cie() {
    let mut section = Section::with_cie(&AFTER_CALL);
    let fde = section.bytes.len();
    section.fde(0, 4, &[]);
    for (field, value) in [(fde, 14), (fde + 4, 4), (fde + 4, 200)] {
        let mut bytes = section.bytes.clone();
        bytes[field] = value;
        let image = image::with_eh_frame(X86_64, &bytes);
        assert_eq!(row_of(&image, X86_64, 0), Err(Error::Bad));
    }
}

/// A file with one function, whose header has these encodings and claims `count` functions.
fn with_header(encodings: [u8; 3], count: u64) -> Vec<u8> {
    let mut section = Section::with_cie(&AFTER_CALL);
    let fde = TABLE_ADDRESS + section.bytes.len() as u64;
    let header = BASE + HEADER;
    let mut bytes = [&[1], &encodings[..]].concat();
    let base = match encodings[0] & 0x70 {
        0x10 => header + 4,
        0x30 => header,
        _ => 0,
    };
    bytes.extend(encode(X86_64, encodings[0], TABLE_ADDRESS - base));
    bytes.extend(encode(X86_64, encodings[1], count));
    for address in [CODE_ADDRESS + 8, fde] {
        bytes.extend(encode(X86_64, encodings[2], address - header));
    }
    image::with_header(X86_64, &bytes, &section.fde(8, 4, &[]).bytes)
}

#[test]
fn header_encodings() {
    for (format, base) in FORMATS
        .into_iter()
        .flat_map(|it| [(it, 0), (it, 0x10), (it, 0x30)])
    {
        let image = with_header([base | format, format, 0x30 | format], 1);
        let mut segment = Segment::locate(&image, X86_64, CODE).unwrap().unwrap();
        assert_eq!(segment.tables.needs_index(), format != 0x0b);
        let covered = [7, 8, 11, 12].map(|at| segment.eh_frame(CODE + at).unwrap().is_some());
        assert_eq!(covered, [false, true, true, false]);
    }
}

#[test]
fn a_search_table_stays_in_its_header() {
    let image = with_header([0x1b, 0x03, 0x3b], 2);
    assert_eq!(row_of(&image, X86_64, 8), Err(Error::Bad));
}

#[test]
fn a_lopsided_search_table_is_searched_within_a_bound() {
    const COUNT: u32 = 20_000;
    // One-byte functions crowd the start of the code, and then its end.
    for first in [0, CODE_LEN as u32 - COUNT] {
        let mut section = Section::with_cie(&AFTER_CALL);
        let mut entries = Vec::new();
        for start in first..first + COUNT {
            entries.push((CODE_ADDRESS + u64::from(start), section.bytes.len() as u64));
            section.fde(start, 1, &[]);
        }
        let image = image::with_search_table(X86_64, CODE_ADDRESS, &entries, &section.bytes);
        let mut segment = Segment::locate(&image, X86_64, CODE).unwrap().unwrap();
        assert!(!segment.tables.needs_index());
        // 12 guesses, 15 halvings and the entries themselves.
        segment.units = 340 * (12 + 15) + 2500;
        for start in first..first + COUNT {
            assert!(segment.eh_frame(CODE + u64::from(start)).unwrap().is_some());
        }
        assert_eq!(segment.eh_frame(CODE + CODE_LEN / 2), Ok(None));
    }
}
