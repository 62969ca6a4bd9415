// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A second thread changes the address space and the cache at each step of a first thread's walk.

use std::cell::{Cell, RefCell};
use std::panic::{catch_unwind, resume_unwind, AssertUnwindSafe};
use std::rc::Rc;

use ustack_core::cache::{self, Size};
use ustack_core::word::Word;

use super::support::storage::{Atomic, Guarded, With};
use super::*;

thread_local! {
    static STEPS_BEFORE_SWITCH: Cell<usize> = const { Cell::new(0) };
    static SECOND_THREAD: RefCell<Option<Box<dyn FnOnce()>>> = const { RefCell::new(None) };
}

fn step() {
    if STEPS_BEFORE_SWITCH.replace(STEPS_BEFORE_SWITCH.get().wrapping_sub(1)) == 0 {
        SECOND_THREAD.take().into_iter().for_each(|run| run());
    }
}

#[derive(Default)]
struct Stepped(Atomic);

impl Word for Stepped {
    fn load(&self) -> u64 {
        step();
        self.0.load()
    }

    fn store(&self, value: u64) {
        // A flush is thousands of stores, most of which change nothing.
        if self.0.load() != value {
            step();
        }
        self.0.store(value);
    }

    fn replace(&self, old: u64, new: u64) -> bool {
        step();
        self.0.replace(old, new)
    }

    fn set_bits(&self, bits: u64) -> u64 {
        step();
        self.0.set_bits(bits)
    }

    fn clear_bits(&self, bits: u64) -> u64 {
        step();
        self.0.clear_bits(bits)
    }
}

/// The second thread wants the lock that the first holds.
struct Blocked;

/// Small enough to be filled at every step.
const LARGEST: Size = Size {
    slots: 4 * Size::FIRST.slots,
    ids: 4 * Size::FIRST.ids,
};

/// The place 4 GiB after the first, which a small cache's hash does not tell from it.
const SAME_SLOTS_AS_FIRST: usize = 1025;

struct Shared(Heap<Stepped>);

impl Default for Shared {
    fn default() -> Self {
        let mut heap = Heap::default();
        heap.largest = LARGEST;
        Self(heap)
    }
}

impl Guarded for Shared {
    type Word = Stepped;

    fn heap(&self) -> &Heap<Stepped> {
        &self.0
    }

    fn guard<T>(&self, locked: impl FnOnce() -> Option<T>) -> Option<T> {
        step();
        if self.0.is_locked() {
            resume_unwind(Box::new(Blocked));
        }
        locked()
    }
}

/// Two libraries that take turns at one address, and a thread in each.
struct Race {
    scene: Scene,
    old_library: Library,
    new_library: Library,
    in_old: Thread,
    in_new: Thread,
    /// In a library that stays, whose functions compete for the same slots.
    in_other: Thread,
    /// Fills all but one of the cache's records.
    in_crowd: Thread,
    cache: RefCell<Rc<With<Shared>>>,
}

impl Race {
    fn new() -> Rc<Self> {
        let mut scene = Scene::new();
        let [old_library, new_library, other] =
            [2, 5, 9].map(|size| Library::new(Scene::ARCH, vec![Shape::plain(size); 3], size == 9));
        Rc::new(Self {
            in_old: scene.run(&scene.map(1, &old_library)),
            in_new: scene.run(&scene.map(1, &new_library)),
            in_other: scene.run(&scene.map(SAME_SLOTS_AS_FIRST, &other)),
            in_crowd: scene.run(&scene.crowd(LARGEST.mappings() - 2)),
            scene,
            old_library,
            new_library,
            cache: RefCell::default(),
        })
    }

    fn walk_by(&self, methods: Methods, thread: &Thread) -> Walked {
        let cache = self.cache.borrow().clone();
        Walked::by_tables(
            &self.scene.process,
            Some(&*cache),
            methods,
            &thread.registers(),
        )
    }

    #[track_caller]
    fn assert_whole(&self, thread: &Thread) {
        self.walk_by(Methods::ALL, thread)
            .assert_is(&thread.chain, End::Outermost);
    }

    fn remap(&self) {
        self.scene.map(1, &self.new_library);
    }
}

/// Runs `second` at each step of `first` in turn, after `prepare`; then `check`, with no race.
fn interleave(prepare: fn(&Race), first: fn(&Race), second: fn(&Race), check: fn(&Race)) {
    let race = Race::new();
    for steps in 0.. {
        race.cache.take();
        race.scene.map(1, &race.old_library);
        prepare(&race);

        let shared = race.clone();
        STEPS_BEFORE_SWITCH.set(steps);
        SECOND_THREAD.set(Some(Box::new(move || {
            match catch_unwind(AssertUnwindSafe(|| second(&shared))) {
                Err(failure) if !failure.is::<Blocked>() => resume_unwind(failure),
                _ => {}
            }
        })));
        first(&race);
        if SECOND_THREAD.take().is_some() {
            return assert!(steps > 10, "the first thread made only {steps} steps");
        }
        check(&race);
    }
}

/// An empty cache; a warm one; one whose next new mapping flushes it; and one just flushed.
const HISTORIES: [fn(&Race); 4] = [
    |_| {},
    |race| race.assert_whole(&race.in_old),
    |race| {
        race.assert_whole(&race.in_crowd);
        race.assert_whole(&race.in_old);
    },
    |race| {
        race.assert_whole(&race.in_other);
        race.assert_whole(&race.in_crowd);
        race.assert_whole(&race.in_old);
    },
];

fn new_and_other_are_whole(race: &Race) {
    race.assert_whole(&race.in_new);
    race.assert_whole(&race.in_other);
}

#[test]
fn a_walk_of_a_library_being_replaced_leaves_no_old_rule_behind() {
    // Its own code goes away under it, so only what it does to others is checked.
    let first = |race: &Race| drop(race.walk_by(Methods::ALL, &race.in_old));
    let seconds: [fn(&Race); 3] = [
        Race::remap,
        |race| {
            race.remap();
            race.assert_whole(&race.in_new);
        },
        |race| {
            race.remap();
            race.assert_whole(&race.in_crowd);
            new_and_other_are_whole(race);
        },
    ];
    for history in HISTORIES {
        for second in seconds {
            interleave(history, first, second, new_and_other_are_whole);
        }
    }
}

#[test]
fn two_threads_that_both_notice_a_remap_get_the_new_rules() {
    for history in [HISTORIES[1], HISTORIES[2]] {
        let first = |race: &Race| {
            race.remap();
            race.assert_whole(&race.in_new);
        };
        interleave(
            history,
            first,
            new_and_other_are_whole,
            new_and_other_are_whole,
        );
    }
}

#[test]
fn a_flush_under_a_walk_mixes_no_rules() {
    let prepare = |race: &Race| {
        race.assert_whole(&race.in_old);
        race.assert_whole(&race.in_other);
    };
    // Gives the two libraries each other's ids, and so each other's slots a match.
    let second = |race: &Race| {
        race.walk_by(Methods::SFRAME, &race.in_other);
        race.assert_whole(&race.in_other);
        race.assert_whole(&race.in_old);
    };
    let both = |race: &Race| {
        race.assert_whole(&race.in_other);
        race.assert_whole(&race.in_old);
    };
    interleave(prepare, both, second, both);
    interleave(|_| {}, both, second, both);
}

#[test]
fn a_cache_that_moves_under_a_walk_leaves_no_old_rule_behind() {
    let warm = |race: &Race| race.assert_whole(&race.in_old);
    let grow = |race: &Race| race.assert_whole(&race.in_crowd);
    let replace = |race: &Race| {
        race.remap();
        new_and_other_are_whole(race);
    };
    interleave(warm, grow, replace, new_and_other_are_whole);
    let replace_and_grow = |race: &Race| {
        race.remap();
        race.assert_whole(&race.in_crowd);
    };
    let first = |race: &Race| drop(race.walk_by(Methods::ALL, &race.in_old));
    interleave(|_| {}, first, replace_and_grow, new_and_other_are_whole);
}

#[test]
fn reclaim_under_a_walk_mixes_no_rules() {
    let both = |race: &Race| {
        race.assert_whole(&race.in_other);
        race.assert_whole(&race.in_old);
    };
    let reclaim = |race: &Race| {
        cache::empty(&**race.cache.borrow());
        race.assert_whole(&race.in_other);
    };
    for history in HISTORIES {
        interleave(history, both, reclaim, both);
    }
}

#[test]
fn a_walk_by_the_old_methods_leaves_no_rule_behind() {
    let first = |race: &Race| {
        race.walk_by(Methods::SFRAME, &race.in_old);
        race.walk_by(Methods::FP, &race.in_old);
    };
    let whole = |race: &Race| race.assert_whole(&race.in_old);
    interleave(|_| {}, first, whole, whole);
}
