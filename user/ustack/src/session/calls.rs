// SPDX-License-Identifier: MIT
//! Pairs calls with their returns, for [`Timing::Latency`](super::Timing::Latency).

use rustc_hash::FxHashMap;

use super::join::Sample;
use super::state::Session;
use super::waits::{has_shared_id, Wait};
use crate::perf::record::Origin;

/// Counts of times, in steps of 1, 2, 5, 10, 20 and so on nanoseconds.
#[derive(Clone, Debug, Default)]
pub struct Histogram(Vec<u64>);

impl Histogram {
    fn start_of(bucket: usize) -> u64 {
        let Some(step) = bucket.checked_sub(1) else {
            return 0;
        };
        10u64
            .saturating_pow(step as u32 / 3)
            .saturating_mul([1, 2, 5][step % 3])
    }

    fn add(&mut self, time: u64) {
        let bucket = (0..60)
            .take_while(|&bucket| Self::start_of(bucket + 1) <= time)
            .count();
        self.0.resize(self.0.len().max(bucket + 1), 0);
        self.0[bucket] += 1;
    }

    /// The times and the count of each bucket, from the first that has any to the last.
    pub fn buckets(&self) -> impl Iterator<Item = (std::ops::Range<u64>, u64)> + '_ {
        let used = self
            .0
            .iter()
            .enumerate()
            .skip_while(|(_, &count)| count == 0);
        used.map(|(bucket, &count)| (Self::start_of(bucket)..Self::start_of(bucket + 1), count))
    }
}

#[derive(Default)]
pub(super) struct Calls {
    /// Each thread's, outermost first. Idle tasks are told apart by their CPUs.
    open: FxHashMap<(u32, Option<u32>), Vec<Wait>>,
    pub histograms: FxHashMap<String, Histogram>,
}

fn thread(origin: Origin) -> (u32, Option<u32>) {
    (origin.tid, has_shared_id(origin).then_some(origin.cpu))
}

impl Calls {
    pub fn begin(&mut self, origin: Origin, sample: Sample) {
        let since = origin.time;
        self.open
            .entry(thread(origin))
            .or_default()
            .push(Wait { since, sample });
    }

    pub fn open(&mut self, origin: Origin) -> impl Iterator<Item = &mut Sample> {
        let calls = self.open.get_mut(&thread(origin)).into_iter().flatten();
        calls.map(|call| &mut call.sample)
    }

    /// Both return how many calls were open.
    pub fn forget(&mut self, tid: u32) -> u64 {
        self.open
            .remove(&(tid, None))
            .map_or(0, |calls| calls.len() as u64)
    }

    pub fn abandon(&mut self) -> u64 {
        self.open.drain().map(|(_, calls)| calls.len() as u64).sum()
    }
}

impl Session {
    pub(super) fn end_call(&mut self, origin: Origin, event: usize) {
        let Some(open) = self.calls.open.get_mut(&thread(origin)) else {
            return;
        };
        let event_of = |call: &Wait| &self.events[call.sample.context.event as usize];
        let function = self.events[event].function().0;
        let Some(depth) = open
            .iter()
            .rposition(|call| event_of(call).function().0 == function)
        else {
            return;
        };
        // Whatever it called and is still open was left by an exception or a long jump.
        self.unfinished_waits += open.drain(depth + 1..).count() as u64;
        let Some(call) = open.pop().filter(|_| self.taken < self.sample_limit) else {
            return;
        };
        let histogram = self.calls.histograms.entry(event_of(&call).name.clone());
        let sample = call.end(origin.time);
        histogram.or_default().add(sample.stat.total);
        self.join(origin.tid, sample);
    }
}
