// SPDX-License-Identifier: MIT
//! Shares out each thread's elapsed time among its samples, for [`Timing::Wall`](super::Timing::Wall).
//!
//! Context switches say exactly how long a thread was in each state. Time off the CPU goes to the
//! stack with which it left, and time on it to the next sample of the clock.

use rustc_hash::FxHashMap;

use super::event::{Event, BLOCKED, PREEMPTED, RUNNING};
use super::join::Sample;
use super::state::Session;
use super::waits::has_shared_id;
use crate::perf::record::{self, Details, Origin};
use crate::profile::{Fate, Stat};

pub(super) type Clocks = FxHashMap<u32, Clock>;

#[derive(Default)]
pub(super) struct Clock {
    /// The thread, and the time up to which it is accounted for.
    at: Origin,
    cgroup: u64,
    /// The time that it has run since its last sample.
    unclaimed: u64,
    /// `None` while it runs.
    waiting: Option<&'static str>,
    /// Taken as it left its CPU.
    sample: Option<Sample>,
}

impl Clock {
    fn advance(&mut self, to: Origin) -> u64 {
        let before = self.at.time;
        self.at = Origin {
            time: to.time.max(before),
            ..to
        };
        self.at.time - before
    }

    /// A thread that makes a record is running, whatever was thought before.
    fn run_until(&mut self, origin: Origin) {
        self.unclaimed = self.advance(origin).saturating_add(self.unclaimed);
        if self.waiting.take().is_some() {
            self.sample = None;
        }
    }
}

impl Session {
    fn running_clock(&mut self, origin: Origin, sample: Option<&Sample>) -> Option<&mut Clock> {
        (!has_shared_id(origin)).then_some(())?;
        let clock = self.clocks.entry(origin.tid).or_insert_with(|| Clock {
            at: origin,
            ..Clock::default()
        });
        clock.run_until(origin);
        clock.cgroup = sample.map_or(0, |sample| sample.context.cgroup);
        Some(clock)
    }

    /// `sample` is `None` if it is filtered out.
    pub(super) fn tick(&mut self, origin: Origin, sample: Option<Sample>) {
        if let Some(clock) = self.running_clock(origin, sample.as_ref()) {
            let time = std::mem::take(&mut clock.unclaimed);
            self.account(origin.tid, RUNNING, time, sample);
        }
    }

    pub(super) fn leave_cpu(&mut self, origin: Origin, sample: Option<Sample>) {
        if let Some(clock) = self.running_clock(origin, sample.as_ref()) {
            clock.sample = sample;
        }
    }

    /// Switches can be those of the whole machine. Only threads that were sampled have a clock.
    pub(super) fn switch_clock(&mut self, origin: Origin, out: bool, preempted: bool) {
        let Some(clock) = self.clocks.get_mut(&origin.tid) else {
            return;
        };
        if out {
            clock.run_until(origin);
            clock.waiting = Some(if preempted { PREEMPTED } else { BLOCKED });
        } else if let Some(state) = clock.waiting.take() {
            let (at, cgroup) = (clock.at, clock.cgroup);
            let (time, sample) = (clock.advance(origin), clock.sample.take());
            let sample = sample.or_else(|| self.without_stack(at, cgroup));
            self.account(origin.tid, state, time, sample);
        }
    }

    pub(super) fn start_clock_of_child(&mut self, pid: u32, tid: u32, parent_tid: u32) {
        if let Some(parent) = self.clocks.get(&parent_tid) {
            let clock = Clock {
                at: Origin {
                    pid,
                    tid,
                    cpu: parent.at.cpu,
                    time: self.now,
                },
                cgroup: parent.cgroup,
                waiting: Some(PREEMPTED),
                ..Clock::default()
            };
            self.clocks.insert(tid, clock);
        }
    }

    pub(super) fn stop_clock(&mut self, tid: u32, time: u64) {
        let Some(end) = self
            .clocks
            .get(&tid)
            .map(|clock| Origin { time, ..clock.at })
        else {
            return;
        };
        self.switch_clock(end, false, false);
        if let Some(mut clock) = self.clocks.remove(&tid) {
            clock.run_until(end);
            let sample = self.without_stack(end, clock.cgroup);
            self.account(tid, RUNNING, clock.unclaimed, sample);
        }
    }

    /// A thread that calls `exec` takes over its process's id, and its own gets no exit record.
    pub(super) fn stop_other_clocks(&mut self, pid: u32, tid: u32) {
        let others = self.clocks.values().map(|clock| clock.at);
        for other in Vec::from_iter(others.filter(|other| other.pid == pid && other.tid != tid)) {
            self.stop_clock(other.tid, self.now);
        }
    }

    pub(super) fn stop_clocks(&mut self, time: u64) {
        for tid in Vec::from_iter(self.clocks.keys().copied()) {
            self.stop_clock(tid, time);
        }
    }

    fn without_stack(&mut self, origin: Origin, cgroup: u64) -> Option<Sample> {
        let sample = record::Sample {
            origin,
            cgroup,
            ..record::Sample::default()
        };
        let mut sample = self.resolve(0, &sample, &Details::default())?;
        sample.context.fate = Fate::KernelOnly;
        Some(sample)
    }

    fn account(&mut self, tid: u32, state: &str, time: u64, sample: Option<Sample>) {
        debug_assert!(self.is_wall());
        let Some(mut sample) = sample.filter(|_| time != 0) else {
            return;
        };
        let known = self.events.iter().position(|event| event.name == state);
        let event = known.unwrap_or_else(|| {
            self.events.push(Event {
                name: state.into(),
                ..Event::default()
            });
            self.events.len() - 1
        });
        (sample.context.event, sample.stat) = (event as u32, Stat::of(time));
        self.join(tid, sample);
    }
}
