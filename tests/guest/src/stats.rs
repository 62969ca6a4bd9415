// SPDX-License-Identifier: GPL-2.0
//! The unwinder's counters.

use std::collections::BTreeMap;

use ustack_ktap::{Context, Outcome};

use crate::stack::End;

const PATH: &str = "/sys/kernel/debug/unwind_user/stats";

/// The counters at one moment, or their growth between two.
#[derive(Clone, Debug)]
pub struct Stats(BTreeMap<String, u64>);

impl Stats {
    /// Reads the counters.
    pub fn read() -> Outcome<Self> {
        let text = std::fs::read_to_string(PATH).context(PATH)?;
        let counter = |line: &str| {
            let (name, value) = line
                .split_once(' ')
                .context(format_args!("value in {line:?}"))?;
            Ok((name.to_owned(), value.parse().context(line)?))
        };
        text.lines().map(counter).collect::<Outcome<_>>().map(Self)
    }

    /// How much each counter has grown since `self` was read.
    pub fn growth(&self) -> Outcome<Self> {
        let mut now = Self::read()?;
        for (name, value) in &mut now.0 {
            *value = value
                .checked_sub(self.get(name)?)
                .context(format_args!("growth of {name}"))?;
        }
        Ok(now)
    }

    /// One counter. An unknown name is an error, not zero.
    pub fn get(&self, name: &str) -> Outcome<u64> {
        self.0
            .get(name)
            .copied()
            .context(format_args!("{name} in {PATH}"))
    }

    /// The walks that ended for this reason.
    pub fn ended(&self, end: End) -> Outcome<u64> {
        self.get(&format!("end_{}", end.name()))
    }
}
