// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What real code proves of its frames is what its tables say.

use crate::programs::Program;
use crate::support::file::Segment;
use crate::support::oracle::Oracle;
use ustack_core::arch::{decode, ends_in_call, find_exit, starts_with_frame, Arch, Exit};
use ustack_core::cache::Rule;

/// It is never run, so its row is that of any neighbour.
fn is_padding(code: &[u8]) -> bool {
    match code {
        [0x66 | 0x2e, rest @ ..] => is_padding(rest),
        [0x90, ..] | [0x0f, 0x1f, ..] | [0x8d, 0x76, 0, ..] | [0x8d, 0xb6, 0, 0, ..] => true,
        [0x8d, 0x74 | 0xb4, 0x26, ..] => true,
        _ => false,
    }
}

/// At every seventh instruction, as far as each function can be decoded in a line.
fn compare(path: &str) {
    let program = Program::read(path);
    let (arch, offset_of, code) = (program.arch(), program.offsets(), &program.0);
    let (bytes, offset, address) = program.section(".eh_frame");
    let functions = Oracle::new(arch, bytes, offset, address)
        .functions()
        .unwrap();
    let text = program.code(".text");
    let mut segment = Segment::locate(code, arch, text.start).unwrap().unwrap();
    let decode_at = |at: u64| code.get(at as usize..).and_then(|it| decode(arch, it));

    let (mut seen, mut tried, mut proven, mut wrong, mut overruns) = (0, 0, 0, 0, 0);
    for fde in functions.iter().filter(|fde| fde.len() != 0) {
        let start = offset_of(fde.initial_address());
        let (mut at, end) = (start, start + fde.len());
        while let Some(instruction) = decode_at(at).filter(|_| at < end && text.contains(&at)) {
            let here = at;
            (at, seen) = (at + u64::from(instruction.len), seen + 1);
            overruns += u32::from(at > end);
            let row = (seen % 7 == 0 && !is_padding(&code[here as usize..]))
                .then(|| segment.eh_frame(here).unwrap().unwrap());
            let Some(expected) = row.and_then(|row| Rule::from_row(&row, arch)) else {
                continue;
            };
            let before = code[here as usize - 8..][..8].try_into().unwrap();
            let from = (here, here != start && ends_in_call(before));
            let exit = find_exit::<()>(arch, from, 400, |at| Ok(decode_at(at))).unwrap();
            tried += 1;
            let Some(Exit::Direct { from_fp, .. }) = exit else {
                continue;
            };
            // Two bases can both be right.
            let cfa = |rule: Rule| rule.cfa(arch, 1 << 20, 1 << 30);
            if let Some(rule) = Rule::from_exit(exit.unwrap(), arch) {
                proven += 1;
                let same_base = from_fp == (cfa(expected) >= 1 << 30);
                wrong += u32::from(same_base && cfa(rule) != cfa(expected));
            }
        }
    }
    println!("{path}: {proven} of {tried} proven, {wrong} wrong; {overruns} overruns");
    assert!(tried > 2000 && proven * 100 >= tried * 85);
    // These follow a call that does not return, which in 32-bit code leaves its arguments pushed.
    // The walker catches most by the return address.
    assert!(wrong * if arch.is_wide() { 300 } else { 30 } <= proven);
    assert!(overruns <= 2);
}

#[test]
fn in_libc() {
    compare("/usr/lib/x86_64-linux-gnu/libc.so.6");
    compare("/usr/lib32/libc.so.6");
}

#[test]
fn in_libcrypto() {
    compare("/usr/lib/x86_64-linux-gnu/libcrypto.so.3");
}

/// Position-independent 32-bit code can ask for its own address before it has a frame.
#[test]
fn a_call_for_the_own_address_needs_no_frame() {
    // push %ebp; mov %esp,%ebp; call other; pop %ebp; ret
    const FRAME: &[u8] = b"\x55\x89\xe5\xe8\0\x02\0\0\x5d\xc3";
    let function = |addition: &[u8]| [b"\xe8\0\x01\0\0", addition, FRAME].concat();
    let exit_of = |arch, addition: &[u8], start| {
        let code = function(addition);
        let decode_at = |at: u64| Ok::<_, ()>(decode(arch, &code[at as usize..]));
        find_exit(arch, start, 20, decode_at).unwrap()
    };
    let frameless = Exit::Direct {
        from_fp: false,
        offset: 4,
        saved_fp: None,
    };
    for start in [(0, false), (5, true)] {
        // add $0x1234,%eax, and the same to %ebx
        for addition in [&b"\x05\x34\x12\0\0"[..], b"\x81\xc3\x34\x12\0\0"] {
            assert_eq!(exit_of(Arch::NARROW, addition, start), Some(frameless));
            assert_eq!(exit_of(Arch::WIDE, addition, start), None);
            let later = [b"\x90", addition].concat();
            assert_eq!(exit_of(Arch::NARROW, &later, start), None);
        }
        assert_eq!(exit_of(Arch::NARROW, b"", start), None);
    }
    assert!(starts_with_frame(
        Arch::NARROW,
        &function(b"\x05\x34\x12\0\0")
    ));
    assert!(!starts_with_frame(Arch::NARROW, &function(b"")));
}
