// SPDX-License-Identifier: GPL-2.0
//! The shape that most tests have: trace a script, and compare the stacks with a list of chains.

use ustack_ktap::Outcome;
use ustack_selftest::chain::{check_all, Chain};
use ustack_selftest::perf::Record;
use ustack_selftest::programs;
use ustack_selftest::stack::Stack;
use ustack_selftest::tracefs::{Event, Instance};

/// A shell script, and the stacks that it must give, in order.
#[derive(Default)]
pub struct Script {
    lines: Vec<String>,
    chains: Vec<Chain>,
}

impl Script {
    /// Adds a line, and the stacks that it gives.
    #[must_use]
    pub fn line(
        mut self,
        line: impl Into<String>,
        chains: impl IntoIterator<Item = Chain>,
    ) -> Self {
        self.lines.push(line.into());
        self.chains.extend(chains);
        self
    }

    /// Adds the same scenarios for each of several builds of a program.
    #[must_use]
    pub fn each(self, programs: &[&str], scenarios: &str, chains: &[Chain]) -> Self {
        programs.iter().fold(self, |script, program| {
            script.line(format!("{program} {scenarios}"), chains.to_vec())
        })
    }

    /// Checks what stock perf gives for the programs' marks.
    pub fn check_marks(&self) -> Outcome {
        self.check(Tracer::Perf, &[Event::mark()])
    }

    /// Checks what a tracer gives for these events.
    pub fn check(&self, tracer: Tracer, events: &[Event]) -> Outcome {
        check_all(
            &tracer.stacks(events, &self.lines.join("\n"))?,
            &self.chains,
        )
    }
}

/// A script of one line.
pub fn script(line: impl Into<String>, chains: impl IntoIterator<Item = Chain>) -> Script {
    Script::default().line(line, chains)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tracer {
    Perf,
    /// It sees every task, so its events need a filter that only the script passes.
    Ftrace,
}

impl Tracer {
    /// For a test that any tracer would do for: perf is slow to start.
    pub fn quickest() -> Self {
        match ustack_ktap::Kernel::is_module() || ustack_selftest::mode::is_immediate() {
            true => Self::Perf,
            false => Self::Ftrace,
        }
    }

    /// The stack of each event that the script causes.
    pub fn stacks(self, events: &[Event], script: &str) -> Outcome<Vec<Stack>> {
        if self == Self::Perf {
            return Record::new(events).shell(script)?.stacks();
        }
        let instance = Instance::with_stacks(events)?;
        programs::shell(script)?;
        instance.trace()?.event_stacks()
    }
}

/// The stack of `calls plain`.
pub fn plain() -> Chain {
    Chain::from_main("leaf middle plain")
}

/// The frames of `calls recurse=DEPTH` inside `recurse`, innermost first.
pub fn recursion(depth: usize) -> Vec<&'static str> {
    let turns = (0..depth)
        .rev()
        .map(|level| ["ping", "pong", "pung"][level % 3]);
    ["leaf"].into_iter().chain(turns).collect()
}

/// Names a test after its function: `test!("walk", deep)` is `walk.deep`.
macro_rules! test {
    ($suite:literal, $function:ident) => {
        ustack_ktap::Test::new(concat!($suite, ".", stringify!($function)), $function)
    };
}
pub(crate) use test;
