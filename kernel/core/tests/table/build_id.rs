// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The GNU build ID.

use crate::programs::{output_of, Program};
use crate::support::file::File;
use std::process::Command;
use ustack_core::table::{build_id, Error};

fn hex_id(bytes: &[u8]) -> Result<String, Error> {
    let mut id = [0; 20];
    let size = File::new(bytes).metered(20_000, |file, budget| build_id(file, budget, &mut id))?;
    Ok(id[..size].iter().map(|it| format!("{it:02x}")).collect())
}

#[test]
fn the_id_is_the_one_that_readelf_shows() {
    for path in [
        "/usr/lib/x86_64-linux-gnu/libc.so.6",
        "/usr/lib32/libc.so.6",
        "/usr/bin/python3",
    ] {
        let notes =
            String::from_utf8(output_of(Command::new("readelf").args(["-n", path]))).unwrap();
        let expected = notes.split("Build ID: ").nth(1).unwrap().lines().next();
        assert_eq!(hex_id(&Program::read(path).0).ok().as_deref(), expected);
    }
}

#[test]
fn each_linker_and_size() {
    let too_long = format!("0x{}", "ab".repeat(21));
    for (options, style, expected) in [
        ("-fuse-ld=gold", "0x0102030405", "0102030405"),
        ("-fuse-ld=lld", "0xc0ffee", "c0ffee"),
        ("-fuse-ld=mold", "0x0011223344556677", "0011223344556677"),
        ("-m32", "0x01", "01"),
        ("-m64", "none", ""),
        ("-m64", &too_long, ""),
    ] {
        let program = Program::sample(&format!("gcc {options} -Wl,--build-id={style}"));
        assert_eq!(hex_id(&program.0).as_deref(), Ok(expected), "{options}");
    }
}

#[test]
fn a_file_cut_short_has_the_whole_id_or_none() {
    let program = Program::sample("gcc -Wl,--build-id=0x01020304");
    let end = program.code(".note.gnu.build-id").end as usize;
    for len in 0..end {
        let id = hex_id(&program.0[..len]);
        assert!(matches!(id.as_deref(), Ok("") | Err(Error::Bad)), "{len}");
    }
    assert_eq!(hex_id(&program.0[..end]).as_deref(), Ok("01020304"));
}
