// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The small parts: packed rules, the text of the methods, and x86 call instructions.

use ustack_core::arch::{direct_call_offset, ends_in_call, Before};
use ustack_core::cache::Rule;
use ustack_core::table::{Cfa, Register, Row};

use super::*;

fn row(arch: Arch, cfa: Cfa, fp: Register) -> Row {
    let mut row = Row::EMPTY;
    (row.cfa, row.return_column) = (cfa, arch.ip());
    row.registers[usize::from(arch.ip())] = Register::AtCfa(-(arch.word() as i32));
    row.registers[usize::from(arch.fp())] = fp;
    row
}

#[test]
fn a_packed_rule_computes_what_its_row_says() {
    const SP: u64 = 0x1000_0000;
    const FP: u64 = 0x2000_0000;
    for arch in ARCHES {
        let word = arch.word() as i32;
        let edges = [
            0xffff * word,
            0x1_0000 * word,
            0x1_0001 * word,
            i32::MAX,
            i32::MIN,
        ];
        let offsets = || (-2 * word..66 * word).chain(edges);
        let words_in =
            |bytes: i32, first, last| bytes % word == 0 && (first..=last).contains(&(bytes / word));
        for (base, value) in [(arch.sp(), SP), (arch.fp(), FP)] {
            for size in offsets() {
                for below in offsets().map(Some).chain([None]) {
                    let fp = below.map_or(Register::Same, |by| Register::AtCfa(by.wrapping_neg()));
                    let rule = Rule::from_row(&row(arch, Cfa::Register(base, size), fp), arch);
                    let fits =
                        words_in(size, 1, 0xffff) && below.is_none_or(|by| words_in(by, 2, 64));
                    assert_eq!(rule.is_some(), fits, "{size} {below:?}");
                    let Some(rule) = rule else { continue };
                    let cfa = value + size as u64;
                    assert_eq!(rule.cfa(arch, SP, FP), cfa);
                    assert_eq!(rule.saved_fp(arch, cfa), below.map(|by| cfa - by as u64));
                    assert!(!rule.is_guess());
                }
            }
        }
    }
}

#[test]
fn a_row_that_needs_more_is_not_packed() {
    let arch = Arch::X86_64;
    let plain = row(arch, Cfa::Register(arch.sp(), 16), Register::Same);
    let changes: [fn(&mut Row); 8] = [
        |row| row.signal_frame = true,
        |row| row.return_column = 200,
        |row| row.cfa = Cfa::Register(3, 16),
        |row| row.cfa = Cfa::AtRegister(7, 16),
        |row| row.registers[16] = Register::AtCfa(-16),
        |row| row.registers[16] = Register::Register(5, 0),
        |row| row.registers[7] = Register::AtCfa(-16),
        |row| row.registers[6] = Register::Undefined,
    ];
    assert!(Rule::from_row(&plain, arch).is_some());
    for change in changes {
        let mut row = plain.clone();
        change(&mut row);
        assert_eq!(Rule::from_row(&row, arch), None, "{row:?}");
    }
}

#[test]
fn rules_that_end_a_walk_do_not_climb() {
    for rule in [Rule::OUTERMOST, Rule::PLANTED, Rule::NONE] {
        assert_eq!(rule.cfa(Arch::X86_64, 0x1000, 0x2000), 0x1000);
    }
}

#[test]
fn methods_round_trip_through_their_text() {
    let text = |methods: Methods| String::from_utf8(methods.text().collect()).unwrap();
    assert_eq!(text(Methods::ALL), "sframe eh_frame fp");
    for methods in (1..8).map(Methods::from_bits) {
        assert_eq!(Methods::parse(text(methods).as_bytes()), Some(methods));
    }
    let loose = Methods::parse(b" fp,\tsframe fp\n").unwrap();
    assert_eq!(text(loose), "sframe fp");
}

#[test]
fn bad_methods_are_refused() {
    for text in [
        &b""[..],
        b" ,\n",
        b"FP",
        b"f",
        b"fpx",
        b"fp dwarf",
        b"fp\0",
        b"\xff",
    ] {
        assert_eq!(Methods::parse(text), None, "{text:?}");
    }
}

fn after_nops(instruction: &[u8]) -> Before {
    let mut before = [0x90; 8];
    before[8 - instruction.len()..].copy_from_slice(instruction);
    before
}

#[test]
fn every_form_of_call_is_recognised_only_at_its_end() {
    let calls: [&[u8]; 11] = [
        b"\xe8\x11\x22\x33\x44",         // call rel32
        b"\xff\xd0",                     // call *%rax
        b"\xff\xd4",                     // call *%rsp
        b"\x41\xff\xd3",                 // call *%r11
        b"\xff\x10",                     // call *(%rax)
        b"\xff\x55\x08",                 // call *8(%rbp)
        b"\xff\x54\x24\x08",             // call *8(%rsp)
        b"\xff\x15\x11\x22\x33\x44",     // call *disp32(%rip)
        b"\xff\x90\x11\x22\x33\x44",     // call *disp32(%rax)
        b"\xff\x94\x24\x11\x22\x33\x44", // call *disp32(%rsp)
        b"\xff\x14\xc5\x11\x22\x33\x44", // call *disp32(,%rax,8)
    ];
    for call in calls {
        assert!(ends_in_call(&after_nops(call)), "{call:x?}");
        assert!(
            !ends_in_call(&after_nops(&call[..call.len() - 1])),
            "{call:x?}"
        );
        assert!(
            !ends_in_call(&after_nops(&[call, b"\x90"].concat())),
            "{call:x?}"
        );
    }
    assert!(ends_in_call(&after_nops(b"\xff\x14\xc8"))); // call *(%rax,%rcx,8)
    assert_eq!(
        direct_call_offset(&after_nops(b"\xe8\xfb\xff\xff\xff")),
        Some(-5)
    );
}

#[test]
fn jumps_pushes_and_padding_are_not_calls() {
    let others: [&[u8]; 7] = [
        b"\xe9\x11\x22\x33\x44",
        b"\xff\xe0",
        b"\xff\x25\x11\x22\x33\x44",
        b"\xff\x30",
        b"\xc3",
        &[0; 8],
        &[0xff; 8],
    ];
    for other in others {
        assert!(!ends_in_call(&after_nops(other)), "{other:x?}");
    }
}
