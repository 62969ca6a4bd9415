// SPDX-License-Identifier: MIT
//! Follows records in time order, and counts samples once their user stacks are known.

mod event;
mod join;
mod tasks;
mod waits;

use std::fs::File;

use rustc_hash::FxHashMap;

use crate::address::RuntimeAddress;
use crate::live::cgroups;
use crate::perf::bytes::words;
use crate::perf::record::{self, Mmap, Origin, Record};
use crate::profile::{Context, Fate, Frame, FrameId, Lock, StackId, Stat, Tables};
use crate::text::printable;
pub use event::Event;
use event::Role;
use join::{Joiner, Walk};
use tasks::Tasks;
use waits::Waits;

/// What a sample stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Count,
    /// Like `Count`, and each event is also kept for [`Session::take_occurrences`].
    Trace,
    /// The time for which a thread was blocked.
    OffCpu,
    /// The time for which a thread waited for a kernel lock.
    Locks {
        by_address: bool,
    },
}

impl Mode {
    pub fn weighs_time(self) -> bool {
        matches!(self, Self::OffCpu | Self::Locks { .. })
    }
}

/// A single traced event.
pub struct Occurrence {
    pub origin: Origin,
    pub fields: String,
}

/// A sample on its way to being counted.
struct Sample {
    context: Context,
    stat: Stat,
    cookie: Option<u64>,
    occurrence: Option<Box<Occurrence>>,
}

pub struct Session {
    pub mode: Mode,
    pub tables: Tables,
    pub events: Vec<Event>,
    /// Keep only samples from these cgroups and those below them. Empty keeps all.
    pub cgroup_filter: Vec<String>,
    /// Keep no samples from this process.
    pub ignored_pid: Option<u32>,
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
    pub(crate) live: bool,
    pub(crate) saw_cookie: bool,
    pub(crate) saw_inline_stack: bool,
    counts: FxHashMap<Context, Stat>,
    occurrences: Vec<(Context, Occurrence)>,
    tasks: Tasks,
    joiner: Joiner,
    waits: Waits,
    scratch: Vec<FrameId>,
    now: u64,
}

impl Session {
    pub fn new(mode: Mode) -> Self {
        Self {
            mode,
            tables: Tables::default(),
            events: Vec::new(),
            cgroup_filter: Vec::new(),
            ignored_pid: None,
            sample_limit: u64::MAX,
            taken: 0,
            lost: 0,
            malformed: 0,
            unfinished_waits: 0,
            notices: Vec::new(),
            live: false,
            saw_cookie: false,
            saw_inline_stack: false,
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
    }

    /// The traced events that got their stacks since the last call.
    pub fn take_occurrences(&mut self) -> Vec<(Context, Occurrence)> {
        std::mem::take(&mut self.occurrences)
    }

    /// Takes the next record, which `self.events[event]` made.
    pub fn feed(&mut self, event: usize, record: Record) {
        match record {
            Record::Sample(sample) => self.sample(event, &sample),
            Record::UserStack {
                origin,
                cookie,
                frames,
            } => self.user_stack(origin, cookie, frames),
            Record::Mmap(mmap) => self.map(mmap, None),
            Record::Comm {
                pid,
                tid,
                name,
                exec,
            } => self.tasks.rename(pid, tid, name, exec),
            Record::Fork {
                pid,
                tid,
                parent_pid,
                parent_tid,
            } => {
                self.forget_thread(tid);
                self.tasks.fork(pid, tid, parent_pid, parent_tid);
            }
            Record::Exit { pid, tid } => {
                for tid in self.tasks.exit(pid, tid, self.now) {
                    self.forget_thread(tid);
                }
            }
            Record::Switch {
                origin,
                out,
                preempted,
            } => {
                self.now = origin.time;
                if let Some(sample) = self.waits.switch(origin, out, preempted) {
                    self.join(origin.tid, sample);
                }
            }
            Record::Cgroup { id, path } => _ = self.tables.cgroups.insert(id, printable(path)),
            Record::Lost(count) => {
                self.lost = self.lost.saturating_add(count);
                // A wait whose end was lost would be paired with some later end.
                self.unfinished_waits += self.waits.abandon_locks();
            }
            Record::Other => {}
        }
    }

    /// Notes a mapping. `file` is the mapped file, if it was opened while that was possible.
    pub fn map(&mut self, mmap: Mmap, file: Option<File>) {
        if mmap.in_kernel {
            return self.tables.kernel.note_mapping(&mmap);
        }
        let module =
            self.tables
                .modules
                .add(mmap.path, mmap.identity, mmap.mapping.end.0 > 1 << 32, file);
        self.tasks.map(mmap.pid, mmap.mapping, module);
    }

    /// Counts one sample whose stacks are already known.
    pub fn add(&mut self, context: Context) {
        self.taken += 1;
        self.counts.entry(context).or_default().add(Stat::of(1));
    }

    /// Ends the recording at `time`, or else at its last record. No further stack will come.
    pub fn finish(&mut self, time: Option<u64>) {
        for (tid, sample) in self.waits.wake_all(time.unwrap_or(self.now)) {
            self.join(tid, sample);
        }
        self.unfinished_waits += self.waits.abandon_locks();
        self.joiner.forget_all();
        self.collect();
    }

    fn sample(&mut self, index: usize, sample: &record::Sample) {
        let Some(event) = self.events.get(index) else {
            return;
        };
        let origin = sample.origin;
        self.now = origin.time;
        let field = |name| event.format.as_ref()?.integer(name, sample.raw);
        match event.role(self.mode, self.live) {
            Role::Ignored => {}
            Role::WalkEnd => match (field("cookie"), field("frames"), field("end")) {
                (Some(cookie), Some(frames), Some(end)) => {
                    self.joiner.note_walk(
                        origin.tid,
                        Walk {
                            cookie,
                            frames,
                            end,
                        },
                    );
                }
                _ => self.malformed += 1,
            },
            Role::Counted => {
                if let Some(sample) = self.resolve(index, sample) {
                    self.join(origin.tid, sample);
                }
            }
            // A dead task leaves its CPU once more, and is not blocked.
            Role::SwitchOut if self.tasks.has_exited(origin.tid) => {}
            Role::SwitchOut => {
                if let Some(sample) = self.resolve(index, sample) {
                    self.waits.block(origin, sample);
                }
            }
            Role::LockBegin => {
                let (Some(address), Some(flags)) = (field("lock_addr"), field("flags")) else {
                    return self.malformed += 1;
                };
                let Some(mut sample) = self.resolve(index, sample) else {
                    return;
                };
                let by_address = self.mode == Mode::Locks { by_address: true };
                sample.context.lock = Some(Lock {
                    address: RuntimeAddress(if by_address { address } else { 0 }),
                    kind: crate::locks::Kind::from_flags(flags),
                });
                self.waits.begin_lock(origin, address, sample);
            }
            Role::LockEnd => {
                let address = field("lock_addr");
                if let Some(sample) = address.and_then(|lock| self.waits.end_lock(origin, lock)) {
                    self.join(origin.tid, sample);
                }
            }
        }
    }

    /// Replaces runtime addresses while the mappings are current. `None` if it is filtered out.
    fn resolve(&mut self, index: usize, sample: &record::Sample) -> Option<Sample> {
        let (origin, chain) = (sample.origin, &sample.chain);
        if self.ignored_pid == Some(origin.pid) || !self.wants_cgroup(sample.cgroup) {
            return None;
        }
        let ip = sample.ip.map(|ip| ip.0.to_le_bytes());
        let ip = ip.as_ref().map_or(&[][..], |ip| ip);
        let (mut kernel, mut user) = (chain.kernel, chain.user);
        let sampled = if sample.in_user_mode {
            &mut user
        } else {
            &mut kernel
        };
        if sampled.is_empty() {
            *sampled = ip;
        }
        let (kernel, user) = (
            self.kernel_stack(kernel),
            self.place_user_frames(origin.pid, user),
        );

        let event = &self.events[index];
        let fate = match (chain.cookie, chain.user.len() / 8) {
            (Some(_), _) => Fate::Pending,
            (None, 0) if !event.user_stacks => Fate::NotRecorded,
            (None, 0) if sample.in_user_mode => Fate::Missing,
            (None, 0) => Fate::KernelOnly,
            (None, depth) if event.defers => {
                let is_full = depth + chain.kernel.len() / 8 >= event.max_stack;
                self.joiner.fate_of_inline(origin.tid, depth, is_full)
            }
            (None, _) => Fate::Unjudged,
        };
        self.saw_cookie |= chain.cookie.is_some();
        self.saw_inline_stack |= !chain.user.is_empty();
        let occurrence = (self.mode == Mode::Trace).then(|| {
            let fields = event
                .format
                .as_ref()
                .map(|format| format.describe(sample.raw));
            Box::new(Occurrence {
                origin,
                fields: fields.unwrap_or_default(),
            })
        });
        let context = Context {
            event: index as u32,
            thread: self.tasks.thread(origin.pid, origin.tid, &mut self.tables),
            cgroup: sample.cgroup,
            kernel,
            user,
            fate,
            lock: None,
        };
        Some(Sample {
            context,
            stat: Stat::of(1),
            cookie: chain.cookie,
            occurrence,
        })
    }

    fn wants_cgroup(&mut self, id: u64) -> bool {
        let known = &mut self.tables.cgroups;
        if self.live && id != 0 && !known.contains_key(&id) {
            known.extend(cgroups::scan());
            known.entry(id).or_insert_with(|| cgroups::unnamed(id));
        }
        let is_below = |path: &String| {
            self.cgroup_filter
                .iter()
                .any(|top| cgroups::contains(top, path))
        };
        self.cgroup_filter.is_empty() || known.get(&id).is_some_and(is_below)
    }

    fn kernel_stack(&mut self, frames: &[u8]) -> StackId {
        let intern = |address| {
            self.tables
                .frames
                .intern(Frame::Kernel(RuntimeAddress(address)))
        };
        self.scratch.clear();
        self.scratch.extend(words(frames).map(intern));
        self.tables.stacks.intern_ref(&self.scratch[..])
    }

    fn place_user_frames(&mut self, pid: u32, frames: &[u8]) -> StackId {
        self.scratch.clear();
        self.tasks.place(
            pid,
            words(frames),
            &mut self.tables,
            self.live,
            &mut self.scratch,
        );
        self.tables.stacks.intern_ref(&self.scratch[..])
    }

    fn user_stack(&mut self, origin: Origin, cookie: u64, frames: &[u8]) {
        if self.ignored_pid == Some(origin.pid) {
            return;
        }
        let stack = self.place_user_frames(origin.pid, frames);
        self.joiner
            .deliver(origin.tid, cookie, stack, frames.len() / 8);
        self.collect();
    }

    fn join(&mut self, tid: u32, sample: Sample) {
        if self.taken == self.sample_limit {
            return;
        }
        self.taken += 1;
        self.joiner.push(tid, sample);
        self.collect();
    }

    fn forget_thread(&mut self, tid: u32) {
        self.waits.forget_blocked(tid);
        self.joiner.forget(tid);
        self.collect();
    }

    fn collect(&mut self) {
        for sample in self.joiner.finished.drain(..) {
            self.counts
                .entry(sample.context)
                .or_default()
                .add(sample.stat);
            self.occurrences
                .extend(sample.occurrence.map(|one| (sample.context, *one)));
        }
    }
}
