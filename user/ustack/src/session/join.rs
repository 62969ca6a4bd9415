// SPDX-License-Identifier: MIT
//! Joins samples to deferred stacks on thread and cookie, whichever comes first.

use rustc_hash::FxHashMap;
use ustack_trace_text::End;

use super::futex::Link;
use crate::perf::record::Origin;
use crate::profile::{Context, Cut, Fate, FrameId, StackId, Stat};

/// A single traced event.
#[derive(Clone)]
pub struct Occurrence {
    pub origin: Origin,
    pub fields: String,
}

/// One sample or one wait, in time.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Moment {
    pub context: Context,
    /// In the recording's own nanoseconds. For a wait, its beginning.
    pub time: u64,
    /// The sample's period, or the nanoseconds that it stands for.
    pub weight: u64,
}

/// A sample on its way to being counted.
#[derive(Clone)]
pub(super) struct Sample {
    pub context: Context,
    pub stat: Stat,
    pub cookie: Option<u64>,
    /// Where its user stack has to start.
    pub sampled: Option<FrameId>,
    pub occurrence: Option<Box<Occurrence>>,
    /// Set if it goes on the timeline.
    pub time: Option<u64>,
    pub link: Option<Link>,
}

/// The `unwind:unwind_user_end` tracepoint.
#[derive(Clone, Copy)]
pub struct Walk {
    pub cookie: u64,
    pub frames: u64,
    pub end: u64,
}

impl Walk {
    fn fate(self, recorded_frames: usize) -> Fate {
        match (0..)
            .zip(End::NAMES)
            .find(|(number, _)| *number == self.end)
        {
            _ if (recorded_frames as u64) < self.frames => Fate::Cut(Cut::MaxStack),
            // `Cut` is only ftrace's word; a walk with that number is from a newer kernel.
            None | Some((_, (End::Cut, _))) => Fate::Cut(Cut::Unknown),
            Some((_, (end, _))) => Fate::of(end),
        }
    }
}

#[derive(Clone, Copy)]
struct Delivery {
    cookie: u64,
    /// `None` if the kernel had no frames to give.
    stack: Option<StackId>,
    fate: Fate,
}

impl Delivery {
    fn complete(self, mut sample: Sample) -> Sample {
        sample.context.user = self.stack.unwrap_or(sample.context.user);
        sample.context.fate = self.fate;
        sample
    }
}

/// A thread is in one kernel entry at a time, so only the latest of each thing matters.
#[derive(Default)]
struct Thread {
    walk: Option<Walk>,
    delivery: Option<Delivery>,
    /// All have the same cookie.
    waiting: Vec<Sample>,
}

impl Thread {
    fn give_up(&mut self, finished: &mut Vec<Sample>) {
        let nothing = Delivery {
            cookie: 0,
            stack: None,
            fate: Fate::Missing,
        };
        finished.extend(
            self.waiting
                .drain(..)
                .map(|sample| nothing.complete(sample)),
        );
    }

    /// Keeps a system call that lasts for hours from holding every one of its samples.
    fn merge_waiting(&mut self) {
        self.waiting.sort_unstable_by_key(|sample| sample.context);
        self.waiting.dedup_by(|next, kept| {
            let same = next.context == kept.context;
            if same {
                kept.stat.add(next.stat);
            }
            same
        });
        self.waiting.reserve(self.waiting.len());
    }
}

#[derive(Default)]
pub struct Joiner {
    threads: FxHashMap<u32, Thread>,
    pub(super) finished: Vec<Sample>,
}

impl Joiner {
    pub(super) fn push(&mut self, tid: u32, sample: Sample) {
        let Some(cookie) = sample.cookie else {
            return self.finished.push(sample);
        };
        let thread = self.threads.entry(tid).or_default();
        if let Some(delivery) = thread.delivery.filter(|delivery| delivery.cookie == cookie) {
            return self.finished.push(delivery.complete(sample));
        }
        if thread
            .waiting
            .first()
            .is_some_and(|older| older.cookie != sample.cookie)
        {
            thread.give_up(&mut self.finished);
        }
        thread.walk = thread.walk.filter(|walk| walk.cookie == cookie);
        let may_merge =
            sample.occurrence.is_none() && sample.time.is_none() && sample.link.is_none();
        if may_merge && thread.waiting.len() == thread.waiting.capacity() {
            thread.merge_waiting();
        }
        thread.waiting.push(sample);
    }

    pub fn note_walk(&mut self, tid: u32, walk: Walk) {
        self.threads.entry(tid).or_default().walk = Some(walk);
    }

    /// A second copy of a stack, from another CPU's ring, finds nothing waiting.
    pub fn deliver(&mut self, tid: u32, cookie: u64, stack: StackId, depth: usize) {
        let thread = self.threads.entry(tid).or_default();
        let walk = thread.walk.filter(|walk| walk.cookie == cookie);
        let fate = match depth {
            0 => Fate::Missing,
            _ => walk.map_or(Fate::Unjudged, |walk| walk.fate(depth)),
        };
        let delivery = Delivery {
            cookie,
            stack: (depth != 0).then_some(stack),
            fate,
        };
        thread.delivery = Some(delivery);
        if thread
            .waiting
            .first()
            .is_some_and(|sample| sample.cookie == Some(cookie))
        {
            self.finished.extend(
                thread
                    .waiting
                    .drain(..)
                    .map(|sample| delivery.complete(sample)),
            );
        }
    }

    /// A sample taken after its kernel entry's walk carries that walk's frames, but no cookie.
    /// It has fewer only if `is_full`; any other difference means that the walk is another's.
    pub fn fate_of_inline(&self, tid: u32, depth: usize, is_full: bool) -> Fate {
        let walk = self.threads.get(&tid).and_then(|thread| thread.walk);
        walk.filter(|walk| depth as u64 == walk.frames || (is_full && (depth as u64) < walk.frames))
            .map_or(Fate::Unjudged, |walk| walk.fate(depth))
    }

    /// Gives a sample that is held elsewhere the stack that `tid` just delivered, if that is its own.
    pub(super) fn complete(&self, tid: u32, sample: &mut Sample) {
        let delivery = self.threads.get(&tid).and_then(|thread| thread.delivery);
        if let Some(delivery) = delivery.filter(|delivery| sample.cookie == Some(delivery.cookie)) {
            *sample = delivery.complete(sample.clone());
            sample.cookie = None;
        }
    }

    pub(super) fn waiting(&self) -> impl Iterator<Item = &Sample> {
        let all = self.threads.values().flat_map(|thread| &thread.waiting);
        all.filter(|sample| !matches!(sample.link, Some(Link::Waker(_))))
    }

    pub fn forget(&mut self, tid: u32) {
        if let Some(mut thread) = self.threads.remove(&tid) {
            thread.give_up(&mut self.finished);
        }
    }

    pub fn forget_all(&mut self) {
        for (_, mut thread) in self.threads.drain() {
            thread.give_up(&mut self.finished);
        }
    }
}
