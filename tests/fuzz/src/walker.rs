// SPDX-License-Identifier: GPL-2.0

//! Input: a byte of choices, registers and two stacks as 16-bit values, then a file. The file is
//! mapped whole, and its bytes again as code that no file backs.
//!
//! A walk stays in its budget, writes only code addresses, and is the same with any cache.

use crate::arch_of;
use crate::storage::Heap;
use crate::support::file::File;
use std::cell::Cell;
use std::rc::Rc;
use ustack_core::arch::{Arch, COLUMNS};
use ustack_core::cache::Mapping;
use ustack_core::end::End;
use ustack_core::methods::Methods;
use ustack_core::table::{Error, Source};
use ustack_core::walk::{
    self, Mapped, Memory, Process, Registers, Walk, INDEX_BUDGET, WALK_BUDGET,
};

const STACK_WORDS: usize = 64;
const VALUES: usize = COLUMNS + 2 * STACK_WORDS;
const FILE: u64 = 0x40_0000;
const JIT: u64 = 0x50_0000;
const CODE_LEN: u64 = 0x2000;
const STACKS: [u64; 2] = [0x7000_0000, 0x7100_0000];
/// The return address that a probe plants.
const PROBE: u64 = 0x3fff;

struct Task<'a> {
    arch: Arch,
    values: Vec<u64>,
    file: &'a [u8],
    /// Odd words of the stack are not in memory.
    swapped: bool,
    version: Cell<Option<u32>>,
    /// What the kernel would have spent on reads, in instructions.
    cost: Rc<Cell<u64>>,
}

/// Makes most values an address that means something.
fn value(arch: Arch, bits: u16) -> u64 {
    let low = u64::from(bits & 0x3fff);
    match bits >> 14 {
        0 if low == 0x3ffe => arch.wrap(u64::MAX - 7),
        0 => low,
        1 => FILE + low % 0x1000,
        2 => JIT + low % 0x1000,
        _ => STACKS[low as usize / 0x2000] + low % (STACK_WORDS as u64 + 2) * arch.word(),
    }
}

impl Task<'_> {
    fn charge(&self, instructions: u64) {
        self.cost.set(self.cost.get() + instructions);
    }

    fn stack_of(&self, address: u64) -> Option<usize> {
        let len = STACK_WORDS as u64 * self.arch.word();
        STACKS
            .iter()
            .position(|start| address.wrapping_sub(*start) < len)
    }

    fn code_start(&self, address: u64) -> Option<u64> {
        [FILE, JIT]
            .into_iter()
            .find(|start| address.wrapping_sub(*start) < CODE_LEN)
    }

    fn byte(&self, address: u64) -> Option<u8> {
        if let Some(start) = self.code_start(address) {
            return self.file.get((address - start) as usize).copied();
        }
        let stack = self.stack_of(address)?;
        let (offset, word) = (
            (address - STACKS[stack]) as usize,
            self.arch.word() as usize,
        );
        Some(
            self.values[COLUMNS + stack * STACK_WORDS + offset / word].to_le_bytes()[offset % word],
        )
    }

    fn resident(&self, address: u64) -> Option<u64> {
        let word = self.arch.word();
        let out = self.swapped && address / word % 2 == 1;
        self.read(address, word as u8).filter(|_| !out)
    }

    fn walk(&self, cache: Option<&Heap>, methods: Methods, room: usize) -> (Vec<u64>, Walk) {
        let mut frames = vec![0; room];
        let walk = walk::by_tables(self, cache, methods, &self.registers(), &mut frames);
        frames.truncate(walk.frames);
        assert!(walk.frames <= room && walk.spent <= WALK_BUDGET);
        assert!(walk.end != End::TooDeep || walk.frames == room);
        // A frame from the cache is read for free.
        // An index, which has its own budget, reads each entry of the file and perhaps its CIE.
        let index = cache.map_or(0, |_| self.file.len().min(INDEX_BUDGET as usize));
        let free = (3 * walk.hits + index) as u64;
        assert!(self.cost.take() <= 2 * u64::from(walk.spent) + 100 * free);
        // Only an interrupted address can be outside the code, and the walk ends there.
        let inner = &frames[..frames.len().saturating_sub(1)];
        assert!(inner.iter().all(|ip| self
            .code_start(ip.wrapping_sub(1))
            .or(self.code_start(*ip))
            .is_some()));
        (frames, walk)
    }

    fn registers(&self) -> Registers {
        Registers::new(self.arch, *self.values.first_chunk().unwrap())
    }
}

impl Memory for Task<'_> {
    fn peek(&self, _: Arch, address: u64) -> u64 {
        self.resident(address).unwrap_or(0)
    }

    fn peek_pair(&self, _: Arch, first: u64, second: u64) -> (u64, u64) {
        self.resident(first)
            .zip(self.resident(second))
            .unwrap_or((0, 0))
    }

    fn read(&self, address: u64, size: u8) -> Option<u64> {
        self.charge(50);
        (0..size.into()).rev().try_fold(0, |value, at| {
            Some(value << 8 | u64::from(self.byte(address.checked_add(at)?)?))
        })
    }

    fn unprobed(&self, found: u64, slot: u64) -> Option<u64> {
        match found {
            PROBE => (slot & 16 == 0).then_some(self.values[0]),
            _ => Some(found),
        }
    }
}

struct Charged<'a>(Rc<Cell<u64>>, File<'a>);

impl Source for Charged<'_> {
    fn size(&self) -> u64 {
        self.1.size()
    }

    fn read(&mut self, offset: u64, buffer: &mut [u8]) -> Result<(), Error> {
        let result = self.1.read(offset, buffer);
        self.0.set(self.0.get() + std::mem::take(&mut self.1.cost));
        result
    }
}

impl<'a> Process for Task<'a> {
    type File = Charged<'a>;

    fn code_at(&self, address: u64) -> Result<Option<Mapped<Charged<'a>>>, Error> {
        self.charge(300);
        Ok(self.code_start(address).map(|start| {
            let mapping = Mapping {
                start,
                end: start + CODE_LEN,
                ..Mapping::default()
            };
            let file = Charged(self.cost.clone(), File::new(self.file));
            (mapping, (start == FILE).then_some(file))
        }))
    }

    fn mapped_apart(&self, first: u64, second: u64) -> bool {
        self.charge(600);
        let stacks = self.stack_of(first).zip(self.stack_of(second));
        stacks.is_some_and(|(first, second)| first != second)
    }

    fn layout_version(&self) -> Option<u32> {
        self.version.get()
    }

    fn initial_sp(&self) -> u64 {
        STACKS[1] + (STACK_WORDS as u64 - 1) * self.arch.word()
    }
}

pub fn fuzz(input: &[u8]) {
    let Some((&[choices, ref values @ ..], file)) = input.split_first_chunk::<{ 1 + 2 * VALUES }>()
    else {
        return;
    };
    let arch = arch_of(file.get(4).copied().unwrap_or(0));
    let values = values.as_chunks().0.iter();
    let task = Task {
        arch,
        values: values
            .map(|bits| value(arch, u16::from_le_bytes(*bits)))
            .collect(),
        file,
        swapped: choices & 8 != 0,
        version: Cell::new((choices & 16 == 0).then_some(1)),
        cost: Rc::default(),
    };
    let methods = Methods::from_bits((!choices).into());
    let room = [510, 6, 1, 0][usize::from(choices >> 6)];

    let (expected, uncached) = task.walk(None, methods, room);
    let cache = Heap::new();
    for state in ["cold", "warm", "after a change of mappings"] {
        let (frames, walk) = task.walk(Some(&cache), methods, room);
        if walk.end == End::Budget || uncached.end == End::Budget {
            assert!(
                frames.starts_with(&expected) || expected.starts_with(&frames),
                "{state}"
            );
        } else {
            assert_eq!((&frames, walk.end), (&expected, uncached.end), "{state}");
        }
        if state == "warm" {
            task.version
                .set(task.version.get().map(|version| version + 1));
        }
    }

    let mut frames = vec![0; room];
    let walk = walk::by_frame_pointer(&task, &task.registers(), choices & 32 != 0, &mut frames);
    assert!(walk.frames <= room && task.cost.take() <= 4 * 50 * (room as u64 + 1));
}
