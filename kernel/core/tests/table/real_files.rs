// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Our rule is gimli's at every row of real libraries and programs.

use crate::programs::{output_of, Program};
use crate::support::file::Segment;
use crate::support::oracle::{self, further, Oracle};
use crate::support::probe;
use std::collections::BTreeSet;
use std::process::Command;
use ustack_core::walk::IMMEDIATE_BUDGET;

/// Compares the first and last byte of each row, and the byte after each function.
/// Returns how many rows there are.
fn compare(program: &Program) -> usize {
    let (arch, offset_of) = (program.arch(), program.offsets());
    let (bytes, offset, address) = program.section(".eh_frame");
    let oracle = Oracle::new(arch, bytes, offset, address);
    let mut functions = oracle.functions().unwrap();
    functions.retain(|fde| fde.len() != 0);
    let starts: BTreeSet<u64> = functions.iter().map(|fde| fde.initial_address()).collect();

    let mut context = gimli::UnwindContext::new();
    let mut segments: Vec<Segment> = Vec::new();
    let (mut rows, mut cost) = (0, 0);
    for fde in &functions {
        let start = offset_of(fde.initial_address());
        let code = |address| address - fde.initial_address() + start;
        let known = segments.iter().position(|it| it.tables.covers(start));
        let known = known.unwrap_or_else(|| {
            let mut segment = Segment::locate(&program.0, arch, start).unwrap().unwrap();
            segment.prepare().unwrap();
            segments.push(segment);
            segments.len() - 1
        });
        let segment = &mut segments[known];

        let mut compared_to = fde.initial_address();
        for (addresses, expected) in oracle.rows(fde, &mut context) {
            let expected = expected.unwrap();
            for address in [addresses.start, addresses.end - 1] {
                let expected = further(&expected, address - addresses.start);
                let before = segment.file.cost;
                let ours = segment.eh_frame(code(address));
                assert_eq!(ours, Ok(Some(expected)), "at {address:#x}");
                cost += segment.file.cost - before;
            }
            for place in probe::expressions(&expected) {
                let bytes = &program.0[place.offset as usize..][..place.len.into()];
                let ours = probe::evaluate(&mut segment.file, 5000, arch, place, Some(0x8000));
                let expected = oracle::evaluate(arch, bytes, Some(0x8000)).unwrap();
                assert_eq!(ours, Ok(expected), "at {:#x}", addresses.start);
            }
            (rows, compared_to) = (rows + 1, addresses.end);
        }
        assert_eq!(compared_to, fde.end_address(), "gimli gave up");
        if !starts.contains(&fde.end_address()) {
            assert_eq!(segment.eh_frame(code(fde.end_address())), Ok(None));
        }
    }
    println!("{rows} rows; reads cost {} a lookup", cost / (2 * rows));
    rows as usize
}

macro_rules! agree {
    ($make:path, $fewest_rows:literal: $($name:ident $argument:literal,)*) => {$(
        #[test]
        fn $name() {
            assert!(compare(&$make($argument)) >= $fewest_rows);
        }
    )*};
}

agree! { Program::read, 1000:
    libc "/usr/lib/x86_64-linux-gnu/libc.so.6",
    ld_so "/usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2",
    libstdcxx "/usr/lib/x86_64-linux-gnu/libstdc++.so.6",
    libcrypto "/usr/lib/x86_64-linux-gnu/libcrypto.so.3",
    python3 "/usr/bin/python3",
    libc_i386 "/usr/lib32/libc.so.6",
    ld_so_i386 "/usr/lib32/ld-linux.so.2",
}

agree! { Program::sample, 1000:
    static_program "gcc -static",
    static_program_i386 "gcc -m32 -static",
    static_pie "gcc -static-pie",
}

agree! { Program::sample, 15:
    bfd "gcc -fexceptions",
    gold "gcc -fexceptions -fuse-ld=gold",
    lld "clang -fexceptions -fuse-ld=lld",
    lld_i386 "clang -m32 -fexceptions -fuse-ld=lld",
    mold "gcc -fexceptions -fuse-ld=mold",
    not_pie "gcc -fexceptions -fno-pie -no-pie",
    not_pie_i386 "gcc -m32 -fexceptions -fno-pie -no-pie",
    no_header "gcc -Wl,--no-eh-frame-hdr",
    two_code_segments "gcc -no-pie -Wl,--section-start=.far=0x10000000",
    two_code_segments_no_header "gcc -no-pie -Wl,--section-start=.far=0x200000,--no-eh-frame-hdr",
    large_model "gcc -fexceptions -mcmodel=large -fno-dwarf2-cfi-asm",
    absolute_addresses "gcc -fexceptions -fno-pie -no-pie -fno-dwarf2-cfi-asm",
    cie_version_3 "gcc -Wa,--gdwarf-cie-version=3",
}

#[test]
fn vdso() {
    use std::os::unix::fs::FileExt;
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let line = maps.lines().find(|line| line.ends_with("[vdso]")).unwrap();
    let mut bounds = line
        .split(['-', ' '])
        .map(|hex| u64::from_str_radix(hex, 16));
    let (start, end) = (bounds.next().unwrap(), bounds.next().unwrap());
    let (start, end) = (start.unwrap(), end.unwrap());
    let mut image = vec![0; (end - start) as usize];
    let memory = std::fs::File::open("/proc/self/mem").unwrap();
    memory.read_exact_at(&mut image, start).unwrap();
    assert!(compare(&Program(image)) >= 5);
}

/// One of its functions has 21 KB of instructions, and each run of the compiler is sampled in it.
#[test]
fn the_longest_program_of_cc1_is_within_an_immediate_walks_work() {
    let path = output_of(Command::new("gcc").arg("-print-prog-name=cc1"));
    let program = Program::read(String::from_utf8(path).unwrap().trim());
    let (bytes, offset, address) = program.section(".eh_frame");
    let oracle = Oracle::new(program.arch(), bytes, offset, address);
    let functions = oracle.functions().unwrap();
    let longest = functions.iter().max_by_key(|fde| fde.entry_len()).unwrap();
    assert!(longest.entry_len() > 20_000);
    let mut rows = oracle.rows(longest, &mut gimli::UnwindContext::new());
    let offset_of = program.offsets();
    let last = offset_of(longest.end_address() - 1);
    let fresh = || Segment::locate(&program.0, program.arch(), last);

    let mut segment = fresh().unwrap().unwrap();
    segment.units = IMMEDIATE_BUDGET / 10 * 9;
    assert!(segment.eh_frame(last).unwrap().is_some());

    // Each lookup goes on from the last, and one that must start again gets the same row.
    let mut segment = fresh().unwrap().unwrap();
    for units in [IMMEDIATE_BUDGET / 6, IMMEDIATE_BUDGET] {
        segment.units = units;
        for (addresses, expected) in rows.iter().step_by(7) {
            let ours = segment.eh_frame(offset_of(addresses.start));
            assert_eq!(ours, Ok(expected.clone()), "at {addresses:x?}");
        }
        rows.reverse();
    }
}
