// SPDX-License-Identifier: GPL-2.0
//! Checks on folded stacks.

use std::collections::BTreeMap;

use ustack_ktap::{ensure, ensure_eq, Outcome};

use crate::shell::{run, Ran};

/// What a spin of the test program must at least give. It lasts 250 ms of CPU time.
pub const SOME: u64 = 10;

#[derive(Debug, PartialEq, Eq)]
pub struct Folded(pub BTreeMap<String, u64>);

impl Folded {
    /// Lines that do not end in a number, such as a program's own output, are skipped.
    pub fn parse(text: &str) -> Outcome<Self> {
        let mut paths = BTreeMap::new();
        for (path, weight) in text.lines().filter_map(|line| line.rsplit_once(' ')) {
            let Ok(weight) = weight.parse() else { continue };
            ensure!(weight != 0, "{path} has no weight");
            ensure!(
                paths.insert(path.to_owned(), weight).is_none(),
                "{path} comes twice"
            );
        }
        Ok(Self(paths))
    }

    /// Runs a script that prints folded samples, and checks that none of them is dropped.
    pub fn of(script: &str) -> Outcome<(Self, Ran)> {
        let ran = run(script)?;
        let folded = Self::parse(&ran.out)?;
        ensure!(!folded.0.is_empty(), "`{script}` took no samples");
        ensure_eq!(folded.weight(""), ran.taken()?);
        Ok((folded, ran))
    }

    /// The weight of the paths that have `frames` in a row. A frame `*` matches any one.
    pub fn weight(&self, frames: &str) -> u64 {
        let wanted: Vec<_> = frames.split_terminator(';').collect();
        let is_match = |run: &[&str]| {
            run.iter()
                .zip(&wanted)
                .all(|(frame, want)| frame == want || *want == "*")
        };
        let has = |path: &str| {
            wanted.is_empty()
                || path
                    .split(';')
                    .collect::<Vec<_>>()
                    .windows(wanted.len())
                    .any(is_match)
        };
        self.0
            .iter()
            .filter(|(path, _)| has(path))
            .map(|(_, weight)| weight)
            .sum()
    }

    /// A good number of samples have `frames`, and no other path leads to their last one.
    pub fn has_only(&self, frames: &str) -> Outcome {
        let last = frames.rsplit(';').next().unwrap_or_default();
        let (weight, all) = (self.weight(frames), self.weight(last));
        ensure!(
            weight >= SOME && weight == all,
            "{frames} has {weight} of {all} in {:#?}",
            self.0
        );
        Ok(())
    }

    pub fn has(&self, frames: &str) -> Outcome {
        ensure!(
            self.weight(frames) >= SOME,
            "{frames} is rare or missing in {:#?}",
            self.0
        );
        Ok(())
    }
}

/// The path from the entry point to `main`, in a program with this name.
pub fn start_of(comm: &str) -> String {
    format!("{comm};_start;__libc_start_main;*;main")
}
