// SPDX-License-Identifier: MIT
//! Turns a sample's addresses into frames, and gives it the part that its event has in the mode.

use super::event::{Mode, Role};
use super::futex;
use super::join::{Moment, Occurrence, Sample, Walk};
use super::state::Session;
use crate::address::RuntimeAddress;
use crate::bytes::words;
use crate::cgroups;
use crate::perf::record::{self, Details, Origin};
use crate::profile::{Context, Cut, Fate, Frame, FrameId, Lock, StackId, Stat, Tables, ThreadId};

impl Session {
    pub(super) fn sample(&mut self, index: usize, sample: &record::Sample, details: &Details) {
        let Some(event) = self.events.get(index) else {
            return;
        };
        let origin = sample.origin;
        self.now = origin.time;
        self.span.get_or_insert((origin.time, 0)).1 = origin.time;
        let field = |name| event.format.as_ref()?.integer(name, sample.raw);
        match event.role(self.mode, self.timing, self.live) {
            Role::Ignored => {}
            Role::WalkEnd => match (field("cookie"), field("frames"), field("end")) {
                (Some(cookie), Some(frames), Some(end)) => {
                    self.walks += 1;
                    self.walks_with_guesses += u64::from(field("guessed").unwrap_or(0) != 0);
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
                if let Some(sample) = self.resolve(index, sample, details) {
                    self.count(origin.tid, sample, details);
                }
            }
            // A dead task leaves its CPU once more, and is not blocked.
            Role::SwitchOut | Role::Tick if self.tasks.has_exited(origin.tid) => {}
            Role::Tick => {
                let sample = self.resolve(index, sample, details);
                self.tick(origin, sample);
            }
            Role::SwitchOut if self.is_wall() => {
                let sample = self.resolve(index, sample, details);
                self.leave_cpu(origin, sample);
            }
            Role::SwitchOut => {
                if let Some(sample) = self.resolve(index, sample, details) {
                    self.waits.block(origin, sample);
                }
            }
            Role::LockBegin => {
                let (Some(address), Some(flags)) = (field("lock_addr"), field("flags")) else {
                    return self.malformed += 1;
                };
                let Some(mut sample) = self.resolve(index, sample, details) else {
                    return;
                };
                let by_address = self.mode == Mode::Locks { by_address: true };
                sample.context.lock = Some(Lock {
                    address: RuntimeAddress(if by_address { address } else { 0 }),
                    kind: crate::locks::Kind::from_flags(flags),
                });
                self.waits.begin_lock(origin, address, sample);
            }
            Role::FutexCall => match (field("uaddr"), field("op"), field("val")) {
                (Some(address), Some(operation), Some(value)) => {
                    let call = futex::Call {
                        address,
                        operation,
                        value,
                    };
                    self.call_futex(call, (index, sample, details));
                }
                _ => self.malformed += 1,
            },
            Role::FutexReturn => {
                let result = field("ret").unwrap_or(0) as i64;
                self.end_futex_wait(origin.tid, origin.time, result);
            }
            Role::Waking => {
                if let Some(woken) = field("pid") {
                    self.note_waking(origin.tid, woken as u32, sample.raw);
                }
            }
            Role::Call => {
                if let Some(sample) = self.resolve(index, sample, details) {
                    self.calls.begin(origin, sample);
                }
            }
            Role::Return => self.end_call(origin, index),
            Role::LockEnd => {
                let address = field("lock_addr");
                if let Some(sample) = address.and_then(|lock| self.waits.end_lock(origin, lock)) {
                    self.join(origin.tid, sample);
                }
            }
        }
    }

    fn count(&mut self, tid: u32, mut sample: Sample, details: &Details) {
        if details.id_at.is_some() {
            for (event, period) in self.weights.of_members(tid, details) {
                let mut sample = sample.clone();
                (sample.context.event, sample.stat) = (event as u32, Stat::of(period));
                self.weights.note(event, period);
                self.join(tid, sample);
            }
            return;
        }
        if let Some(period) = details.period {
            sample.stat = Stat::of(period);
            self.weights.note(sample.context.event as usize, period);
        }
        self.join(tid, sample);
    }

    fn is_watched(&self, pid: u32) -> bool {
        self.ignored_pid != Some(pid)
            && self
                .pid_filter
                .as_ref()
                .is_none_or(|pids| pids.contains(&pid))
    }

    /// The thread of a record, unless that is filtered out.
    pub(crate) fn kept_thread(&mut self, origin: Origin, cgroup: Option<u64>) -> Option<ThreadId> {
        if !self.is_watched(origin.pid) || cgroup.is_some_and(|id| !self.wants_cgroup(id)) {
            return None;
        }
        let thread = self.tasks.thread(origin.pid, origin.tid, &mut self.tables);
        (self.narrow.keeps_origin(origin) && self.narrow.keeps_thread(&self.tables.threads[thread]))
            .then_some(thread)
    }

    /// Replaces runtime addresses while the mappings are current. `None` if it is filtered out.
    pub(super) fn resolve(
        &mut self,
        index: usize,
        sample: &record::Sample,
        details: &Details,
    ) -> Option<Sample> {
        let (origin, chain) = (sample.origin, &sample.chain);
        let thread = self.kept_thread(origin, Some(sample.cgroup))?;
        let (kernel, user, sampled) = self.stacks(sample, details);
        let event = &self.events[index];
        let is_full = (chain.user.len() + chain.kernel.len()) / 8 >= event.max_stack;
        let fate = match (chain.cookie, chain.user.len() / 8) {
            (Some(_), _) => Fate::Pending,
            (None, 0) if !event.user_stacks => Fate::NotRecorded,
            (None, 0) if sample.in_user_mode || details.lacks_user_stack => Fate::Missing,
            (None, 0) => Fate::KernelOnly,
            (None, depth) if event.defers => self.joiner.fate_of_inline(origin.tid, depth, is_full),
            (None, _) if is_full && event.max_stack != 0 && !self.tables.ends_outermost(user) => {
                Fate::Cut(Cut::MaxStack)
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
            thread,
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
            time: self.timeline.is_some().then_some(origin.time),
            sampled,
            link: None,
        })
    }

    /// The kernel stack, the user stack so far, and the sampled frame if it is in user space.
    fn stacks(
        &mut self,
        sample: &record::Sample,
        details: &Details,
    ) -> (StackId, StackId, Option<FrameId>) {
        let (pid, chain) = (sample.origin.pid, &sample.chain);
        let user = self.place_user_frames(pid, chain.user);
        if details.in_guest {
            let guest = self
                .tables
                .frames
                .intern(Frame::KernelFunction("[guest]".into()));
            return (self.tables.stacks.intern_ref(&[guest][..]), user, None);
        }
        let Some(ip) = sample.ip else {
            return (self.kernel_stack(chain.kernel), user, None);
        };
        if !sample.in_user_mode {
            let (sampled, kernel) = (
                kernel_frame(ip, false, &mut self.tables),
                self.kernel_stack(chain.kernel),
            );
            return (
                self.skid.correct(sampled, kernel, &mut self.tables),
                user,
                None,
            );
        }
        let alone = self.place_user_frames(pid, &ip.0.to_le_bytes());
        let user = if chain.user.is_empty() { alone } else { user };
        // Any kernel frames are those of a later moment.
        (
            self.kernel_stack(&[]),
            user,
            self.tables.stacks[alone].first().copied(),
        )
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
        let intern =
            |(depth, address)| kernel_frame(RuntimeAddress(address), depth != 0, &mut self.tables);
        self.scratch.clear();
        self.scratch.extend(words(frames).enumerate().map(intern));
        self.tables.stacks.intern_ref(&self.scratch[..])
    }

    pub(crate) fn place_user_frames(&mut self, pid: u32, frames: &[u8]) -> StackId {
        self.scratch.clear();
        self.tasks.place(
            pid,
            words(frames),
            &mut self.tables,
            (self.live, self.now),
            &mut self.scratch,
        );
        self.tables.stacks.intern_ref(&self.scratch[..])
    }

    pub(super) fn user_stack(&mut self, origin: Origin, cookie: u64, frames: &[u8]) {
        if !self.is_watched(origin.pid) {
            return;
        }
        self.now = self.now.max(origin.time);
        let stack = self.place_user_frames(origin.pid, frames);
        self.joiner
            .deliver(origin.tid, cookie, stack, frames.len() / 8);
        for sample in self.calls.open(origin) {
            self.joiner.complete(origin.tid, sample);
        }
        self.collect();
    }

    pub(super) fn join(&mut self, tid: u32, sample: Sample) {
        if self.taken == self.sample_limit {
            return;
        }
        self.taken += 1;
        self.joiner.push(tid, sample);
        self.collect();
    }

    pub(super) fn forget_thread(&mut self, tid: u32) {
        self.waits.forget_blocked(tid);
        self.unfinished_waits += self.calls.forget(tid);
        self.joiner.forget(tid);
        self.collect();
    }

    pub(super) fn collect(&mut self) {
        let mut finished = std::mem::take(&mut self.joiner.finished);
        for mut sample in finished.drain(..) {
            if let Some(sampled) = sample.sampled {
                sample.context.user =
                    self.skid
                        .correct(sampled, sample.context.user, &mut self.tables);
            }
            if matches!(self.mode, Mode::Locks { .. }) && !self.settle_lock(&mut sample) {
                continue;
            }
            self.counts
                .entry(sample.context)
                .or_default()
                .add(sample.stat);
            if let Some((timeline, time)) = self.timeline.as_mut().zip(sample.time) {
                timeline.push(Moment {
                    context: sample.context,
                    time,
                    weight: sample.stat.total,
                });
            }
            self.occurrences
                .extend(sample.occurrence.map(|one| (sample.context, *one)));
        }
        self.joiner.finished = finished;
    }
}

/// Generated code is named at once, because its address may be used again.
fn kernel_frame(address: RuntimeAddress, is_return: bool, tables: &mut Tables) -> FrameId {
    let generated = tables
        .kernel
        .generated(RuntimeAddress(address.0.wrapping_sub(is_return.into())));
    tables
        .frames
        .intern(generated.map_or(Frame::Kernel(address), Frame::KernelFunction))
}
