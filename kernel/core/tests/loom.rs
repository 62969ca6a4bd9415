// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The rule cache's readers and writers under loom, which tries every order of their accesses and
//! every value that a load may see.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::Arc;

use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicU64;
use loom::thread;
use ustack_core::atomic::Atomic;
use ustack_core::cache::{self, Cache, Code, Mapping, Record, Rule, Size, Storage, Turn};
use ustack_core::methods::Methods;

#[allow(dead_code)]
#[path = "support/storage.rs"]
mod storage;
use storage::{Guarded, Heap, With};

// loom's threads are coroutines, so they share these.
thread_local! {
    /// Stands for the records, whose mutex loom does not see: only the turn orders their users.
    static WITNESS: RefCell<Option<UnsafeCell<()>>> = const { RefCell::new(None) };
    static MADE: Cell<usize> = const { Cell::new(0) };
    /// The words that were seen to change. Thousands never do, and loom need not know of those.
    static MODELLED: RefCell<BTreeSet<usize>> = const { RefCell::new(BTreeSet::new()) };
    /// Those that changed during this model, which must then be run again.
    static LEARNED: RefCell<BTreeSet<usize>> = const { RefCell::new(BTreeSet::new()) };
}

enum Word {
    Modelled(AtomicU64),
    Unseen(usize, std::sync::atomic::AtomicU64),
}

impl Default for Word {
    fn default() -> Self {
        let number = MADE.replace(MADE.get() + 1);
        match number == 0 || MODELLED.with_borrow(|words| words.contains(&number)) {
            true => Self::Modelled(AtomicU64::new(0)),
            false => Self::Unseen(number, 0.into()),
        }
    }
}

impl Atomic for Word {
    fn load(&self) -> u64 {
        match self {
            Self::Modelled(word) => word.load(Acquire),
            Self::Unseen(_, word) => word.load(Acquire),
        }
    }

    fn store(&self, value: u64) {
        match self {
            Self::Modelled(word) => word.store(value, Release),
            Self::Unseen(number, word) => {
                if word.swap(value, SeqCst) != value {
                    LEARNED.with_borrow_mut(|words| words.insert(*number));
                }
            }
        }
    }

    fn replace(&self, old: u64, new: u64) -> bool {
        match self {
            Self::Modelled(word) => word.compare_exchange(old, new, SeqCst, SeqCst).is_ok(),
            Self::Unseen(..) => (self.load() == old).then(|| self.store(new)).is_some(),
        }
    }

    fn set_bits(&self, _: u64) -> u64 {
        unreachable!("the cache sets no bits")
    }

    fn clear_bits(&self, _: u64) -> u64 {
        unreachable!("the cache clears no bits")
    }
}

/// An address space, and its cache as the kernel keeps it.
#[derive(Default)]
struct Space {
    /// First, as word 0 is always modelled.
    turn: Turn<Word>,
    heap: Heap<Word>,
    /// Which file is mapped, which is also the layout's version.
    file: AtomicU64,
}

struct Thread {
    space: Arc<Space>,
    may_wait: bool,
}

type Walker = With<Thread>;

impl Guarded for Thread {
    type Word = Word;

    fn heap(&self) -> &Heap<Word> {
        &self.space.heap
    }

    fn guard<T>(&self, locked: impl FnOnce() -> Option<T>) -> Option<T> {
        while !self.space.turn.try_take() {
            if !self.may_wait {
                return None;
            }
            thread::yield_now();
        }
        let locked = |_| {
            assert!(!self.space.heap.is_locked());
            locked()
        };
        let result = WITNESS.with_borrow(|it| it.as_ref().unwrap().with_mut(locked));
        self.space.turn.give_back();
        result
    }
}

const PLACES: [u64; 2] = [0x10_0000, 0x20_0000];

/// Each file has another rule at each place, and their addresses compete for one slot.
fn rule_of(file: u64, place: usize) -> Rule {
    Rule::guess(2 * file as u8 + place as u8, false)
}

impl Walker {
    /// One step: the cached rule must be that of a file which was mapped during it.
    fn step(&self, methods: Methods, place: usize) {
        let file = || self.0.space.file.load(Acquire);
        let (first, start) = (file(), PLACES[place]);
        let code = Code::Return(start + 16);
        let Some(cache) = Cache::open(self, methods, || Some(file() as u32)) else {
            return;
        };
        if let Some(rule) = cache.reading(|slots| slots.find(code)) {
            let is_true = (first..=file()).any(|file| rule == rule_of(file, place));
            return assert!(is_true, "a stale rule");
        }
        let ticket = cache.ticket();
        let mapping = Mapping {
            start,
            end: start + 4096,
            offset: 0,
            file_identity: [file(); 4],
        };
        if let Some(admitted) = cache.admit(&mut Record::new(mapping), ticket) {
            let rule = rule_of(mapping.file_identity[0], place);
            cache.insert(admitted, code, rule, None, 0);
        }
    }

    /// Fills the first room's records.
    fn crowd(&self) {
        let cache = Cache::open(self, Methods::ALL, || Some(0)).unwrap();
        for number in 1..Size::FIRST.mappings() as u64 {
            let mapping = Mapping {
                start: number << 32,
                ..Mapping::default()
            };
            cache.admit(&mut Record::new(mapping), cache.ticket());
        }
        assert!(self.state().is_crowded());
    }
}

/// Runs the two at once after `before`, with each as the one who may not wait.
fn model(before: fn(&Walker), first: fn(&Walker), second: fn(&Walker)) {
    const STACK_WORDS: usize = 1 << 16;
    let spawn = |run: Box<dyn FnOnce() + Send>| {
        thread::Builder::new()
            .stack_size(STACK_WORDS)
            .spawn(run)
            .unwrap()
    };
    for waits in [[true, false], [false, true], [false, false]] {
        let mut builder = loom::model::Builder::new();
        builder.preemption_bound = Some(3);
        let run = move || {
            MADE.set(0);
            WITNESS.set(Some(UnsafeCell::new(())));
            let space = Arc::new(Space::default());
            let walker = |may_wait| {
                let space = space.clone();
                With(Thread { space, may_wait })
            };
            let (own, other) = (walker(waits[0]), walker(waits[1]));
            before(&own);
            let other = spawn(Box::new(move || second(&other)));
            first(&own);
            other.join().unwrap();
            (0..PLACES.len()).for_each(|place| own.step(Methods::ALL, place));
        };
        loop {
            builder.check(move || spawn(Box::new(run)).join().unwrap());
            if LEARNED.with_borrow(BTreeSet::is_empty) {
                break;
            }
            MODELLED.with_borrow_mut(|words| words.append(&mut LEARNED.take()));
        }
    }
}

#[test]
fn a_mapping_is_replaced_under_a_walk() {
    let step: fn(&Walker) = |walker| walker.step(Methods::ALL, 0);
    for before in [|_: &Walker| {}, step] {
        model(before, step, |walker| {
            walker.0.space.file.store(1, Release);
            walker.step(Methods::ALL, 0);
        });
    }
}

#[test]
fn two_mappings_are_admitted_at_once() {
    model(
        |_| {},
        |it| it.step(Methods::ALL, 0),
        |it| it.step(Methods::ALL, 1),
    );
}

/// A change of methods flushes, and the other place then gets the first one's id.
#[test]
fn ids_are_reused_under_a_reader() {
    let step: fn(&Walker) = |walker| walker.step(Methods::ALL, 1);
    let first_place: fn(&Walker) = |walker| walker.step(Methods::ALL, 0);
    model(first_place, step, |walker| {
        walker.step(Methods::EH_FRAME, 1)
    });
    model(first_place, first_place, |walker| {
        walker.step(Methods::EH_FRAME, 1)
    });
}

#[test]
fn a_mapping_is_replaced_while_the_cache_moves() {
    let before: fn(&Walker) = |walker| {
        walker.step(Methods::ALL, 0);
        walker.crowd();
    };
    let grow: fn(&Walker) = |walker| _ = cache::grow(walker);
    model(before, grow, |walker| {
        walker.0.space.file.store(1, Release);
        walker.step(Methods::ALL, 0);
    });
}
