// SPDX-License-Identifier: MIT
//! An address is converted once, and is credited only to the symbol that holds it.

use ustack::address::RuntimeAddress;
use ustack::symbols::kernel::Kallsyms;

use crate::support::{ustack, Program};

const FAR: &str = "-Wl,--section-start=.far=0x7000000";

fn assert_exact(program: &Program) {
    let at = |distance: u64| program.name(&[program.bounded + distance]);
    assert_eq!(
        [at(0), at(3), at(16), at(20)],
        ["bounded", "bounded", "adjacent", "following"]
    );
    for gap in [at(4), at(15)] {
        assert!(gap.starts_with("code+0x"), "{gap}");
    }
    assert_eq!(program.name(&[program.distant]), "distant");
    assert_eq!(program.name(&[program.mangled]), "space::method");
    // As a return address, the first byte of `following` stands for the last of `adjacent`.
    assert_eq!(
        program.name(&[program.bounded + 20, program.bounded + 20]),
        "adjacent;following"
    );
}

#[test]
fn every_layout_is_named_exactly() {
    for flags in [
        "-pie",
        "-no-pie",
        "-static",
        "-m32",
        "-m32 -no-pie",
        "-fuse-ld=lld",
        "-fuse-ld=gold",
    ] {
        println!("{flags}");
        assert_exact(&Program::build(flags));
    }
}

#[test]
fn each_code_segment_has_its_own_offset() {
    for flags in ["-pie", "-no-pie"] {
        let program = Program::build(&format!("{flags} {FAR}"));
        assert_eq!(program.code_segments(), 2);
        assert_exact(&program);
    }
}

#[test]
fn a_prelinked_library_is_named_wherever_it_lands() {
    // The second base is in the program's way, so that the library has to move.
    for base in ["0x3000000000", "0x400000"] {
        assert_exact(&Program::make(&format!(
            "gcc program.c -shared -fPIC -Wl,-Ttext-segment={base} -o code; gcc -no-pie ./code -o starter; ./starter"
        )));
    }
}

#[test]
fn stripped_code_is_grouped_by_its_unwind_table() {
    let program = Program::build("");
    let address = program.shell("nm code | sed -n 's/^0*\\(.*\\) t distant$/\\1/p'; strip code");
    for distance in [0, 1, 5] {
        assert_eq!(
            program.name(&[program.distant + distance]),
            format!("code:fn_{}", address.trim())
        );
    }
    assert_ne!(
        program.name(&[program.mangled]),
        program.name(&[program.distant])
    );
}

#[test]
fn a_debug_file_is_used_only_for_its_own_build() {
    let program = Program::build("-g -Wl,--build-id");
    program.shell("objcopy --only-keep-debug code code.debug; strip code; objcopy --add-gnu-debuglink=code.debug code");
    assert_eq!(program.name(&[program.distant]), "distant");
    let (_, listed, _) = ustack(
        program.directory.path(),
        "trace --list --probe ./code:dist*",
    );
    assert!(
        listed.contains("distant") && listed.ends_with("program.c:15\n"),
        "{listed}"
    );

    program.shell("gcc -g program.c -Wl,--build-id=0x01020304 -o code.debug");
    assert!(program.name(&[program.distant]).starts_with("code:fn_"));
}

#[test]
fn a_toolchain_label_does_not_name_a_function() {
    let program = Program::make(
        "gcc -S program.c; sed -i 's/^distant:/.a:\\n&/' program.s; gcc program.s -o code; ./code",
    );
    assert_eq!(program.name(&[program.distant]), "distant");
}

#[test]
fn a_build_id_is_found_outside_the_segments() {
    let program = Program::build("-g -Wl,--build-id");
    program.shell("eu-strip -f code.debug code");
    assert_eq!(program.name(&[program.distant]), "distant");
}

#[test]
fn probes_are_listed_with_address_file_and_line() {
    let program = Program::build("-g -no-pie");
    let (code, listed, _) = ustack(
        program.directory.path(),
        "trace --list --probe ./code:space::method",
    );
    assert_eq!((code, listed.lines().count()), (Some(0), 1));
    assert!(
        listed.starts_with(&format!("{:#018x}  space::method (", program.mangled)),
        "{listed}"
    );
    assert!(listed.ends_with("/program.c:22\n"), "{listed}");
}

#[test]
fn extreme_addresses_stay_addresses() {
    let program = Program::build("");
    assert_eq!(
        program.name(&[u64::MAX - 5000, 0, 1 << 32]),
        "0x100000000;0x0;0xffffffffffffec77"
    );
}

#[test]
fn kernel_symbols_end() {
    let symbols = Kallsyms::parse(
        "ffffffff81000000 T first\nffffffff81000000 T _text\nffffffff81002000 T _etext\n\
         ffffffff82000000 D lock\nffffffff82000040 B _end\nffffffffc0000010 t last\t[module]\n"
            .into(),
    );
    let name = |low: u64| {
        symbols
            .find(RuntimeAddress(0xffff_ffff_0000_0000 | low))
            .map(|symbol| symbol.name)
    };
    let found = [0x8100_0000, 0x8100_1fff, 0x8200_003f, 0xc000_0fff].map(name);
    assert_eq!(found, ["first", "first", "lock", "last"].map(Some));
    assert_eq!(
        [
            0x80ff_ffff,
            0x8100_2000,
            0x8200_0040,
            0xc000_0000,
            0xc000_1000
        ]
        .map(name),
        [None; 5]
    );
}
