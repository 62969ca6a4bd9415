// SPDX-License-Identifier: GPL-2.0
//! The unwinder's counters, and other files of `name value` lines.

use std::collections::BTreeMap;
use std::path::PathBuf;

use ustack_ktap::{Context, Outcome};

use crate::stack::End;

/// The counters at one moment, or their growth between two.
#[derive(Clone, Debug)]
pub struct Stats {
    path: PathBuf,
    pub counters: BTreeMap<String, u64>,
}

impl Stats {
    /// Reads the unwinder's counters.
    pub fn read() -> Outcome<Self> {
        Self::of("/sys/kernel/debug/unwind_user/stats".into())
    }

    /// Reads those of any file.
    pub fn of(path: PathBuf) -> Outcome<Self> {
        let text = std::fs::read_to_string(&path).context(path.display())?;
        let counter = |line: &str| {
            let (name, value) = line.split_once(' ').context(line)?;
            Ok((name.to_owned(), value.parse().context(line)?))
        };
        let counters = text.lines().map(counter).collect::<Outcome<_>>()?;
        Ok(Self { path, counters })
    }

    /// How much each counter has grown since `self` was read.
    pub fn growth(&self) -> Outcome<Self> {
        let mut now = Self::of(self.path.clone())?;
        for (name, value) in &mut now.counters {
            *value = value
                .checked_sub(self.get(name)?)
                .context(format_args!("growth of {name}"))?;
        }
        Ok(now)
    }

    /// One counter. An unknown name is an error, not zero.
    pub fn get(&self, name: &str) -> Outcome<u64> {
        let value = self.counters.get(name).copied();
        value.context(format_args!("{name} in {}", self.path.display()))
    }

    /// The sum of several.
    pub fn sum(&self, names: &[&str]) -> Outcome<u64> {
        names.iter().map(|name| self.get(name)).sum()
    }

    /// The walks that ended for this reason.
    pub fn ended(&self, end: End) -> Outcome<u64> {
        self.get(&format!("end_{}", end.name()))
    }
}
