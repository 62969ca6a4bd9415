// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Stacks made by playing calls forward, so that their true chain is known without unwinding.

use ustack_core::arch::{Arch, COLUMNS};
use ustack_core::walk::Registers;

use super::elf::{Function, Library, Shape, BX, RETURN_OFFSET};
use super::process::FakeProcess;
use super::random::{one_in, Rng};

/// What a function leaves in a register that it uses for data.
const DATA: u64 = 0x0bad_da7a;

/// A stopped thread.
#[derive(Clone)]
pub struct Thread {
    arch: Arch,
    sp: u64,
    fp: u64,
    bx: u64,
    /// The true frames, innermost first.
    pub chain: Vec<u64>,
    /// The stack word that holds each frame but the first.
    pub return_slots: Vec<u64>,
}

impl Thread {
    /// Maps a stack of `words` words at `start`, and stops in `first`. The stack is full of
    /// return addresses that are no longer true, as a real one is.
    pub fn start(
        process: &mut FakeProcess,
        arch: Arch,
        (start, words): (u64, usize),
        first: &Function,
    ) -> Self {
        let ip = first.start + RETURN_OFFSET;
        process.map_data(
            start,
            ip.to_le_bytes()[..arch.word() as usize].repeat(words),
        );
        Self {
            arch,
            sp: start + (words as u64 - 2) * arch.word(),
            fp: 0,
            bx: 0,
            chain: vec![ip],
            return_slots: vec![],
        }
    }

    /// Starts in the first function of `path`, and calls the others in turn.
    pub fn run<'a>(
        process: &mut FakeProcess,
        arch: Arch,
        stack: (u64, usize),
        path: impl IntoIterator<Item = &'a Function>,
    ) -> Self {
        let mut path = path.into_iter();
        let mut thread = Self::start(process, arch, stack, path.next().unwrap());
        path.for_each(|function| thread.call(process, function));
        thread
    }

    /// Calls `function`, and stops in its body.
    pub fn call(&mut self, process: &mut FakeProcess, function: &Function) {
        self.call_at(process, function, self.sp);
    }

    /// As [`Thread::call`], with the frame below `cfa`, which may be on another stack.
    pub fn call_at(&mut self, process: &mut FakeProcess, function: &Function, cfa: u64) {
        let arch = self.arch;
        let slot = |number: u64| cfa - number * arch.word();
        let mut save = |number, value| process.write(arch, slot(number), value);
        save(1, self.chain[0]);
        // As with `alloca`, no table knows how far a frame with a base register reaches.
        let dynamic_size = 2 + self.chain.len() as u64 % 5;
        let size = match function.shape {
            Shape::Outermost | Shape::Raw(_) => 1,
            Shape::Fixed {
                size,
                fp_slot,
                bx_slot,
            } => {
                for (number, register) in [(fp_slot, &mut self.fp), (bx_slot, &mut self.bx)] {
                    if let Some(number) = number {
                        save(number, std::mem::replace(register, DATA));
                    }
                }
                size
            }
            Shape::Framed | Shape::Untabled => {
                save(2, std::mem::replace(&mut self.fp, slot(2)));
                dynamic_size
            }
            Shape::InRegister => {
                save(2, std::mem::replace(&mut self.bx, slot(2)));
                dynamic_size
            }
            Shape::Signal => {
                save(2, self.sp);
                save(3, std::mem::replace(&mut self.fp, DATA));
                save(4, std::mem::replace(&mut self.bx, DATA));
                4
            }
        };
        self.sp = slot(size);
        self.chain.insert(0, function.start + RETURN_OFFSET);
        self.return_slots.insert(0, slot(1));
    }

    /// Moves to the first byte of the function that the thread is in. As a return address, that
    /// would belong to the function before.
    pub fn stop_at_first_byte(&mut self) {
        self.chain[0] -= RETURN_OFFSET;
    }

    pub fn sp(&self) -> u64 {
        self.sp
    }

    pub fn registers(&self) -> Registers {
        let arch = self.arch;
        let mut values = [DATA; COLUMNS];
        let known = [
            (arch.ip(), self.chain[0]),
            (arch.sp(), self.sp),
            (arch.fp(), self.fp),
            (BX, self.bx),
        ];
        for (number, value) in known {
            values[usize::from(number)] = value;
        }
        Registers::new(arch, values)
    }
}

/// What a generated program is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// Frame pointers, with and without tables.
    FramePointers,
    /// Tables, with every shape that they can describe.
    Tables,
    /// Both.
    Mixed,
}

impl Style {
    pub fn shape(self, random: &mut Rng) -> Shape {
        match (self, random.u64(0..16)) {
            (Self::FramePointers, 0..8) | (Self::Mixed, 0..4) => Shape::Untabled,
            (Self::FramePointers, _) | (_, 4..7) => Shape::Framed,
            (_, 7) => Shape::InRegister,
            (_, 8) => Shape::Signal,
            (_, 9..12) => Shape::plain(random.u64(1..9)),
            _ => {
                // Some slots are too far down for a packed rule.
                let size = random.u64(4..80);
                Shape::Fixed {
                    size,
                    fp_slot: (!one_in(random, 3)).then(|| random.u64(3..=size)),
                    bx_slot: random.bool().then_some(2),
                }
            }
        }
    }
}

/// Where library `number` is mapped. Libraries are a multiple of the cache's size apart, so their
/// functions compete for the same slots.
pub fn library_address(arch: Arch, number: usize) -> u64 {
    arch.wrap(0x7f00_1000_0000) + number as u64 * 0x40_0000
}

/// Where stack `number` is mapped. They descend.
pub fn stack_address(arch: Arch, number: usize) -> u64 {
    arch.wrap(0x7ffc_f000_0000) - number as u64 * 0x100_0000
}

/// A process with a few libraries.
pub struct Program {
    pub arch: Arch,
    pub process: FakeProcess,
    pub outermost: Function,
    /// All but `outermost`.
    pub functions: Vec<Function>,
}

impl Program {
    pub fn generate(random: &mut Rng, arch: Arch, style: Style) -> Self {
        let process = FakeProcess::default();
        let mut functions = vec![];
        for number in 0..random.usize(1..7) {
            let mut shapes = vec![Shape::Outermost; usize::from(number == 0)];
            shapes.push(Shape::Framed);
            shapes.extend((0..random.u64(1..40)).map(|_| style.shape(random)));
            let library = Library::new(arch, shapes, !one_in(random, 3));
            functions.extend(library.map(&process, library_address(arch, number)));
        }
        Self {
            arch,
            process,
            outermost: functions.remove(0),
            functions,
        }
    }

    /// A thread with `depth` frames, on a stack of its own.
    pub fn thread(&mut self, random: &mut Rng, depth: usize) -> Thread {
        let process = &mut self.process;
        let stack = (stack_address(self.arch, process.data.len()), 80 * depth + 8);
        let mut thread = Thread::start(process, self.arch, stack, &self.outermost);
        let (mut needs_bx, mut tabled) = (false, true);
        while thread.chain.len() < depth {
            let function = random.choice(&self.functions).unwrap();
            match function.shape {
                // Without a table, nothing says where a function has put `bx`.
                Shape::Untabled if needs_bx => continue,
                Shape::InRegister => needs_bx = true,
                Shape::Signal if tabled => thread.stop_at_first_byte(),
                _ => {}
            }
            tabled = function.shape != Shape::Untabled;
            thread.call(process, function);
        }
        thread
    }
}
