// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The walker and its rule cache, on generated programs whose true stacks are known.

mod cache;
mod chains;
mod damage;
mod fallback;
mod hurried;
mod limits;
mod origins;
mod parts;
mod races;
#[path = "../support/mod.rs"]
mod support;
mod two_tables;
mod untabled;

use ustack_core::{arch::Arch, end::End, methods::Methods};

use support::elf::{Function, Library, Shape};
use support::process::{FakeProcess, Walked};
use support::random::{for_seeds, Rng};
use support::stack::{library_address, stack_address, Program, Style, Thread};
use support::storage::Heap;

const ARCHES: [Arch; 2] = [Arch::X86_64, Arch::I386];
const STYLES: [Style; 3] = [Style::FramePointers, Style::Tables, Style::Mixed];

fn for_programs(seeds: u64, styles: &[Style], mut check: impl FnMut(&mut Rng, Program)) {
    for_seeds(seeds, |random| {
        for arch in ARCHES {
            for style in styles {
                let program = Program::generate(random, arch, *style);
                check(random, program);
            }
        }
    });
}

fn walk(process: &FakeProcess, cache: Option<&Heap>, thread: &Thread) -> Walked {
    Walked::by_tables(process, cache, Methods::ALL, &thread.registers())
}

/// With no cache, then cold, then warm.
fn walk_three_ways(process: &FakeProcess, thread: &Thread) -> [Walked; 3] {
    let cache = Heap::new();
    [None, Some(&cache), Some(&cache)].map(|cache| walk(process, cache, thread))
}

#[track_caller]
fn assert_whole(process: &FakeProcess, cache: &Heap, thread: &Thread) -> Walked {
    let walked = walk(process, Some(cache), thread);
    walked.assert_is(&thread.chain, End::Outermost);
    walked
}

/// A 64-bit program that a test lays out itself.
struct Scene {
    process: FakeProcess,
    outermost: Function,
}

impl Scene {
    const ARCH: Arch = Arch::X86_64;

    fn new() -> Self {
        let process = FakeProcess::default();
        let main = Library::new(Self::ARCH, vec![Shape::Outermost], true);
        let outermost = main.map(&process, library_address(Self::ARCH, 0)).remove(0);
        Self { process, outermost }
    }

    fn library(shapes: &[Shape]) -> Library {
        Library::new(Self::ARCH, shapes.to_vec(), true)
    }

    /// Maps `library` in place `number`, which starts at 1.
    fn map(&self, number: usize, library: &Library) -> Vec<Function> {
        library.map(&self.process, library_address(Self::ARCH, number))
    }

    /// A new thread that calls `path` from the outermost function.
    fn run<'a>(&mut self, path: impl IntoIterator<Item = &'a Function>) -> Thread {
        let stack = (stack_address(Self::ARCH, self.process.data.len()), 4096);
        let mut thread = Thread::start(&mut self.process, Self::ARCH, stack, &self.outermost);
        for function in path {
            thread.call(&mut self.process, function);
        }
        thread
    }

    /// Maps `count` libraries of one function each, from place 2 on.
    fn crowd(&self, count: usize) -> Vec<Function> {
        let library = |number| Self::library(&[Shape::plain(1 + number as u64 % 7)]);
        (2..2 + count)
            .flat_map(|number| self.map(number, &library(number)))
            .collect()
    }
}
