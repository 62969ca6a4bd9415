// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finding the tables in an ELF file.

use crate::programs::Program;
use crate::support::file::Segment;
use ustack_core::arch::Arch::{I386, X86_64};
use ustack_core::table::{Error, Row};

// Offsets in a 64-bit file header.
const PHOFF: usize = 32;
const SHOFF: usize = 40;
const PHENTSIZE: usize = 54;
const PHNUM: usize = 56;
const SHNUM: usize = 60;
const SHSTRNDX: usize = 62;

fn field(bytes: &[u8], at: usize) -> usize {
    u32::from_le_bytes(*bytes[at..].first_chunk().unwrap()) as usize
}

fn changed(bytes: &[u8], at: usize, value: &[u8]) -> Vec<u8> {
    [&bytes[..at], value, &bytes[at + value.len()..]].concat()
}

/// `None` if no tables are found.
fn row(bytes: &[u8], code: u64) -> Result<Option<Row>, Error> {
    match Segment::locate(bytes, X86_64, code)? {
        Some(mut segment) => Ok(Some(segment.eh_frame(code)?.unwrap())),
        None => Ok(None),
    }
}

#[test]
fn only_code_of_this_architecture_has_tables() {
    let program = Program::sample("gcc");
    let (bytes, main) = (&program.0[..], program.code("main").start);
    assert!(row(bytes, main).unwrap().is_some());
    assert!(Segment::locate(bytes, I386, main).unwrap().is_none());
    for code in [0, program.code(".rodata").start, u64::MAX] {
        assert_eq!(row(bytes, code), Ok(None));
    }
    // The magic number, class, byte order and machine.
    for at in [1, 4, 5, 18] {
        assert_eq!(row(&changed(bytes, at, &[0]), main), Ok(None));
    }
    assert_eq!(row(&bytes[..63], main), Ok(None));
    assert_eq!(row(&[], 0), Ok(None));
}

#[test]
fn damaged_program_headers_are_bad() {
    let program = Program::sample("gcc");
    let (bytes, main) = (&program.0[..], program.code("main").start);
    let header = program.code(".eh_frame_hdr").start as usize;
    for bytes in [
        changed(bytes, PHOFF, &[0xff; 8]),
        changed(bytes, PHENTSIZE, &[8, 0]),
        changed(bytes, header, &[2]),
        changed(bytes, header + 4, &[0x77; 4]),
        bytes[..header + 2].to_vec(),
    ] {
        assert_eq!(row(&bytes, main), Err(Error::Bad));
    }
}

#[test]
fn section_headers_matter_only_without_a_search_table() {
    for (command, needed) in [("gcc", false), ("gcc -Wl,--no-eh-frame-hdr", true)] {
        let program = Program::sample(command);
        let (bytes, main) = (&program.0[..], program.code("main").start);
        let segment = Segment::locate(bytes, X86_64, main).unwrap().unwrap();
        assert_eq!(segment.tables.needs_index(), needed);
        for bytes in [
            &changed(bytes, SHOFF, &[0; 8]),
            &bytes[..field(bytes, SHOFF)],
        ] {
            assert_eq!(row(bytes, main).unwrap().is_none(), needed);
        }
    }
}

#[test]
fn counts_may_be_in_the_first_section_header() {
    let program = Program::sample("gcc -Wl,--no-eh-frame-hdr");
    let (mut bytes, main) = (program.0.clone(), program.code("main").start);
    let expected = row(&bytes, main).unwrap().unwrap();
    for (at, mark, moved_to) in [(PHNUM, 0xff, 44), (SHNUM, 0, 32), (SHSTRNDX, 0xff, 40)] {
        let moved_to = field(&bytes, SHOFF) + moved_to;
        bytes.copy_within(at..at + 2, moved_to);
        bytes[at..at + 2].fill(mark);
        assert_eq!(row(&bytes, main), Ok(Some(expected.clone())));
    }
}

#[test]
fn a_program_may_have_no_tables() {
    let program = Program::sample(
        "gcc -fno-asynchronous-unwind-tables -shared -fPIC -nostdlib \
         -Wl,--no-ld-generated-unwind-info",
    );
    assert_eq!(row(&program.0, program.code("main").start), Ok(None));
}

#[test]
fn tables_cover_one_segment() {
    let program = Program::sample("gcc -no-pie -Wl,--section-start=.far=0x10000000");
    let (main, far) = (program.code("main"), program.code("far_away"));
    let mut segment = Segment::locate(&program.0, X86_64, far.start)
        .unwrap()
        .unwrap();
    assert!(segment.tables.covers(far.end - 1) && !segment.tables.covers(far.end));
    assert_eq!(segment.eh_frame(main.start), Ok(None));
}
