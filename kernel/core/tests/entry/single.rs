// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What needs no race: the limits of the registry, and the rarer paths of an entry.

use std::cell::{Cell, RefCell};

use ustack_core::end::End;
use ustack_core::entry::{Entry, Outcome, Task};
use ustack_core::registry::{Cancel, Refusal, Registry, Slot, MAX_TRACERS};

use crate::support::storage::Atomic;

struct Host {
    words: [Atomic; 4],
    outcome: Outcome,
    walks: Cell<usize>,
    reuses: Cell<usize>,
    cancels: Cell<usize>,
    calls: RefCell<Vec<(Slot, Outcome)>>,
}

impl Host {
    fn new(outcome: Outcome) -> Self {
        Self {
            words: Default::default(),
            outcome,
            walks: Cell::new(0),
            reuses: Cell::new(0),
            cancels: Cell::new(0),
            calls: RefCell::default(),
        }
    }

    fn entry(&self) -> Entry<'_, Atomic> {
        let [asked, waiting, cookie, progress] = &self.words;
        Entry {
            asked,
            waiting,
            cookie,
            progress,
        }
    }
}

impl Task for Host {
    fn fresh_cookie(&self) -> u64 {
        7
    }

    fn queue_delivery(&self) {}

    fn walk(&self, _cookie: u64) -> Outcome {
        self.walks.set(self.walks.get() + 1);
        // As a tracer of the walk's own page faults might.
        assert_eq!(self.entry().stack(self), None);
        self.outcome
    }

    fn reused(&self) {
        self.reuses.set(self.reuses.get() + 1);
    }

    fn with_tracers(&self, calls: impl FnOnce()) {
        calls();
    }

    fn call(&self, slot: Slot, outcome: Outcome, _cookie: u64) {
        self.calls.borrow_mut().push((slot, outcome));
    }
}

impl Cancel for Host {
    fn stop_requests(&self) {
        self.cancels.set(self.cancels.get() + 1);
    }

    fn forget_in_every_task(&self, slot: Slot) {
        self.entry().forget(slot);
    }

    fn wait_for_callbacks(&self) {}
}

fn all_slots() -> impl Iterator<Item = Slot> {
    Slot::each_in(u64::MAX)
}

#[test]
fn every_outcome_reaches_every_tracer_from_one_walk() {
    let stacks = End::ALL.map(|end| [0, 510, u32::MAX].map(|count| Outcome::Frames(count, end)));
    for outcome in stacks.into_iter().flatten().chain([Outcome::Unavailable]) {
        let host = Host::new(outcome);
        for slot in all_slots() {
            assert!(!host.entry().request(&host, slot).repeated);
        }
        assert!(host.entry().pending());
        host.entry().deliver(&host);
        assert!(!host.entry().pending());
        let expected: Vec<_> = all_slots().map(|slot| (slot, outcome)).collect();
        assert_eq!(host.calls.take(), expected);
        assert_eq!(host.entry().stack(&host), Some(outcome));
        assert_eq!((host.walks.get(), host.reuses.get()), (1, MAX_TRACERS));
    }
}

#[test]
fn a_discarded_stack_is_not_given_out() {
    let host = Host::new(Outcome::Frames(3, End::Outermost));
    let (entry, slot) = (host.entry(), all_slots().next().unwrap());
    assert_eq!(entry.stack(&host), Some(host.outcome));
    entry.discard_stack();
    entry.request(&host, slot);
    entry.deliver(&host);
    assert_eq!(host.calls.take(), [(slot, Outcome::Unavailable)]);
    assert!(entry.leave());
    assert_eq!(entry.stack(&host), Some(host.outcome));
}

#[test]
fn closing_calls_nobody_and_outlasts_a_delivery() {
    let host = Host::new(Outcome::Unavailable);
    let (entry, slot) = (host.entry(), all_slots().next().unwrap());
    entry.request(&host, slot);
    assert!(!entry.closed());
    entry.close();
    entry.deliver(&host);
    assert_eq!(host.calls.take(), [(slot, Outcome::Unavailable)]);
    assert!(entry.closed());
}

#[test]
fn the_registry_holds_62_tracers_and_cancels_each_once() {
    let host = Host::new(Outcome::Unavailable);
    let registry = Registry(std::array::from_fn(|_| Atomic::default()));
    let slots: Vec<_> = (1..=62).map(|id| registry.register(id).unwrap()).collect();
    assert_eq!(slots, all_slots().collect::<Vec<_>>());
    assert_eq!(registry.register(63), Err(Refusal::Full));
    assert_eq!(registry.register(5), Err(Refusal::Registered));

    registry.cancel(5, &host);
    assert_eq!(registry.tracer(slots[4]), None);
    assert_eq!(registry.register(63), Ok(slots[4]));
    registry.cancel(5, &host);
    assert_eq!(registry.tracer(slots[4]), Some(63));
    assert_eq!(host.cancels.get(), 1);
}

#[test]
fn only_tracer_bits_are_slots() {
    for number in [i32::MIN, -1, 0, 1, 64, i32::MAX] {
        assert_eq!(Slot::from_number(number), None);
    }
    for slot in all_slots() {
        assert_eq!(Slot::from_number(slot.number()), Some(slot));
        assert_eq!(slot.bit(), 1 << slot.number());
    }
}
