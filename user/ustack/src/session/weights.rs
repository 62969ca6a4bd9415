// SPDX-License-Identifier: MIT
//! How many events each sample stands for.

use rustc_hash::FxHashMap;

use crate::perf::record::Details;
use crate::profile::Stat;

#[derive(Clone, Copy)]
enum Periods {
    Equal(u64),
    Varied,
}

#[derive(Default)]
pub(crate) struct Weights {
    /// For each id, its event, and whether each thread has a count of its own.
    pub ids: FxHashMap<u64, (usize, bool)>,
    last_counts: FxHashMap<(u64, Option<u32>), u64>,
    periods: Vec<Option<Periods>>,
}

impl Weights {
    /// A sample that reads its group stands for what each member counted since the last one.
    pub fn of_members(&mut self, tid: u32, details: &Details) -> Vec<(usize, u64)> {
        let weigh = |(id, count): (u64, u64)| {
            let &(event, by_thread) = self.ids.get(&id)?;
            let last = self
                .last_counts
                .insert((id, by_thread.then_some(tid)), count);
            // A count that went down is that of a new thread with the same id.
            let period = count.checked_sub(last.unwrap_or(0)).unwrap_or(count);
            (period != 0).then_some((event, period))
        };
        details.counts().filter_map(weigh).collect()
    }

    pub fn note(&mut self, event: usize, period: u64) {
        self.periods.resize(self.periods.len().max(event + 1), None);
        self.periods[event] = Some(match self.periods[event] {
            Some(Periods::Equal(known)) if known != period => Periods::Varied,
            known => known.unwrap_or(Periods::Equal(period)),
        });
    }

    pub fn fixed_period(&self, event: usize) -> Option<u64> {
        match self.periods.get(event)? {
            Some(Periods::Equal(period)) => Some(*period),
            _ => None,
        }
    }

    /// Samples of equal period have the same shares if each weighs 1, which is easier to read.
    pub fn simplify(&self, event: usize, stat: Stat) -> Stat {
        match self.fixed_period(event) {
            Some(_) => Stat {
                count: stat.count,
                total: stat.count,
                ..Stat::of(1)
            },
            None => stat,
        }
    }
}
