// SPDX-License-Identifier: MIT

//! What instructions do not show of a walk: how often it opens the task's memory, which is a `stac`
//! and a `clac`, and how many cache lines it touches.

use crate::process::{File, Recorded};
use crate::storage::{self, Heap};
use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use ustack_core::arch::Arch;
use ustack_core::atomic::Atomic;
use ustack_core::methods::Methods;
use ustack_core::table::{Error, Source};
use ustack_core::walk::{self, Mapped, Memory, Peeking, Peeks, Process};

pub const HEADINGS: &str = "sections  lines: stack  rule cache  tables";
const LINE_BYTES: u64 = 64;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Part {
    Stack,
    RuleCache,
    Tables,
}

thread_local! {
    static SECTIONS: Cell<usize> = const { Cell::new(0) };
    static LINES: RefCell<HashSet<(Part, u64)>> = RefCell::default();
}

fn touch(part: Part, address: u64, len: usize) {
    let lines = address / LINE_BYTES..(address + len as u64).div_ceil(LINE_BYTES);
    LINES.with_borrow_mut(|touched| touched.extend(lines.map(|line| (part, line))));
}

#[derive(Default)]
struct Counted<T>(T);

impl Counted<storage::Atomic> {
    fn touched(&self) -> &storage::Atomic {
        touch(Part::RuleCache, std::ptr::from_ref(self) as u64, 8);
        &self.0
    }
}

impl Atomic for Counted<storage::Atomic> {
    fn load(&self) -> u64 {
        self.touched().load()
    }

    fn store(&self, value: u64) {
        self.touched().store(value);
    }

    fn replace(&self, old: u64, new: u64) -> bool {
        self.touched().replace(old, new)
    }

    fn set_bits(&self, bits: u64) -> u64 {
        self.touched().set_bits(bits)
    }

    fn clear_bits(&self, bits: u64) -> u64 {
        self.touched().clear_bits(bits)
    }
}

/// With the start of its mapping, which tells its lines from those of other files.
impl Source for Counted<(File<'_>, u64)> {
    fn size(&self) -> u64 {
        self.0 .0.size()
    }

    fn read(&mut self, offset: u64, buffer: &mut [u8]) -> Result<(), Error> {
        let (file, start) = &mut self.0;
        touch(Part::Tables, *start + offset, buffer.len());
        file.read(offset, buffer)
    }
}

impl Peeks for Counted<&Recorded<'_>> {
    fn word(&self, arch: Arch, address: u64) -> u64 {
        touch(Part::Stack, address, 8);
        self.0.peek(arch, address)
    }

    fn pair(&self, arch: Arch, first: u64, second: u64) -> (u64, u64) {
        (self.word(arch, first), self.word(arch, second))
    }
}

fn in_section<T>(access: impl FnOnce() -> T) -> T {
    SECTIONS.set(SECTIONS.get() + 1);
    access()
}

impl Memory for Counted<&Recorded<'_>> {
    fn peek(&self, arch: Arch, address: u64) -> u64 {
        in_section(|| self.word(arch, address))
    }

    fn peek_pair(&self, arch: Arch, first: u64, second: u64) -> (u64, u64) {
        in_section(|| self.pair(arch, first, second))
    }

    fn peeking<T: Peeking>(&self, work: T) -> T::Output {
        in_section(|| work.run(self))
    }

    fn read(&self, address: u64, size: u8) -> Option<u64> {
        touch(Part::Stack, address, size.into());
        in_section(|| self.0.read(address, size))
    }

    fn unprobed(&self, found: u64, place: u64) -> Option<u64> {
        self.0.unprobed(found, place)
    }
}

impl<'a> Process for Counted<&Recorded<'a>> {
    type File = Counted<(File<'a>, u64)>;

    fn code_at(&self, address: u64) -> Result<Option<Mapped<Self::File>>, Error> {
        let found = self.0.code_at(address)?;
        Ok(found.map(|(mapping, file)| (mapping, file.map(|it| Counted((it, mapping.start))))))
    }

    fn mapped_apart(&self, first: u64, second: u64) -> bool {
        self.0.mapped_apart(first, second)
    }

    fn layout_version(&self) -> Option<u32> {
        self.0.layout_version()
    }

    fn initial_sp(&self) -> u64 {
        self.0.initial_sp()
    }
}

/// The cells under [`HEADINGS`], for a first walk and for a second.
pub fn cold_and_warm(process: &Recorded<'_>) -> [String; 2] {
    let cache = Heap::<Counted<storage::Atomic>>::default();
    let (registers, mut frames) = (process.registers(), [0; 510]);
    [(); 2].map(|()| {
        let counted = Counted(process);
        let walk = walk::by_tables(
            &counted,
            Some(&cache),
            Methods::ALL,
            &registers,
            &mut frames,
        );
        assert_eq!(frames[..walk.frames], process.stack.frames);
        let lines = LINES.take();
        let [stack, rules, tables] = [Part::Stack, Part::RuleCache, Part::Tables]
            .map(|part| lines.iter().filter(|line| line.0 == part).count());
        format!("{:>8}{stack:>14}{rules:>12}{tables:>8}", SECTIONS.take())
    })
}
