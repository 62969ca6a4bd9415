// SPDX-License-Identifier: MIT
//! Names that are not in a program's own symbol table.

use std::fs::File;

use ustack::address::ElfAddress;
use ustack::symbols::elf::Elf;

use crate::recording::{Recording, FIELDS, KERNEL, USER};
use crate::support::{Program, TOOL};

#[test]
fn mini_debug_info_is_read() {
    let program = Program::build("");
    program.shell("objcopy --only-keep-debug code mini; xz mini; strip code; objcopy --add-section .gnu_debugdata=mini.xz code");
    assert_eq!(program.name(&[program.distant]), "distant");
}

#[test]
fn every_stub_has_a_name() {
    for flags in ["", "-Wl,-z,ibtplt", "-fuse-ld=lld", "-static"] {
        let program = Program::make(&format!(
            r#"echo 'static void *pick(void) {{ return main; }} void picked(void) __attribute__((ifunc("pick"))); void use(void) {{ picked(); }}' >>program.c
            gcc program.c -o code {flags}; ./code"#
        ));
        let elf = Elf::read(&File::open(&program.path).unwrap()).unwrap();
        let calls = program
            .shell(r"objdump -d code --disassemble=use | sed -n 's/.*call *\([0-9a-f]*\) .*/\1/p'");
        let stub = elf.symbol(ElfAddress(u64::from_str_radix(calls.trim(), 16).unwrap()));
        assert_eq!(
            stub.map(|stub| elf.name(stub)),
            Some(&b"picked@plt"[..]),
            "{flags}"
        );
        let has = |name: &str| {
            elf.symbols()
                .any(|symbol| elf.name(symbol) == name.as_bytes())
        };
        assert!(
            flags == "-static" || has("fopen@plt") && has("__cxa_finalize@plt"),
            "{flags}"
        );
    }
}

#[test]
fn a_kernel_module_is_named_from_its_file() {
    const BASE: u64 = 0xffff_ffff_c123_0000;
    let program = Program::build("");
    program.shell("gcc -c program.c -o a-b.ko; xz -k a-b.ko; zstd -q a-b.ko; gzip -k a-b.ko");
    for (file, name) in [
        ("a-b.ko", "adjacent"),
        ("a-b.ko.xz", "adjacent"),
        ("a-b.ko.zst", "adjacent"),
        ("a-b.ko.gz", "adjacent"),
        ("gone/a-b.ko", "[a_b]+0x11"),
    ] {
        let mut recording = Recording::new(&[&[1]], &[FIELDS]);
        recording.map(
            KERNEL,
            [BASE, 0x1000, 0],
            program.path.with_file_name(file).to_str().unwrap(),
        );
        recording.sample(KERNEL, BASE + 17, 1, &[]);
        assert_eq!(
            recording.folded("symbol"),
            format!("{name} ([a_b]) 1\n"),
            "{file}"
        );
    }
}

#[test]
fn debuginfod_is_asked_only_on_request() {
    let program = Program::build("-g -Wl,--build-id");
    let mut recording = Recording::of(&program);
    recording.sample(USER, program.distant, 1, &[]);
    recording.write(&program.path.with_file_name("perf.data"));
    let names = program.shell(&format!(
        r#"objcopy --only-keep-debug code served; strip code
        printf '#!/bin/sh\nmkdir -p cache/$2; cp served cache/$2/$1' >debuginfod-find; chmod +x debuginfod-find
        export PATH=$PWD:$PATH DEBUGINFOD_CACHE_PATH=cache
        for flag in -g --debuginfod -g; do {TOOL} report -U $flag --format folded -s function | cut -d';' -f1 | cut -d' ' -f1; done"#
    ));
    assert_eq!(names, "[code]\ndistant\ndistant\n");
}

#[test]
fn cuts_are_listed_with_their_remedies() {
    let program = Program::build("");
    let mut recording = Recording::of(&program);
    for ip in [
        program.bounded,
        program.bounded,
        program.bounded,
        program.distant,
    ] {
        recording.sample(USER, ip, 1, &[ip]);
    }
    let notices = recording.report("-g").1;
    for line in [
        "75.0% of stacks are cut at bounded (code): it has no unwind table",
        "25.0% of stacks are cut at distant (code): its unwind table was not followed",
    ] {
        assert!(notices.contains(line), "{notices}");
    }
}
