// SPDX-License-Identifier: MIT
//! What a session holds.

use rustc_hash::{FxHashMap, FxHashSet};

use super::calls::{Calls, Histogram};
use super::event::{Event, Mode, Timing};
use super::futex::Futexes;
use super::join::{Joiner, Moment, Occurrence};
use super::narrow::Narrow;
use super::skid::Skid;
use super::tasks::Tasks;
use super::waits::Waits;
use super::wall::Clocks;
use super::weights::Weights;
use crate::perf::journal::Journal;
use crate::profile::{Context, FrameId, Stat, Tables};

pub struct Session {
    pub mode: Mode,
    pub(crate) timing: Option<Timing>,
    pub tables: Tables,
    pub events: Vec<Event>,
    /// Keep only samples from these cgroups and those below them. Empty keeps all.
    pub cgroup_filter: Vec<String>,
    pub narrow: Narrow,
    /// Keep no samples from this process.
    pub ignored_pid: Option<u32>,
    /// An expression in ftrace's syntax, which the kernel applies to each recorded tracepoint.
    pub event_filter: Option<String>,
    /// Do not defer stacks if the kernel can walk them at once, so that a task which stays blocked
    /// has one.
    pub needs_blocked_stacks: bool,
    /// Count only waits for these types of lock, in which `*` matches any text. Empty stands for
    /// all but those that are [no locks](crate::locks::Kind::is_lock).
    pub lock_types: Vec<String>,
    /// The waits of other types.
    pub unwanted_waits: u64,
    /// Take no more samples than this.
    pub sample_limit: u64,
    /// Samples taken. The counts of [`Session::counts`] always add up to this.
    pub taken: u64,
    /// Records that the kernel dropped, of any kind.
    pub lost: u64,
    pub malformed: u64,
    /// Waits whose end was not seen, and which therefore are not counted.
    pub unfinished_waits: u64,
    /// Things that the user should know about the result, one line each.
    pub notices: Vec<String>,
    /// If set, each sample is also kept here, and memory grows with their number.
    pub timeline: Option<Vec<Moment>>,
    /// If set, a recorder also keeps its records here.
    pub journal: Option<Journal>,
    pub(crate) live: bool,
    /// The walks that the kernel reported, and those of them in which it guessed a frame.
    pub(crate) walks: u64,
    pub(crate) walks_with_guesses: u64,
    pub(crate) saw_cookie: bool,
    pub(crate) saw_inline_stack: bool,
    /// How often the kernel paused an event that fired too fast.
    pub(crate) throttled: u64,
    /// Keep only samples from these processes and their new descendants.
    pub(crate) pid_filter: Option<FxHashSet<u32>>,
    pub(crate) weights: Weights,
    /// The same losses may also be in `lost`.
    pub(super) lost_samples: u64,
    /// The times of the first sample and the last.
    pub(super) span: Option<(u64, u64)>,
    pub(super) skid: Skid,
    pub(super) counts: FxHashMap<Context, Stat>,
    pub(super) occurrences: Vec<(Context, Occurrence)>,
    pub(super) tasks: Tasks,
    pub(super) joiner: Joiner,
    pub(super) waits: Waits,
    pub(super) clocks: Clocks,
    pub(super) futexes: Futexes,
    pub(super) calls: Calls,
    pub(super) scratch: Vec<FrameId>,
    pub(super) now: u64,
}

impl Session {
    pub fn timed(timing: Timing) -> Self {
        Self {
            timing: Some(timing),
            needs_blocked_stacks: timing == Timing::Wall,
            ..Self::new(Mode::OffCpu)
        }
    }

    pub fn is_wall(&self) -> bool {
        self.timing == Some(Timing::Wall)
    }

    /// Whether it times the threads that are off their CPUs.
    pub fn follows_switches(&self) -> bool {
        self.mode == Mode::OffCpu && self.timing != Some(Timing::Latency)
    }

    pub fn new(mode: Mode) -> Self {
        Self {
            mode,
            timing: None,
            tables: Tables::default(),
            events: Vec::new(),
            cgroup_filter: Vec::new(),
            narrow: Narrow::default(),
            ignored_pid: None,
            event_filter: None,
            needs_blocked_stacks: mode == Mode::OffCpu,
            lock_types: Vec::new(),
            unwanted_waits: 0,
            futexes: Futexes::default(),
            calls: Calls::default(),
            sample_limit: u64::MAX,
            taken: 0,
            lost: 0,
            malformed: 0,
            unfinished_waits: 0,
            notices: Vec::new(),
            timeline: None,
            journal: None,
            clocks: Clocks::default(),
            live: false,
            walks: 0,
            walks_with_guesses: 0,
            saw_cookie: false,
            saw_inline_stack: false,
            throttled: 0,
            pid_filter: None,
            weights: Weights::default(),
            lost_samples: 0,
            span: None,
            skid: Skid::default(),
            counts: FxHashMap::default(),
            occurrences: Vec::new(),
            tasks: Tasks::default(),
            joiner: Joiner::default(),
            waits: Waits::default(),
            scratch: Vec::new(),
            now: 0,
        }
    }

    /// Every sample taken so far, including those that still wait for their stack.
    pub fn counts(&self) -> impl Iterator<Item = (&Context, Stat)> {
        let waiting = self
            .joiner
            .waiting()
            .map(|sample| (&sample.context, sample.stat));
        self.counts
            .iter()
            .map(|(context, &stat)| (context, stat))
            .chain(waiting)
            .map(|(context, stat)| (context, self.weights.simplify(context.event as usize, stat)))
    }

    /// Starts counting afresh. Samples that still wait for their stack stay.
    pub fn reset_counts(&mut self) {
        self.taken -= self.counts.drain().map(|(_, stat)| stat.count).sum::<u64>();
        self.timeline.iter_mut().for_each(Vec::clear);
    }

    /// The number of events that each sample of this event stands for, if that is always the same.
    pub fn fixed_period(&self, event: usize) -> Option<u64> {
        self.weights.fixed_period(event)
    }

    /// The nanoseconds from the first sample to the last.
    pub fn duration(&self) -> u64 {
        self.span
            .map_or(0, |(first, last)| last.saturating_sub(first))
    }

    /// For each futex wait whose waker was seen: the waiter, the waker and the time waited.
    pub fn wakers(&self) -> impl Iterator<Item = (&Context, &Context, Stat)> {
        self.futexes
            .pairs
            .iter()
            .map(|((waiter, waker), &stat)| (waiter, waker, stat))
    }

    /// How long the calls of the event with this name took, with [`Timing::Latency`].
    pub fn latencies(&self, event: &str) -> Option<&Histogram> {
        self.calls.histograms.get(event)
    }

    /// Notes the time of a record that does not carry it itself.
    pub(crate) fn advance(&mut self, time: u64) {
        self.now = self.now.max(time);
    }

    /// The traced events that got their stacks since the last call.
    pub fn take_occurrences(&mut self) -> Vec<(Context, Occurrence)> {
        std::mem::take(&mut self.occurrences)
    }
}
