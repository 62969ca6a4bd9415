// SPDX-License-Identifier: GPL-2.0

//! The fuzz targets, in one program. `USTACK_FUZZ_TARGET` chooses one.

#![no_main]

mod eh_frame;
mod expression;
mod limits;
#[allow(dead_code, reason = "shared with the host tests")]
#[path = "../../../kernel/core/tests/support/storage.rs"]
mod storage;
#[allow(dead_code, reason = "shared with the host tests")]
#[path = "../../../kernel/core/tests/table/support/mod.rs"]
mod support;
mod trace_text;
mod walker;

use std::sync::LazyLock;
use support::file::File;
use support::image::{self, CODE, TABLE, TABLE_ADDRESS};
use support::probe::probe;
use ustack_core::arch::Arch;
use ustack_core::table::build_id;

/// The budget of one lookup: enough for most inputs, and not for all.
const UNITS: u32 = 200_000;

static TARGET: LazyLock<fn(&[u8])> =
    LazyLock::new(|| match std::env::var("USTACK_FUZZ_TARGET").as_deref() {
        Ok("elf") => elf,
        Ok("eh_frame") => eh_frame::fuzz,
        Ok("expression") => expression::fuzz,
        Ok("sframe") => sframe,
        Ok("walker") => walker::fuzz,
        Ok("trace_text") => trace_text::fuzz,
        other => panic!("USTACK_FUZZ_TARGET names no target: {other:?}"),
    });

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));

fn arch_of(byte: u8) -> Arch {
    match byte & 1 {
        0 => Arch::X86_64,
        _ => Arch::I386,
    }
}

/// Input: a file.
fn elf(file: &[u8]) {
    let arch = arch_of(file.get(4).copied().unwrap_or(0));
    let codes = [4, 3, 5, 6, 7, 8, 9, 10].map(|eighth| 0x41 * eighth + file.len() as u64 / 8);
    probe(file, arch, &codes, UNITS);
    let mut id = [0; 20];
    let size = File::new(file).metered(UNITS, |file, budget| build_id(file, budget, &mut id));
    assert!(size.unwrap_or(0) <= id.len());
}

/// Input: four 16-bit distances back from the section, to look up; then the section.
fn sframe(input: &[u8]) {
    const PT_GNU_SFRAME: u64 = 0x6474_e554;
    const REACH: u64 = 1 << 16;
    let Some((distances, section)) = input.split_first_chunk::<8>() else {
        return;
    };
    let segment = (PT_GNU_SFRAME, TABLE, section.len() as u64);
    let file = image::image(
        Arch::X86_64,
        TABLE_ADDRESS.wrapping_sub(REACH),
        segment,
        section,
    );
    let distances = distances
        .as_chunks()
        .0
        .iter()
        .map(|it| u16::from_le_bytes(*it));
    let codes: Vec<u64> = distances.map(|it| CODE + REACH - u64::from(it)).collect();
    probe(&file, Arch::X86_64, &codes, UNITS);
}
