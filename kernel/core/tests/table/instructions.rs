// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Each call-frame instruction.

use crate::assemble::{Section, AFTER_CALL};
use crate::support::encode::uleb;
use crate::support::file::Segment;
use crate::support::image::{self, CODE, CODE_ADDRESS, TABLE};
use ustack_core::arch::Arch::{I386, X86_64};
use ustack_core::table::{Cfa, Error, Expression, Register, Row};

const RBX: usize = 3;
const LEN: u32 = 0x2_0000;
/// The file offset of the program in [`run_to`].
const PROGRAM: u32 = TABLE as u32 + 22 + 17;

fn run_to(at: u64, program: &[u8]) -> Result<Row, Error> {
    let mut section = Section::with_cie(&AFTER_CALL);
    let row = section.fde(0, LEN, program).row(X86_64, at);
    row.map(Option::unwrap)
}

fn cfa(program: &[u8]) -> Result<Cfa, Error> {
    run_to(0, program).map(|row| row.cfa)
}

fn rbx(program: &[u8]) -> Result<Register, Error> {
    run_to(0, program).map(|row| row.registers[RBX])
}

fn expression(into_program: u32, len: u16) -> Expression {
    let offset = PROGRAM + into_program;
    Expression { offset, len }
}

macro_rules! cases {
    ($($name:ident: $part:ident $program:expr => $expected:expr;)*) => {$(
        #[test]
        fn $name() {
            assert_eq!($part(&$program), $expected);
        }
    )*};
}

cases! {
    nop: cfa [0, 0] => Ok(Cfa::Register(7, 8));
    def_cfa: cfa [0x0c, 6, 0x90, 1] => Ok(Cfa::Register(6, 144));
    def_cfa_sf: cfa [0x12, 6, 0x7e] => Ok(Cfa::Register(6, 16));
    def_cfa_register: cfa [0x0d, 10] => Ok(Cfa::Register(10, 8));
    def_cfa_offset: cfa [0x0e, 32] => Ok(Cfa::Register(7, 32));
    def_cfa_offset_sf: cfa [0x13, 2] => Ok(Cfa::Register(7, -16));
    def_cfa_expression: cfa [0x0f, 1, 0x30] => Ok(Cfa::Expression(expression(2, 1)));
    def_cfa_expression_sum: cfa [0x0f, 2, 0x76, 0x78] => Ok(Cfa::Register(6, -8));
    def_cfa_expression_load: cfa [0x0f, 3, 0x76, 0x78, 6] => Ok(Cfa::AtRegister(6, -8));
    register_after_expression: cfa [0x0f, 1, 0x30, 0x0d, 6] => Ok(Cfa::Register(6, 8));
    offset_under_expression: cfa [0x0f, 1, 0x30, 0x0e, 24, 0x0d, 6] => Ok(Cfa::Register(6, 24));
    cfa_in_untracked_register: cfa [0x0d, 17] => Err(Error::Bad);
    cfa_register_does_not_wrap: cfa [0x0d, 0x87, 2] => Err(Error::Bad);
    cfa_offset_too_large: cfa [0x0e, 0x80, 0x80, 0x80, 0x80, 8] => Err(Error::Bad);
    gnu_args_size: cfa [0x2e, 0x0e, 0x0e, 16] => Ok(Cfa::Register(7, 16));

    offset: rbx [0x83, 2] => Ok(Register::AtCfa(-16));
    offset_extended: rbx [0x05, 3, 2] => Ok(Register::AtCfa(-16));
    offset_extended_sf: rbx [0x11, 3, 0x7e] => Ok(Register::AtCfa(16));
    gnu_negative_offset_extended: rbx [0x2f, 3, 2] => Ok(Register::AtCfa(16));
    val_offset: rbx [0x14, 3, 2] => Ok(Register::Cfa(-16));
    val_offset_sf: rbx [0x15, 3, 0x7e] => Ok(Register::Cfa(16));
    undefined: rbx [0x07, 3] => Ok(Register::Undefined);
    same_value: rbx [0x83, 2, 0x08, 3] => Ok(Register::Same);
    register: rbx [0x09, 3, 5] => Ok(Register::Register(5, 0));
    restore: rbx [0x83, 2, 0xc3] => Ok(Register::Same);
    restore_extended: rbx [0x83, 2, 0x06, 3] => Ok(Register::Same);
    at_expression: rbx [0x10, 3, 1, 0x30] => Ok(Register::AtExpression(expression(3, 1)));
    at_sum: rbx [0x10, 3, 2, 0x77, 8] => Ok(Register::AtRegister(7, 8));
    at_load: rbx [0x10, 3, 3, 0x77, 8, 6] => Ok(Register::AtExpression(expression(3, 3)));
    val_expression: rbx [0x16, 3, 1, 0x30] => Ok(Register::Expression(expression(3, 1)));
    val_sum: rbx [0x16, 3, 2, 0x77, 8] => Ok(Register::Register(7, 8));
    val_load: rbx [0x16, 3, 3, 0x77, 8, 6] => Ok(Register::AtRegister(7, 8));
    column_does_not_wrap: rbx [0x05, 0x83, 2, 2] => Ok(Register::Same);
    scaled_offset_too_large: rbx [0x83, 0x80, 0x80, 0x80, 0x80, 2] => Err(Error::Bad);

    state_holds_cfa: cfa [0x0a, 0x0c, 6, 16, 0x0b] => Ok(Cfa::Register(7, 8));
    state_holds_rules: rbx [0x83, 2, 0x0a, 0xc3, 0x0b] => Ok(Register::AtCfa(-16));
    states_nest: rbx [0x83, 1, 0x0a, 0x83, 2, 0x0a, 0x83, 3, 0x0a, 0x0b, 0x0b]
        => Ok(Register::AtCfa(-16));
    states_never_restored: rbx [0x0a, 0x0a, 0x0a, 0x0a, 0x83, 2, 0x0a, 0xc3, 0x0b]
        => Ok(Register::AtCfa(-16));
    states_too_deep: cfa [0x0a, 0x0a, 0x0a, 0x0a, 0, 0x0b, 0x0b, 0x0b, 0x0b] => Err(Error::Bad);
    target_inside_an_epilogue: cfa [0x0a, 0x0e, 32, 0x41, 0x0b] => Ok(Cfa::Register(7, 32));
    no_state_to_restore: cfa [0x0b] => Err(Error::Bad);

    unknown_opcode: cfa [0x2d, 0, 0] => Err(Error::Bad);
    operand_cut_short: cfa [0x0e, 0x80] => Err(Error::Bad);
    expression_cut_short: cfa [0x0f, 100, 0x30] => Err(Error::Bad);
    damage_after_the_target: cfa [0x41, 0x2d] => Ok(Cfa::Register(7, 8));
}

#[test]
fn each_way_to_move_on() {
    let location = (CODE_ADDRESS as u32 + 9).to_le_bytes();
    for (advance, distance) in [
        (vec![0x7f], 63),
        (vec![0x02, 200], 200),
        (vec![0x03, 1, 2], 0x201),
        (vec![0x04, 1, 0, 1, 0], 0x1_0001),
        ([&[0x42, 0x01], &location[..]].concat(), 9),
    ] {
        let program = [advance, vec![0x0e, 16]].concat();
        let cfa = |at| run_to(at, &program).unwrap().cfa;
        assert_eq!(cfa(distance - 1), Cfa::Register(7, 8));
        assert_eq!(cfa(distance), Cfa::Register(7, 16));
    }
    let backwards = [&[0x4a, 0x01], &location[..]].concat();
    assert_eq!(run_to(20, &backwards), Err(Error::Bad));
}

#[test]
fn restore_returns_to_the_rule_of_the_cie() {
    let mut section = Section::with_cie(&[0x0c, 7, 8, 0x83, 4]);
    let row = section.fde(0, 1, &[0x83, 2, 0xc3]).row(X86_64, 0);
    assert_eq!(row.unwrap().unwrap().registers[RBX], Register::AtCfa(-32));
}

#[test]
fn a_frame_address_must_be_defined() {
    let row = Section::with_cie(&[]).fde(0, 1, &[0x0e, 8]).row(X86_64, 0);
    assert_eq!(row, Err(Error::Bad));
}

#[test]
fn columns_above_the_instruction_pointer_are_ignored() {
    let mut section = Section::default();
    section.cie(b"\x01zR\0\x01\x7c\x08\x01\x03\x0c\x04\x04");
    let row = section.fde(0, 1, &[0x89, 1, 0x90, 1, 0xbf, 1]).row(I386, 0);
    assert_eq!(row.unwrap().unwrap().registers, Row::EMPTY.registers);
}

#[test]
fn instructions_may_straddle_any_read() {
    let long_expression = [&[0x10, 2], &uleb(300)[..], &[0x96; 300]].concat();
    let tail = [0x10, 3, 3, 0x77, 0x80, 1, 0x0c, 6, 0x90, 1];
    for padding in 0..300 {
        let padding = vec![0; padding];
        let program = [&padding[..], &long_expression, &padding, &tail].concat();
        let in_fde = run_to(0, &program).unwrap();
        let in_cie = Section::with_cie(&program).fde(0, 1, &[]).row(X86_64, 0);
        for row in [in_fde, in_cie.unwrap().unwrap()] {
            assert_eq!(row.cfa, Cfa::Register(6, 144));
            assert_eq!(row.registers[RBX], Register::AtRegister(7, 128));
        }
    }
}

#[test]
fn runs_of_pushes_in_every_spelling() {
    let mut random = fastrand::Rng::with_seed(3);
    for short_percent in [0, 50, 90, 100] {
        let (mut program, mut rows, mut location) = (Vec::new(), vec![(0, 8)], 0);
        for _ in 0..200 {
            let short = random.u8(..100) < short_percent;
            let distance = random.u16(1..if short { 64 } else { 500 });
            let [low, high] = distance.to_le_bytes();
            let offset = random.u64(..if short { 128 } else { 20_000 });
            program.extend(match distance {
                ..64 => vec![0x40 | low],
                64..256 => vec![0x02, low],
                _ => vec![0x03, low, high],
            });
            program.extend([0x0e].into_iter().chain(uleb(offset)));
            location += u64::from(distance);
            rows.push((location, offset as i32));
        }
        for pair in rows.windows(2) {
            for at in [pair[0].0, pair[1].0 - 1] {
                assert_eq!(
                    run_to(at, &program).unwrap().cfa,
                    Cfa::Register(7, pair[0].1)
                );
            }
        }
    }
}

#[test]
fn a_shortcut_skips_nothing_but_pushes() {
    let mut random = fastrand::Rng::with_seed(4);
    // A save, a restore, another register, a remembered state, and forms that are not short.
    let others: [&[u8]; 6] = [
        &[0x83, 2],
        &[0xc6],
        &[0x0d, 6],
        &[0x0a],
        &[0x08, 6],
        &[0x04, 9, 0, 0, 0],
    ];
    for other in others {
        let mut pushes = |count| {
            let pair = |_| [0x40 | random.u8(1..30), 0x0e, random.u8(..128)];
            (0..count).flat_map(pair).collect::<Vec<_>>()
        };
        let restore: &[u8] = if other == [0x0a] { &[0x0b] } else { &[] };
        let parts = [&[0x86, 3], &pushes(900)[..], other, &pushes(900), restore];
        let mut section = Section::with_cie(&AFTER_CALL);
        section.fde(0, LEN, &[&parts.concat()[..], &pushes(50)].concat());
        let image = image::with_eh_frame(X86_64, &section.bytes);
        let mut segment = Segment::locate(&image, X86_64, CODE).unwrap().unwrap();
        for at in [0; 100].map(|_| random.u64(..30_000)) {
            let afresh = section.row(X86_64, at).unwrap();
            assert_eq!(segment.eh_frame(CODE + at), Ok(afresh), "{other:x?}");
        }
        assert!((2500..2700).contains(&segment.shortcut.bytes()));
    }
}

#[test]
fn a_number_has_at_most_64_bits() {
    let number = |last| [&[0x2e][..], &[0xff; 9], &[last]].concat();
    assert!(cfa(&number(1)).is_ok());
    assert_eq!(cfa(&number(2)), Err(Error::Bad));
    assert_eq!(cfa(&number(0x81)), Err(Error::Bad));
}
