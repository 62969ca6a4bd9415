// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Each operation of a DWARF expression.

use crate::support::file::File;
use crate::support::oracle;
use crate::support::probe;
use ustack_core::arch::Arch::{self, I386, X86_64};
use ustack_core::table::{Error, Expression};

fn evaluate(arch: Arch, bytes: &[u8], initial: Option<u64>) -> Result<u64, Error> {
    let len = bytes.len() as u16;
    let expression = Expression { offset: 0, len };
    probe::evaluate(&mut File::new(bytes), 50_000, arch, expression, initial)
}

/// Each case holds for both word sizes, and gimli agrees.
macro_rules! values {
    ($($name:ident: $bytes:expr => $expected:expr;)*) => {$(
        #[test]
        fn $name() {
            let expected: i64 = $expected;
            for arch in [X86_64, I386] {
                let expected = arch.wrap(expected as u64);
                assert_eq!(evaluate(arch, &$bytes, None), Ok(expected));
                assert_eq!(oracle::evaluate(arch, &$bytes, None), Some(expected));
            }
        }
    )*};
}

// 0x30 + n pushes n. 0x09 pushes a signed byte.
values! {
    lit: [0x4f] => 31;
    const1u: [0x08, 0xfe] => 0xfe;
    const1s: [0x09, 0xfe] => -2;
    const2u: [0x0a, 0xfe, 0xff] => 0xfffe;
    const2s: [0x0b, 0xfe, 0xff] => -2;
    const4u: [0x0c, 0xfe, 0xff, 0xff, 0xff] => 0xffff_fffe;
    const4s: [0x0d, 0xfe, 0xff, 0xff, 0xff] => -2;
    const8u: [0x0e, 1, 0, 0, 0, 2, 0, 0, 0] => 0x2_0000_0001;
    const8s: [0x0f, 0, 0, 0, 0, 0, 0, 0, 0x80] => i64::MIN;
    constu: [0x10, 0xff, 0x7f] => 0x3fff;
    consts: [0x11, 0x80, 0x7f] => -128;
    breg: [0x77, 0x7f] => 0x800a;
    bregx: [0x92, 7, 1] => 0x800c;
    deref: [0x35, 0x06] => !5;
    deref_size: [0x35, 0x94, 2] => 0xfffa;
    dup: [0x33, 0x12, 0x22] => 6;
    drop: [0x31, 0x32, 0x13] => 1;
    over: [0x31, 0x32, 0x14] => 1;
    pick: [0x31, 0x32, 0x33, 0x15, 2] => 1;
    swap: [0x31, 0x33, 0x16, 0x1c] => 2;
    rot: [0x31, 0x32, 0x38, 0x17, 0x1c, 0x1c] => 9;
    abs: [0x09, 0xfb, 0x19] => 5;
    and: [0x3c, 0x3a, 0x1a] => 8;
    div: [0x09, 0xf9, 0x32, 0x1b] => -3;
    div_by_minus_one: [0x37, 0x09, 0xff, 0x1b] => -7;
    minus: [0x31, 0x33, 0x1c] => -2;
    modulo: [0x37, 0x34, 0x1d] => 3;
    mul: [0x37, 0x34, 0x1e] => 28;
    neg: [0x37, 0x1f] => -7;
    not: [0x37, 0x20] => !7;
    or: [0x3c, 0x3a, 0x21] => 14;
    plus: [0x3c, 0x3a, 0x22] => 22;
    plus_uconst: [0x31, 0x23, 0x80, 1] => 129;
    shl: [0x33, 0x32, 0x24] => 12;
    shl_far: [0x33, 0x08, 64, 0x24] => 0;
    shr: [0x3c, 0x32, 0x25] => 3;
    shra: [0x09, 0xf8, 0x32, 0x26] => -2;
    shra_far: [0x09, 0xf8, 0x08, 200, 0x26] => -1;
    xor: [0x3c, 0x3a, 0x27] => 6;
    nop: [0x31, 0x96] => 1;
}

#[test]
fn comparisons_are_signed() {
    // eq, ge, gt, le, lt and ne, of -1, 1 and 2 with 1.
    let answers = [
        [0, 1, 0],
        [0, 1, 1],
        [0, 0, 1],
        [1, 1, 0],
        [1, 0, 0],
        [1, 0, 1],
    ];
    for (opcode, answers) in (0x29..).zip(answers) {
        for arch in [X86_64, I386] {
            let ours = [0xff, 1, 2].map(|left| evaluate(arch, &[0x09, left, 0x31, opcode], None));
            assert_eq!(ours, answers.map(Ok));
        }
    }
}

#[test]
fn a_register_stands_for_its_value() {
    assert_eq!(evaluate(X86_64, &[0x57], None), Ok(0x800b));
    assert_eq!(evaluate(X86_64, &[0x90, 7], None), Ok(0x800b));
    assert_eq!(evaluate(X86_64, &[0x90, 17], None), Err(Error::Unreadable));
}

#[test]
fn the_initial_value_is_pushed_first() {
    assert_eq!(evaluate(X86_64, &[0x38, 0x1c], Some(100)), Ok(92));
    assert_eq!(evaluate(X86_64, &[], Some(100)), Ok(100));
}

#[test]
fn the_one_division_that_overflows_wraps() {
    let min = i64::MIN as u64;
    assert_eq!(evaluate(X86_64, &[0x09, 0xff, 0x1b], Some(min)), Ok(min));
}

#[test]
fn a_shift_count_is_cut_to_a_word() {
    let bytes = [0x34, 0x0e, 1, 0, 0, 0, 1, 0, 0, 0, 0x25];
    assert_eq!(evaluate(I386, &bytes, None), Ok(2));
    assert_eq!(evaluate(X86_64, &bytes, None), Ok(0));
}

#[test]
fn limits() {
    assert_eq!(evaluate(X86_64, &[0x31; 16], None), Ok(1));
    assert_eq!(evaluate(X86_64, &[0x31; 17], None), Err(Error::Bad));
    assert_eq!(evaluate(X86_64, &[0x96; 128], Some(1)), Ok(1));
    assert_eq!(evaluate(X86_64, &[0x96; 129], Some(1)), Err(Error::Bad));
}

#[test]
fn refused() {
    for bytes in [
        &[][..],
        &[0x13],                         // An empty stack.
        &[0x31, 0x15, 1],                // A pick below the stack.
        &[0x31, 0x30, 0x1b],             // Division by zero.
        &[0x31, 0x30, 0x1d],             // The remainder of it.
        &[0x31, 0x31, 0x31, 0x28, 0, 0], // A branch.
        &[0x31, 0x31, 0x2f, 0xfd, 0xff], // A loop.
        &[0x31, 0x31, 0x03, 0, 0, 0, 0], // An address that needs relocation.
        &[0x31, 0x94, 0],                // A load of nothing.
        &[0x31, 0x94, 5],                // A load of more than a word.
        &[0x0c, 1, 2],                   // An operand cut short.
    ] {
        assert_eq!(evaluate(I386, bytes, None), Err(Error::Bad), "{bytes:x?}");
    }
}
