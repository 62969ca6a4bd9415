// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Runs the core's own functions one atomic step at a time.
//!
//! A function that is under way is kept as the results of the steps that it has made. To make the
//! next, it runs again from its start: the old steps give their old results, one new step acts on
//! the world, and the rest do nothing. So a whole state is plain data that can be copied and hashed.

use std::cell::{Cell, RefCell};

use ustack_core::entry::{Entry, Outcome, Task};
use ustack_core::registry::{Cancel, Registry, Slot};
use ustack_core::word::Word;

use crate::ledger::{stack_of, Ledger, BYSTANDER, HEIR, LEAVER, TRACERS};
use crate::support::storage::Atomic;

const ENTRY_WORDS: usize = 4;
const SLOTS: usize = 2;

/// Everything that is shared.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct World {
    /// The entry's words, then the registry's first.
    words: [u64; ENTRY_WORDS + SLOTS],
    /// The slot number of each tracer that may make requests.
    pub slots: [Option<i32>; TRACERS],
    pub requests_under_way: [u8; TRACERS],
    pub queued: bool,
    cookies: u64,
    calling_tracers: bool,
    /// A cancel has to see the present round of calls end.
    pub calls_awaited: bool,
    pub ledger: Ledger,
}

impl World {
    pub fn new() -> Self {
        let mut world = Self::default();
        world.register(LEAVER);
        world.register(BYSTANDER);
        world
    }

    pub fn entry_is_blank(&self) -> bool {
        self.words[..ENTRY_WORDS] == [0; ENTRY_WORDS]
    }

    /// Registering writes one word, so it is one step.
    fn register(&mut self, tracer: usize) {
        let registry = Registry(std::array::from_fn(|_| Atomic::default()));
        let table = &mut self.words[ENTRY_WORDS..];
        for (word, value) in registry.0.iter().zip(&*table) {
            word.store(*value);
        }
        let slot = registry.register(tracer as u64 + 1).unwrap();
        table.copy_from_slice(&[registry.0[0].load(), registry.0[1].load()]);
        assert_eq!(self.owner(slot), tracer, "a free slot is used again");
        self.slots[tracer] = Some(slot.number());
    }

    fn owner(&self, slot: Slot) -> usize {
        let mut slots = Slot::each_in(Slot::ALL_BITS);
        let position = slots.position(|other| other == slot).unwrap();
        let tracer = self.words[ENTRY_WORDS + position].checked_sub(1);
        tracer.expect("a call to an empty slot") as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    /// A tracer's request from its slot, and its question whether it was served already.
    Request(usize, i32),
    Stack,
    Deliver,
    Leave,
    /// Cancels the leaver, then registers the heir.
    Replace,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Running {
    pub operation: Operation,
    results: Vec<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Blocked,
    Stepped,
    Finished,
}

impl Running {
    pub fn new(operation: Operation) -> Self {
        let results = vec![];
        Self { operation, results }
    }

    pub fn advance(&mut self, world: &mut World) -> Progress {
        let cpu = Cpu {
            world: RefCell::new(world),
            old: &self.results,
            steps: Cell::new(0),
            new: Cell::new(None),
        };
        cpu.run(self.operation);
        let (steps, Some(result)) = (cpu.steps.get(), cpu.new.get()) else {
            return Progress::Blocked;
        };
        self.results.push(result);
        match steps == self.results.len() {
            true => Progress::Finished,
            false => Progress::Stepped,
        }
    }
}

struct Cpu<'a> {
    world: RefCell<&'a mut World>,
    old: &'a [u64],
    steps: Cell<usize>,
    new: Cell<Option<u64>>,
}

impl Cpu<'_> {
    /// One step, which cannot be made yet if `effect` gives `None`.
    fn try_step(&self, effect: impl FnOnce(&mut World) -> Option<u64>) -> u64 {
        let number = self.steps.replace(self.steps.get() + 1);
        if number != self.old.len() {
            return self.old.get(number).copied().unwrap_or(0);
        }
        self.new.set(effect(&mut self.world.borrow_mut()));
        self.new.get().unwrap_or(0)
    }

    fn step(&self, effect: impl FnOnce(&mut World)) {
        self.try_step(|world| {
            effect(world);
            Some(0)
        });
    }

    fn wait_until(&self, done: impl FnOnce(&World) -> bool) {
        self.try_step(|world| done(world).then_some(0));
    }

    fn with_entry<T>(&self, action: impl FnOnce(Entry<'_, Shared<'_, '_>>) -> T) -> T {
        let [asked, waiting, cookie, progress] = &[0, 1, 2, 3].map(|index| Shared(self, index));
        action(Entry {
            asked,
            waiting,
            cookie,
            progress,
        })
    }

    fn run(&self, operation: Operation) {
        match operation {
            Operation::Request(tracer, slot) => self.request(tracer, slot),
            Operation::Stack => {
                let outcome = self.with_entry(|entry| entry.stack(self));
                self.step(|world| world.ledger.got_stack(outcome.unwrap()));
            }
            Operation::Deliver => {
                self.step(|world| world.queued = false);
                self.with_entry(|entry| entry.deliver(self));
            }
            Operation::Leave => {
                self.step(|world| world.ledger.begins_leave());
                let left = self.with_entry(|entry| entry.leave());
                self.step(|world| {
                    assert!(left || world.queued, "a leave failed with no work queued");
                    world.ledger.ends_leave(left);
                });
            }
            Operation::Replace => {
                let table = std::array::from_fn(|index| Shared(self, ENTRY_WORDS + index));
                Registry(table).cancel(LEAVER as u64 + 1, self);
                self.step(|world| world.ledger.cancel_returned = true);
                self.step(|world| world.register(HEIR));
            }
        }
    }

    fn request(&self, tracer: usize, slot: i32) {
        let slot = Slot::from_number(slot).unwrap();
        let request = self.with_entry(|entry| entry.request(self, slot));
        self.step(|world| world.ledger.requested(tracer, request));
        let served = self.with_entry(|entry| entry.served(slot));
        self.step(|world| {
            let delivering = world.calling_tracers;
            world.ledger.told_served(tracer, served, delivering);
            world.requests_under_way[tracer] -= 1;
        });
    }
}

impl Task for Cpu<'_> {
    fn fresh_cookie(&self) -> u64 {
        self.try_step(|world| {
            world.cookies += 1;
            Some(world.cookies)
        })
    }

    fn queue_delivery(&self) {
        self.step(|world| {
            assert!(!world.queued, "the work is queued twice");
            world.queued = true;
        });
    }

    fn walk(&self, cookie: u64) -> Outcome {
        self.step(|world| {
            assert!(!world.calling_tracers, "a cancel would wait for a walk");
            world.ledger.walks(cookie);
        });
        stack_of(cookie)
    }

    fn reused(&self) {}

    fn with_tracers(&self, calls: impl FnOnce()) {
        self.step(|world| world.calling_tracers = true);
        calls();
        self.step(|world| {
            (world.calling_tracers, world.calls_awaited) = (false, false);
            world.ledger.delivered();
        });
    }

    fn call(&self, slot: Slot, outcome: Outcome, cookie: u64) {
        let tracer = self.try_step(|world| {
            let tracer = world.owner(slot);
            world.ledger.calls(tracer, outcome, cookie);
            Some(tracer as u64)
        });
        self.step(|world| world.ledger.in_callback(tracer as usize));
    }
}

impl Cancel for Cpu<'_> {
    fn stop_requests(&self) {
        self.step(|world| (world.slots[LEAVER], world.ledger.cancel_began) = (None, true));
        self.wait_until(|world| world.requests_under_way[LEAVER] == 0);
    }

    fn forget_in_every_task(&self, slot: Slot) {
        self.with_entry(|entry| entry.forget(slot));
    }

    /// Like SRCU, this does not wait for a round of calls that begins later.
    fn wait_for_callbacks(&self) {
        self.step(|world| world.calls_awaited = world.calling_tracers);
        self.wait_until(|world| !world.calls_awaited);
    }
}

/// A word of the world.
struct Shared<'a, 'b>(&'a Cpu<'b>, usize);

impl Shared<'_, '_> {
    fn update(&self, change: impl FnOnce(u64) -> u64) -> u64 {
        self.0.try_step(|world| {
            let old = world.words[self.1];
            world.words[self.1] = change(old);
            Some(old)
        })
    }
}

impl Word for Shared<'_, '_> {
    fn load(&self) -> u64 {
        self.update(|old| old)
    }

    fn store(&self, value: u64) {
        self.0.step(|world| world.words[self.1] = value);
    }

    fn replace(&self, old: u64, new: u64) -> bool {
        self.update(|found| if found == old { new } else { found }) == old
    }

    fn set_bits(&self, bits: u64) -> u64 {
        self.update(|old| old | bits)
    }

    fn clear_bits(&self, bits: u64) -> u64 {
        self.update(|old| old & !bits)
    }
}
