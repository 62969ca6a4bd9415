// SPDX-License-Identifier: GPL-2.0 OR MIT

//! One task's state from a kernel entry to the return to user space.
//!
//! [`Entry::request`] may interrupt any function here at any point, itself included, and
//! [`Entry::forget`] may run on another CPU. Everything else runs in the task, in order:
//! request, deliver (which takes the stack), leave. A tracer that cannot wait takes it early,
//! with interrupts off, so that only [`Entry::any_stack`] can interrupt [`Entry::keep_early`].

use super::{atomic::Atomic, end::End, registry::TracerId};

/// In `asked`: delivery is queued. Matches `UNWIND_PENDING`.
pub const PENDING: u64 = 1;
/// In `asked`: the entry has a cookie and must be cleaned up. Matches `UNWIND_USED`.
pub const OPEN: u64 = 2;
/// In `waiting`: the task has made its last delivery.
const CLOSED: u64 = 1;

const NOT_WALKED: u64 = 0;
const WALKING: u64 = 1;
const UNAVAILABLE: u64 = 2;
const FIRST_END: u64 = 3;
/// With an outcome: a walk that could not wait gave it, so a later one may do better.
const EARLY: u64 = 1 << 8;

/// What the entry's walk gave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// There is no stack: memory ran out, or the address space is gone.
    Unavailable,
    /// The task's buffer holds this many frames.
    Frames(u32, End),
}

impl Outcome {
    fn pack(self) -> u64 {
        match self {
            Self::Unavailable => UNAVAILABLE,
            Self::Frames(count, end) => u64::from(count) << 32 | FIRST_END.wrapping_add(end as u64),
        }
    }

    fn unpack(progress: u64) -> Option<Self> {
        if progress == UNAVAILABLE {
            return Some(Self::Unavailable);
        }
        if progress & EARLY != 0 {
            return None;
        }
        let end = End::ALL.get((progress & 0xff).checked_sub(FIRST_END)? as usize)?;
        Some(Self::Frames((progress >> 32) as u32, *end))
    }
}

/// The answer to a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    /// The same for every request of this entry, and never zero.
    pub cookie: u64,
    /// The tracer had asked before: its call is pending or was made.
    pub repeated: bool,
}

/// What the state machine needs from the task that it runs in.
pub trait Task {
    /// A cookie that is not zero and was not used lately.
    fn fresh_cookie(&self) -> u64;

    /// Has [`Entry::deliver`] run before the task returns to user space.
    fn queue_delivery(&self);

    /// Walks the stack into the task's buffer. May sleep.
    fn walk(&self, cookie: u64) -> Outcome;

    /// Whether the stack that was taken early is the one that a walk would give now.
    fn adopts(&self, _early: Outcome, _cookie: u64) -> bool {
        false
    }

    /// Notes that a stack was answered from the cache.
    fn reused(&self);

    /// Runs `calls` so that [`Cancel::wait_for_callbacks`] waits for it.
    ///
    /// [`Cancel::wait_for_callbacks`]: super::registry::Cancel::wait_for_callbacks
    fn with_tracers(&self, calls: impl FnOnce());

    /// Calls tracer `id`.
    fn call(&self, id: TracerId, outcome: Outcome, cookie: u64);
}

/// One task's state. All zero is a task that nobody has asked about.
pub struct Entry<'a, W> {
    /// [`PENDING`], [`OPEN`], and a bit for each tracer that asked in this entry.
    pub asked: &'a W,
    /// A bit for each tracer that is still to be called.
    pub waiting: &'a W,
    /// Meaningful only while `asked` is not zero.
    pub cookie: &'a W,
    /// How far the entry's walk has come.
    pub progress: &'a W,
}

impl<W: Atomic> Entry<'_, W> {
    /// Asks for tracer `id` to be called with this entry's stack.
    pub fn request(&self, task: &impl Task, id: TracerId) -> Request {
        let mut before = self.asked.load();
        if before & id.bit() == 0 {
            self.choose_cookie(task);
            // In this order, or an interrupt would see the tracer as served.
            self.waiting.set_bits(id.bit());
            before = self.asked.set_bits(id.bit() | PENDING | OPEN);
            if before & PENDING == 0 {
                task.queue_delivery();
            }
        }
        Request {
            cookie: self.cookie.load(),
            repeated: before & id.bit() != 0,
        }
    }

    /// The cookie is final only once `asked` is set, so callers read it after that. An interrupt
    /// that opens the entry first changes the cookie, which makes the exchange here fail.
    fn choose_cookie(&self, task: &impl Task) {
        let stale = self.cookie.load();
        if self.asked.load() == 0 {
            self.cookie.replace(stale, task.fresh_cookie());
        }
    }

    /// Calls each tracer that is waiting.
    pub fn deliver(&self, task: &impl Task) {
        self.asked.clear_bits(PENDING);
        if self.waiting.load() & TracerId::ALL_BITS == 0 {
            return;
        }
        // The walk can block on I/O, so it stays outside of what a cancel waits for.
        let mut cached = self.cached().is_some();
        let outcome = self.walk_once(task).unwrap_or(Outcome::Unavailable);
        let cookie = self.cookie.load();
        task.with_tracers(|| {
            for id in TracerId::each_in(self.waiting.clear_bits(TracerId::ALL_BITS)) {
                if cached {
                    task.reused();
                }
                cached = true;
                task.call(id, outcome, cookie);
            }
        });
    }

    /// This entry's stack, now. `None` if called from inside the walk.
    pub fn stack(&self, task: &impl Task) -> Option<Outcome> {
        if let Some(outcome) = self.cached() {
            task.reused();
            return Some(outcome);
        }
        self.choose_cookie(task);
        self.asked.set_bits(OPEN);
        self.walk_once(task)
    }

    fn walk_once(&self, task: &impl Task) -> Option<Outcome> {
        let progress = self.progress.load();
        if progress != NOT_WALKED && progress & EARLY == 0 {
            return Outcome::unpack(progress);
        }
        // An interrupt may have kept another stack since.
        let early =
            Outcome::unpack(progress ^ EARLY).filter(|_| self.progress.replace(progress, WALKING));
        self.progress.store(WALKING);
        let cookie = self.cookie.load();
        let outcome = match early {
            Some(early) if task.adopts(early, cookie) => early,
            _ => task.walk(cookie),
        };
        self.progress.store(outcome.pack());
        Some(outcome)
    }

    /// What is in the task's buffer, whichever kind of walk gave it.
    #[inline]
    pub fn any_stack(&self) -> Option<Outcome> {
        Outcome::unpack(self.progress.load() & !EARLY)
    }

    /// Has `fill` put an early stack into the task's buffer, unless a walk or a tracer is using
    /// that. [`Entry::leave`] must be certain to follow.
    #[inline]
    pub fn keep_early(&self, task: &impl Task, fill: impl FnOnce() -> Outcome) {
        let progress = self.progress.load();
        if progress != NOT_WALKED && progress & EARLY == 0 {
            return;
        }
        self.choose_cookie(task);
        self.asked.set_bits(OPEN);
        self.progress.store(WALKING);
        self.progress.store(fill().pack() | EARLY);
    }

    /// What this entry's walk gave, if it was made.
    pub fn cached(&self) -> Option<Outcome> {
        Outcome::unpack(self.progress.load())
    }

    /// What tracer `id` was given, if it has had its one call of this entry.
    pub fn served(&self, id: TracerId) -> Option<Outcome> {
        if self.asked.load() & !self.waiting.load() & id.bit() == 0 {
            return None;
        }
        self.cached()
    }

    /// Whether a delivery is queued.
    pub fn pending(&self) -> bool {
        self.asked.load() & PENDING != 0
    }

    /// Has the rest of this entry answered with no stack.
    pub fn discard_stack(&self) {
        self.progress.store(UNAVAILABLE);
    }

    /// Ends the entry. Fails, and changes nothing, while a delivery is queued.
    #[must_use]
    pub fn leave(&self) -> bool {
        let cookie = self.cookie.load();
        // Only a request, which sets `PENDING`, or a cancel of one of the tracers fails a round.
        for _ in 0..=u64::BITS {
            let asked = self.asked.load();
            if asked & PENDING != 0 {
                break;
            }
            if self.asked.replace(asked, 0) {
                self.progress.store(NOT_WALKED);
                // An NMI may have opened the next entry already; its cookie stays.
                self.cookie.replace(cookie, 0);
                return true;
            }
        }
        false
    }

    /// Notes that the exiting task is about to make its last delivery.
    pub fn close(&self) {
        self.waiting.set_bits(CLOSED);
    }

    /// Whether [`Entry::close`] was called.
    pub fn closed(&self) -> bool {
        self.waiting.load() & CLOSED != 0
    }

    /// Drops what tracer `id` asked for.
    pub fn forget(&self, id: TracerId) {
        // Most tasks have nothing to drop; leave their cache lines alone.
        if (self.asked.load() | self.waiting.load()) & id.bit() != 0 {
            self.waiting.clear_bits(id.bit());
            self.asked.clear_bits(id.bit());
        }
    }
}
