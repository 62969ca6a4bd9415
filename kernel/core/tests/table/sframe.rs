// SPDX-License-Identifier: GPL-2.0 OR MIT

//! SFrame from real assemblers says what the same program's `.eh_frame` says.

use crate::programs::{Program, SFRAME_FIXTURES};
use crate::support::file::Segment;
use ustack_core::arch::Arch::X86_64;
use ustack_core::table::{Cfa, Error, Register, Row};

const FP: usize = 6;
const IP: usize = 16;
const ORDINARY: [&str; 3] = ["through_plt", "long_function", "many_rows"];

pub fn fixture(name: &str) -> Program {
    Program::read(&format!("{SFRAME_FIXTURES}/{name}"))
}

fn segment(program: &Program) -> Segment<'_> {
    let code = program.code(".text").start;
    Segment::locate(&program.0, X86_64, code).unwrap().unwrap()
}

fn compare(program: &Program, version_and_flags: [u8; 2], functions: &[&str]) {
    assert_eq!(program.section(".sframe").0[2..4], version_and_flags);
    let mut segment = segment(program);
    let summary = |row: Row| {
        let outermost = row.registers[IP] == Register::Undefined;
        let frame = (!outermost).then_some((row.cfa, row.registers[FP], row.registers[IP]));
        let place = (row.into_function, row.to_function_end);
        (frame, place, row.return_column, row.signal_frame)
    };
    for name in functions {
        let code = program.code(name);
        assert!(!code.is_empty());
        for code in code {
            let expected = segment.eh_frame(code).unwrap().map(summary).unwrap();
            let ours = segment.sframe(code).unwrap().map(summary);
            assert_eq!(ours, Some(expected), "{name} at {code:#x}");
        }
    }
}

#[test]
fn a_row_says_how_far_it_holds() {
    for name in ["shapes-v2.xz", "shapes-v3.xz"] {
        let program = fixture(name);
        let mut segment = segment(&program);
        let mut longest = 0;
        for code in program.code(".plt").chain(program.code(".text")) {
            let Some(row) = segment
                .sframe(code)
                .unwrap()
                .filter(|row| row.to_row_end > 1)
            else {
                continue;
            };
            let next = segment.sframe(code + 1).unwrap();
            assert_eq!(
                next,
                Some(super::support::oracle::further(&row, 1)),
                "{name} at {code:#x}"
            );
            longest = longest.max(row.to_row_end);
        }
        assert!(longest > 128);
    }
}

#[test]
fn version_2_from_this_assembler() {
    let source = format!("{SFRAME_FIXTURES}/chain.c");
    let program = Program::compile("gcc -Wa,--gsframe -static -nostdlib", &source);
    let functions = ["_start", "outer", "with_alloca", "large_frame", "leaf"];
    compare(&program, [2, 1], &functions);
    compare(
        &Program::sample("gcc -Wa,--gsframe"),
        [2, 1],
        &["main", "with_cleanup", "far_away"],
    );
}

#[test]
fn version_2() {
    compare(&fixture("shapes-v2.xz"), [2, 1], &ORDINARY);
}

#[test]
fn version_2_pc_relative() {
    compare(&fixture("shapes-v2-pcrel.xz"), [2, 5], &ORDINARY);
}

#[test]
fn version_3() {
    let program = fixture("shapes-v3.xz");
    compare(&program, [3, 5], &ORDINARY);
    let new = [
        "realigned",
        "return_in_register",
        "signal_frame",
        "outermost",
    ];
    compare(&program, [3, 5], &new);
}

#[test]
fn plt_rows_repeat() {
    for kind in ["v2", "v2-pcrel", "v3"] {
        let program = fixture(&format!("shapes-{kind}.xz"));
        let (mut segment, plt) = (segment(&program), program.code(".plt"));
        assert_eq!(plt.end - plt.start, 64);
        for code in plt.start + 16..plt.end {
            // An entry pushes its number, in an instruction that ends at its eleventh byte.
            let offset = if code % 16 < 11 { 8 } else { 16 };
            let row = segment.sframe(code).unwrap().unwrap();
            assert_eq!(row.cfa, Cfa::Register(7, offset));
        }
    }
}

#[test]
fn what_version_2_cannot_say_is_left_to_eh_frame() {
    for name in ["shapes-v2.xz", "shapes-v2-pcrel.xz"] {
        let program = fixture(name);
        let mut segment = segment(&program);
        assert_eq!(segment.sframe(program.code("realigned").start), Ok(None));
        let popped = program.code("return_in_register").start + 1;
        assert_eq!(segment.sframe(popped), Ok(None));
    }
}

#[test]
fn the_runnable_fixtures_have_only_sframe() {
    for name in ["chain-v2", "chain-v2-pcrel", "chain-v3"] {
        let program = fixture(name);
        let (mut segment, code) = (segment(&program), program.code("large_frame").start + 8);
        assert_eq!(segment.eh_frame(code), Ok(None));
        let row = segment.sframe(code).unwrap().unwrap();
        assert_eq!(row.cfa, Cfa::Register(7, 70016));
        assert_eq!(row.registers[3], Register::Undefined);
    }
}

#[test]
fn header_fields() {
    let program = fixture("chain-v3");
    let (header, leaf) = (program.code(".sframe").start, program.code("leaf").start);
    let with = |at: usize, value| {
        let mut changed = Program(program.0.clone());
        changed.0[header as usize + at] = value;
        let row = segment(&changed).sframe(leaf);
        row.map(|row| row.map(|row| row.registers[FP]))
    };
    assert_eq!(with(3, 4), Ok(Some(Register::Same)), "not sorted");
    assert_eq!(with(5, 0xf0), Ok(Some(Register::AtCfa(-16))), "fixed fp");
    assert_eq!(with(0, 0), Err(Error::Bad), "magic");
    assert_eq!(with(6, 0), Err(Error::Bad), "no return address");
    assert_eq!(with(9, 1), Err(Error::Bad), "too many functions");
    assert_eq!(with(16, 0), Err(Error::Bad), "no room for rows");
    assert_eq!(with(2, 1), Ok(None), "version 1");
    assert_eq!(with(2, 4), Ok(None), "version 4");
    assert_eq!(with(3, 0x0d), Ok(None), "unknown flag");
    assert_eq!(with(4, 2), Ok(None), "arm64");
}
