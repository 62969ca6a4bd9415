// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Builds programs with the build root's tools, and reads their headers.

use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol};
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use ustack_core::arch::Arch;

pub const SFRAME_FIXTURES: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/programs/sframe");
const CC: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/programs/cc.sh");
const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/table/sample.c");

pub struct Program(pub Vec<u8>);

pub fn output_of(command: &mut Command) -> Vec<u8> {
    let output = command.output().expect("run the tests with qemu/enter");
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {errors}");
    output.stdout
}

impl Program {
    pub fn read(path: &str) -> Self {
        if path.ends_with(".xz") {
            return Self(output_of(Command::new("xz").args(["-dc", path])));
        }
        Self(std::fs::read(path).unwrap_or_else(|e| panic!("{path}: {e}; use qemu/enter")))
    }

    /// `command` is a compiler and its options.
    pub fn compile(command: &str, source: &str) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let number = COUNT.fetch_add(1, Ordering::Relaxed);
        let name = format!("program-{}-{number}", std::process::id());
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        let mut words = command.split(' ');
        let mut compiler = Command::new(CC);
        compiler.env("compiler", words.next().unwrap());
        // A function's cold part has a table entry of its own, which these tests want to meet.
        compiler.args(
            command
                .starts_with("gcc")
                .then_some("-freorder-blocks-and-partition"),
        );
        output_of(compiler.args([source, "-o"]).arg(&path).args(words));
        let program = Self::read(path.to_str().unwrap());
        std::fs::remove_file(path).unwrap();
        program
    }

    pub fn sample(command: &str) -> Self {
        Self::compile(command, SAMPLE)
    }

    fn parsed(&self) -> object::File<'_> {
        object::File::parse(&self.0[..]).unwrap()
    }

    pub fn arch(&self) -> Arch {
        match self.parsed().is_64() {
            true => Arch::X86_64,
            false => Arch::I386,
        }
    }

    /// The bytes of a section, their file offset and their address.
    pub fn section(&self, name: &str) -> (&[u8], u64, u64) {
        let file = self.parsed();
        let section = file.section_by_name(name).expect(name);
        let offset = section.file_range().unwrap().0;
        (section.data().unwrap(), offset, section.address())
    }

    /// A function from addresses to file offsets.
    pub fn offsets(&self) -> impl Fn(u64) -> u64 {
        let file = self.parsed();
        let segments = file.segments().map(|it| (it.address(), it.file_range()));
        let segments: Vec<_> = segments.collect();
        move |address| {
            let mut segments = segments.iter();
            let found = segments.find(|(start, (_, len))| (*start..start + len).contains(&address));
            let (start, (offset, _)) = found.unwrap();
            address - start + offset
        }
    }

    /// The file offsets of a symbol or, if `name` starts with a dot, of a section.
    pub fn code(&self, name: &str) -> std::ops::Range<u64> {
        if name.starts_with('.') {
            let (bytes, offset, _) = self.section(name);
            return offset..offset + bytes.len() as u64;
        }
        let file = self.parsed();
        let symbol = file.symbol_by_name(name).expect(name);
        let start = self.offsets()(symbol.address());
        start..start + symbol.size()
    }
}
