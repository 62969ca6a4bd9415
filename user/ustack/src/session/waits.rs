// SPDX-License-Identifier: MIT
//! Pairs the beginning of a wait with its end, and weighs the first sample by the time between.

use rustc_hash::FxHashMap;

use super::join::Sample;
use crate::perf::record::Origin;
use crate::profile::Stat;

pub(super) struct Wait {
    pub since: u64,
    pub sample: Sample,
}

impl Wait {
    pub fn end(mut self, time: u64) -> Sample {
        self.sample.stat = Stat::of(time.saturating_sub(self.since));
        self.sample
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Contender {
    tid: u32,
    /// Every CPU's idle task has thread id 0.
    idle_cpu: Option<u32>,
    lock: u64,
}

impl Contender {
    fn new(origin: Origin, lock: u64) -> Self {
        let idle_cpu = has_shared_id(origin).then_some(origin.cpu);
        Self {
            tid: origin.tid,
            idle_cpu,
            lock,
        }
    }
}

/// True of idle tasks, and of tasks so far into their exit that they have no id.
pub(super) fn has_shared_id(origin: Origin) -> bool {
    origin.tid == 0 || origin.tid == u32::MAX
}

#[derive(Default)]
pub(super) struct Waits {
    locks: FxHashMap<Contender, Wait>,
    blocked: FxHashMap<u32, Wait>,
}

impl Waits {
    /// A mutex begins when it spins and again when it sleeps. The wait runs from the first.
    pub fn begin_lock(&mut self, origin: Origin, lock: u64, sample: Sample) {
        let wait = Wait {
            since: origin.time,
            sample,
        };
        self.locks
            .entry(Contender::new(origin, lock))
            .or_insert(wait);
    }

    pub fn end_lock(&mut self, origin: Origin, lock: u64) -> Option<Sample> {
        Some(
            self.locks
                .remove(&Contender::new(origin, lock))?
                .end(origin.time),
        )
    }

    pub fn block(&mut self, origin: Origin, sample: Sample) {
        if !has_shared_id(origin) {
            self.blocked.insert(
                origin.tid,
                Wait {
                    since: origin.time,
                    sample,
                },
            );
        }
    }

    pub fn switch(&mut self, origin: Origin, out: bool, preempted: bool) -> Option<Sample> {
        if !out {
            return Some(self.blocked.remove(&origin.tid)?.end(origin.time));
        }
        if preempted {
            self.forget_blocked(origin.tid);
        }
        None
    }

    pub fn forget_blocked(&mut self, tid: u32) {
        self.blocked.remove(&tid);
    }

    pub fn wake_all(&mut self, time: u64) -> Vec<(u32, Sample)> {
        self.blocked
            .drain()
            .filter(|(_, wait)| wait.since <= time)
            .map(|(tid, wait)| (tid, wait.end(time)))
            .collect()
    }

    /// Ends the waits of the tasks that are asleep on a lock at `time`.
    pub fn end_sleeping_locks(&mut self, time: u64) -> Vec<(u32, Sample)> {
        let sleeps = |_: &Contender, wait: &mut Wait| {
            let lock = wait.sample.context.lock;
            wait.since < time && lock.is_some_and(|lock| !lock.kind.spins())
        };
        self.locks
            .extract_if(sleeps)
            .map(|(contender, wait)| (contender.tid, wait.end(time)))
            .collect()
    }

    /// Returns how many lock waits were open. A blocked thread needs no such care: if its
    /// wake-up is lost, its next sample replaces the wait.
    pub fn abandon_locks(&mut self) -> u64 {
        self.locks.drain().count() as u64
    }
}
