// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The index for files without a search table.

use crate::assemble::{Section, AFTER_CALL};
use crate::support::file::Segment;
use crate::support::image::{self, CODE, CODE_LEN};
use ustack_core::arch::Arch::X86_64;
use ustack_core::table::Error;

/// Function `n` starts at `16 * n` and has 8 bytes.
fn image_of(functions: &[u32]) -> Vec<u8> {
    let mut section = Section::with_cie(&AFTER_CALL);
    for function in functions {
        section.fde(16 * function, 8, &[0; 15]);
    }
    image::with_eh_frame(X86_64, &section.bytes)
}

#[test]
fn functions_in_any_order_and_any_room() {
    let mut random = fastrand::Rng::with_seed(1);
    for count in 0..150 {
        let mut order: Vec<u32> = (0..count).collect();
        match count % 3 {
            0 => order.reverse(),
            1 => random.shuffle(&mut order),
            _ => order.swap(random.usize(..count as usize), 0),
        }
        let image = image_of(&order);
        let mut segment = Segment::locate(&image, X86_64, CODE).unwrap().unwrap();
        let most = segment.tables.index_capacity();
        for room in [order.len(), random.usize(order.len()..=most), most] {
            assert_eq!(segment.build_index(room).unwrap().len(), order.len());
            for start in (0..count).map(|function| CODE + 16 * u64::from(function)) {
                let row = segment.eh_frame(start + 7).unwrap().unwrap();
                assert_eq!(row.into_function, 7);
                assert_eq!(segment.eh_frame(start + 8), Ok(None));
            }
        }
        if let Some(too_little) = order.len().checked_sub(1) {
            assert_eq!(segment.build_index(too_little), Err(Error::Budget));
        }
    }
}

#[test]
fn empty_functions_and_other_segments_are_left_out() {
    let mut section = Section::with_cie(&AFTER_CALL);
    section.fde(0, 8, &[]).fde(0, 0, &[]);
    let image = image::with_eh_frame(X86_64, &section.fde(CODE_LEN as u32, 8, &[]).bytes);
    let mut segment = Segment::locate(&image, X86_64, CODE).unwrap().unwrap();
    assert_eq!(segment.build_index(3).unwrap().len(), 1);
    assert!(segment.eh_frame(CODE).unwrap().is_some());
}

#[test]
fn a_zero_length_of_either_size_ends_the_section() {
    for end in [
        &[0; 4][..],
        &[0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0, 0, 0, 0, 0],
    ] {
        let mut section = Section::with_cie(&AFTER_CALL);
        section.fde(0, 8, &[]).bytes.extend(end);
        let image = image::with_eh_frame(X86_64, &section.fde(16, 8, &[]).bytes);
        let mut segment = Segment::locate(&image, X86_64, CODE).unwrap().unwrap();
        assert_eq!(segment.build_index(2).unwrap().len(), 1);
    }
}

#[test]
fn a_scan_and_an_index_agree_where_functions_overlap() {
    let mut section = Section::with_cie(&AFTER_CALL);
    section.fde(0, 1000, &[]).fde(16, 8, &[]).fde(16, 4, &[]);
    let image = image::with_eh_frame(X86_64, &section.bytes);
    let mut segment = Segment::locate(&image, X86_64, CODE).unwrap().unwrap();
    for _scanned_then_indexed in 0..2 {
        let rows = [15, 16, 20].map(|at| segment.eh_frame(CODE + at).unwrap());
        let left = rows.map(|row| row.map(|row| row.to_function_end));
        assert_eq!(left, [Some(985), Some(4), None]);
        segment.prepare().unwrap();
    }
}

#[test]
fn functions_before_a_malformed_entry_still_serve() {
    let mut section = Section::with_cie(&AFTER_CALL);
    section.fde(0, 8, &[]).raw_fde(&[1]).fde(8, 8, &[]);
    assert!(section.row(X86_64, 7).unwrap().is_some());
    assert_eq!(section.row(X86_64, 8), Err(Error::Bad));
}

#[test]
fn padded_numbers_cost_more_to_index() {
    let padded = |low: u8| [&[low | 0x80][..], &[0x80; 8], &[0]].concat();
    let mut section = Section::default();
    section.cie(b"\x01zR\0\x01\x78\x10\x01\x01");
    for _ in 0..100 {
        section.raw_fde(&[padded(1), padded(8), padded(0)].concat());
    }
    let padded = image::with_eh_frame(X86_64, &section.bytes);
    for (image, expected) in [
        (image_of(&Vec::from_iter(0..100)), Ok(100)),
        (padded, Err(Error::Budget)),
    ] {
        let mut segment = Segment::locate(&image, X86_64, CODE).unwrap().unwrap();
        segment.units = 60_000;
        assert_eq!(segment.build_index(200).map(<[u64]>::len), expected);
    }
}

#[test]
fn an_index_makes_a_lookup_cheap() {
    let image = image_of(&Vec::from_iter(0..1000));
    let mut segment = Segment::locate(&image, X86_64, CODE).unwrap().unwrap();
    let last = CODE + 16 * 999;
    let scanned = segment.eh_frame(last);
    segment.prepare().unwrap();
    segment.units = 3000;
    assert!(matches!(scanned, Ok(Some(_))));
    assert_eq!(segment.eh_frame(last), scanned);
    segment.index = None;
    assert_eq!(segment.eh_frame(last), Err(Error::Budget));
}
