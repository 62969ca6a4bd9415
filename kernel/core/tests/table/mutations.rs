// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Whatever the bytes, the budget or the state of the file, a lookup ends well.

use crate::assemble::{Section, AFTER_CALL};
use crate::programs::Program;
use crate::sframe::fixture;
use crate::support::file::{File, Segment, PLENTY};
use crate::support::image::{self, CODE};
use crate::support::probe::probe;
use ustack_core::arch::Arch::X86_64;
use ustack_core::table::{Error, Row};

fn damage(program: &Program, sections: &[&str]) {
    const ROUNDS: usize = 4000;
    let mut random = fastrand::Rng::with_seed(2);
    let mut places = vec![0..800, program.0.len() as u64 - 800..program.0.len() as u64];
    places.extend(sections.iter().map(|name| program.code(name)));
    let (arch, text) = (program.arch(), program.code(".text"));
    let mut bytes = program.0.clone();
    let mut found = 0;
    for _ in 0..ROUNDS {
        let place = random.choice(&places).unwrap();
        let changed: Vec<_> = (0..random.u8(1..6))
            .map(|_| random.u64(place.clone()) as usize)
            .collect();
        for &at in &changed {
            let any = random.u8(..);
            bytes[at] = random.choice([0, 0x7f, 0x80, 0xff, any, any]).unwrap();
        }
        let codes = [(); 6].map(|()| random.u64(text.start..text.end.min(text.start + 600)));
        found += probe(&bytes, arch, &codes, random.u32(..100_000));
        changed.iter().for_each(|&at| bytes[at] = program.0[at]);
    }
    assert!(found > ROUNDS, "too few lookups got as far as a row");
}

#[test]
fn damaged_eh_frame() {
    for command in ["gcc -fexceptions", "gcc -fexceptions -m32"] {
        damage(&Program::sample(command), &[".eh_frame", ".eh_frame_hdr"]);
    }
    damage(
        &Program::sample("gcc -Wl,--no-eh-frame-hdr"),
        &[".eh_frame"],
    );
}

#[test]
fn damaged_sframe() {
    for name in ["shapes-v2.xz", "shapes-v3.xz"] {
        damage(&fixture(name), &[".sframe"]);
    }
}

#[test]
fn a_file_cut_anywhere() {
    let program = fixture("chain-v3");
    let leaf = [program.code("leaf").start];
    let found = (0..program.0.len()).map(|len| probe(&program.0[..len], X86_64, &leaf, 50_000));
    let found: Vec<_> = found.collect();
    assert!(found.is_sorted() && found.first() == Some(&0) && found.last() == Some(&1));
}

/// A shortage that passes must never look like a bad or missing table, which may be cached.
#[test]
fn a_shortage_is_reported_as_itself() {
    fn lookups(file: File<'_>, code: u64, units: u32) -> Result<[Option<Row>; 2], Error> {
        let mut segment = Segment::locate_within(file, X86_64, code, units)?.unwrap();
        segment.prepare()?;
        Ok([segment.eh_frame(code)?, segment.sframe(code)?])
    }
    for program in [
        fixture("shapes-v3.xz"),
        Program::sample("gcc -Wl,--no-eh-frame-hdr"),
    ] {
        let code = program.code("realigned").end - 1;
        let file = || File::new(&program.0);
        let expected = lookups(file(), code, PLENTY);
        assert!(matches!(expected, Ok([Some(_), _])));
        let mut by_units = (0..).step_by(5).map(|units| lookups(file(), code, units));
        assert_eq!(
            by_units.find(|it| *it != Err(Error::Budget)),
            Some(expected.clone())
        );
        let mut by_reads = (0..).map(|reads| {
            let mut file = file();
            file.reads_left = reads;
            lookups(file, code, PLENTY)
        });
        assert_eq!(
            by_reads.find(|it| *it != Err(Error::Unreadable)),
            Some(expected)
        );
    }
}

#[test]
fn every_instruction_is_charged() {
    for instructions in [[0, 0], [0x0a, 0x0b]] {
        let mut section = Section::with_cie(&AFTER_CALL);
        section.fde(0, 1, &instructions.repeat(5000));
        let image = image::with_eh_frame(X86_64, &section.bytes);
        assert_eq!(probe(&image, X86_64, &[CODE], 200_000), 0);
        assert_eq!(probe(&image, X86_64, &[CODE], 3_000_000), 2);
    }
}
