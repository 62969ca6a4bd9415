// SPDX-License-Identifier: GPL-2.0
//! Files that get the most instructions out of each unit of a walk's two budgets.
//!
//! The function that a forged stack returns to is always the first [`FUNCTION_BYTES`] of the code.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;

use rustix::fs::{memfd_create, MemfdFlags};
use ustack_ktap::Outcome;

use super::elf::{long_uleb, Elf, CODE, CODE_BYTES, PAGE};

pub const FUNCTION_BYTES: usize = 8;
/// The frame of [`scattered_registers`].
pub const SCATTERED_FRAME_BYTES: usize = 16 * PAGE;
/// `cache::MAX_INDEX_ENTRIES`, less a little.
const INDEXED_FUNCTIONS: usize = 131_000;
/// More than an index holds, and more than a walk's budget can scan.
const ENTRIES: usize = 251_000;
/// Just under what `walk::INDEX_BUDGET` pays for.
const AFFORDABLE_LONG_ENTRIES: usize = 95_000;

fn with_function(program: &[u8]) -> Outcome<Elf> {
    let mut elf = Elf::new()?;
    let cie = elf.plain_cie();
    elf.fde(cie, 0, FUNCTION_BYTES, program);
    Ok(elf)
}

pub fn plain() -> Outcome<File> {
    with_function(&[])?.finish(0)
}

/// A function that has a frame pointer, and a call before the address that is returned to.
pub fn framed() -> Outcome<File> {
    const FRAME_IN_RBP: [u8; 5] = [0x0c, 6, 16, 0x86, 2];
    // call *-1(%rsp), the form that is slowest to recognise.
    const CALL: [u8; 7] = [0xff, 0x94, 0x24, 0xff, 0xff, 0xff, 0xff];
    let file = with_function(&FRAME_IN_RBP)?.finish(0)?;
    file.write_all_at(&CALL, (CODE + FUNCTION_BYTES / 2 - CALL.len()) as u64)?;
    Ok(file)
}

/// A function that has saved its caller's frame pointer, and keeps none.
pub fn unframed() -> Outcome<File> {
    const PUSHED_RBP: [u8; 4] = [0x0e, 16, 0x86, 2];
    with_function(&PUSHED_RBP)?.finish(0)
}

/// For the index: the most functions that it holds, in no order.
pub fn shuffled_functions() -> Outcome<File> {
    let mut elf = with_function(&[])?;
    let cie = elf.plain_cie();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..INDEXED_FUNCTIONS {
        elf.fde(cie, random.usize(FUNCTION_BYTES..CODE_BYTES), 1, &[]);
    }
    elf.finish(0)
}

/// For the index: each FDE needs another CIE, on other pages, to be decoded.
pub fn alternating_cies() -> Outcome<File> {
    let mut elf = with_function(&[])?;
    let mut cies = Vec::new();
    for _ in 0..2 {
        elf.skip_to_page_end()?;
        cies.push(elf.slow_cie());
    }
    for cie in cies.iter().cycle().take(ENTRIES / 4) {
        elf.fde(*cie, FUNCTION_BYTES, 0, &[]);
    }
    elf.finish(0)
}

/// For the index: FDEs that are slow to decode and share one CIE.
pub fn long_numbers() -> Outcome<File> {
    let mut elf = with_function(&[])?;
    let cie = elf.slow_cie();
    for _ in 0..ENTRIES {
        elf.fde(cie, FUNCTION_BYTES, 0, &[]);
    }
    elf.finish(0)
}

/// For the index: the same, and each lies across two pages. This takes half a gigabyte. The index
/// can be built, which leaves the walk's budget for other files.
pub fn long_numbers_across_pages() -> Outcome<File> {
    let mut elf = with_function(&[])?;
    let cie = elf.slow_cie();
    elf.skip_to_page_end()?;
    for _ in 0..AFFORDABLE_LONG_ENTRIES {
        elf.fde_to_page_end(cie)?;
    }
    elf.finish(0)
}

/// For the walk: a program of one-byte instructions that never reaches its address.
pub fn endless_program() -> Outcome<File> {
    const REMEMBER_THEN_RESTORE_STATE: [u8; 2] = [0x0a, 0x0b];
    endless(&REMEMBER_THEN_RESTORE_STATE)
}

pub fn endless(instructions: &[u8]) -> Outcome<File> {
    with_function(&instructions.repeat(12_000_000 / instructions.len()))?.finish(0)
}

pub fn endless_long_numbers() -> Outcome<File> {
    const OFFSET_EXTENDED: u8 = 0x05;
    endless(&[&[OFFSET_EXTENDED][..], &long_uleb(3), &long_uleb(2)].concat())
}

/// No ELF file, but code in which each instruction opens another way.
pub fn branches() -> Outcome<File> {
    const JUMP_IF_EQUAL_TO_NEXT: [u8; 2] = [0x74, 0];
    let mut file = File::from(memfd_create("code", MemfdFlags::CLOEXEC)?);
    file.write_all(&JUMP_IF_EQUAL_TO_NEXT.repeat((CODE + CODE_BYTES) / 2))?;
    Ok(file)
}

/// For the walk: program headers that each lie across two pages.
pub fn endless_headers() -> Outcome<File> {
    with_function(&[])?.finish(65_000)
}

/// For the walk: every register is saved on a page of its own, and is read by an expression.
pub fn scattered_registers() -> Outcome<File> {
    const DEF_CFA_EXPRESSION: u8 = 0x0f;
    const EXPRESSION: u8 = 0x10;
    const RSP: u8 = 7;
    // DW_OP_breg7, and a DW_OP_nop so that it is no form that a short cut knows.
    let from_rsp = |offset| [&[12, 0x70 + RSP][..], &long_uleb(offset), &[0x96]].concat();
    let mut program = [vec![DEF_CFA_EXPRESSION], from_rsp(SCATTERED_FRAME_BYTES)].concat();
    for (page, register) in (0..15).zip((0..16).filter(|register| *register != RSP)) {
        program.extend([vec![EXPRESSION, register], from_rsp(page * PAGE + PAGE / 2)].concat());
    }
    with_function(&program)?.finish(0)
}
