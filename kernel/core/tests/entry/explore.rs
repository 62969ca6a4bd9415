// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Visits every state that a task, its interrupts and a second CPU can reach.

use std::collections::{BTreeSet, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::ledger::{BYSTANDER, HEIR, LEAVER};
use crate::machine::{Operation, Progress, Running, World};

/// A request from the task, one from an IRQ inside it, and one from an NMI inside that.
const MAX_NESTED_REQUESTS: u8 = 3;

/// How much may still begin. Deliveries and returns to user space are not limited.
#[derive(Clone, Copy, Debug, Hash)]
pub struct Limits {
    pub requests: u8,
    /// Calls of `Entry::stack`.
    pub stacks: u8,
    pub cancel: bool,
}

#[derive(Clone, Debug, Hash)]
struct State {
    world: World,
    /// What the task's CPU is in. Only the last can run.
    nest: Vec<Running>,
    other_cpu: Option<Running>,
    left: Limits,
}

/// The races that were reached, to show that the search is not empty.
#[derive(Default)]
pub struct Seen(BTreeSet<&'static str>);

impl Seen {
    fn note(&mut self, race: &'static str, happens: bool) {
        if happens {
            self.0.insert(race);
        }
    }

    pub fn assert_has(&self, races: &[&str]) {
        for race in races {
            assert!(self.0.contains(race), "never reached: {race}");
        }
    }
}

impl State {
    fn requests_under_way(&self) -> u8 {
        self.world.requests_under_way.iter().sum()
    }

    fn begin(&self, operation: Operation) -> Self {
        let mut next = self.clone();
        next.nest.push(Running::new(operation));
        match operation {
            Operation::Request(tracer, _) => {
                next.left.requests -= 1;
                next.world.requests_under_way[tracer] += 1;
            }
            Operation::Stack => next.left.stacks -= 1,
            _ => {}
        }
        next
    }

    fn successors(&self, mut visit: impl FnMut(Self)) {
        if self.left.requests > 0 && self.requests_under_way() < MAX_NESTED_REQUESTS {
            for (tracer, slot) in self.world.slots.iter().enumerate() {
                slot.inspect(|slot| visit(self.begin(Operation::Request(tracer, *slot))));
            }
        }
        if self.other_cpu.is_some() {
            let mut next = self.clone();
            match next.other_cpu.as_mut().unwrap().advance(&mut next.world) {
                Progress::Blocked => assert!(!self.nest.is_empty(), "a cancel waits for ever"),
                Progress::Stepped => {}
                Progress::Finished => next.other_cpu = None,
            }
            visit(next);
        }
        if !self.nest.is_empty() {
            let mut next = self.clone();
            if next.nest.last_mut().unwrap().advance(&mut next.world) == Progress::Finished {
                next.nest.pop();
            }
            return visit(next);
        }
        visit(self.begin(Operation::Leave));
        if self.world.queued {
            visit(self.begin(Operation::Deliver));
        }
        if self.left.stacks > 0 {
            visit(self.begin(Operation::Stack));
        }
    }

    fn check_at_rest(&self) {
        let (world, ledger) = (&self.world, &self.world.ledger);
        assert!(world.queued || !ledger.owes_a_call(), "a request is lost");
        assert!(
            ledger.is_open() || world.entry_is_blank(),
            "state is left over"
        );
    }

    fn note_races(&self, seen: &mut Seen) {
        let (world, ledger) = (&self.world, &self.world.ledger);
        let asking = |tracer: usize| world.requests_under_way[tracer] > 0;
        let interrupted = |what| self.nest.len() > 1 && self.nest[0].operation == what;
        let races = [
            ("a request three deep", self.requests_under_way() == 3),
            (
                "a request during a delivery",
                interrupted(Operation::Deliver),
            ),
            (
                "a request during a direct walk",
                interrupted(Operation::Stack),
            ),
            (
                "a request that stops a leave",
                interrupted(Operation::Leave) && ledger.was_called(LEAVER) && ledger.owes_a_call(),
            ),
            (
                "a request that opens the next entry during a leave",
                ledger.reopened(),
            ),
            (
                "a request after its tracer was served",
                asking(LEAVER) && ledger.was_called(LEAVER),
            ),
            (
                "a late tracer gets the cached stack",
                self.nest.is_empty() && ledger.was_called(LEAVER) && ledger.is_owed(BYSTANDER),
            ),
            (
                "a cancel waits for a request",
                ledger.cancel_began && asking(LEAVER),
            ),
            ("a cancel waits for a callback", world.calls_awaited),
            (
                "a cancel drops a request",
                ledger.cancel_returned && ledger.is_owed(LEAVER),
            ),
            (
                "both owners of a slot are called in one entry",
                ledger.was_called(LEAVER) && ledger.was_called(HEIR),
            ),
        ];
        for (race, happens) in races {
            seen.note(race, happens);
        }
    }

    fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        hasher.finish()
    }
}

/// Prints the state from which a promise was broken.
struct Witness(State);

impl Drop for Witness {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("one step after {:x?}", self.0);
        }
    }
}

pub fn explore(limits: Limits) -> Seen {
    let mut unvisited = vec![State {
        world: World::new(),
        nest: vec![],
        other_cpu: limits.cancel.then(|| Running::new(Operation::Replace)),
        left: limits,
    }];
    let (mut known, mut seen) = (HashSet::new(), Seen::default());
    while let Some(state) = unvisited.pop() {
        let Witness(state) = &Witness(state);
        if state.nest.is_empty() {
            state.check_at_rest();
        }
        state.note_races(&mut seen);
        state.successors(|next| {
            if known.insert(next.fingerprint()) {
                unvisited.push(next);
            }
        });
    }
    println!("{} states within {limits:?}", known.len());
    seen
}
