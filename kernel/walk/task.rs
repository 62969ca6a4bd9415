// SPDX-License-Identifier: GPL-2.0

//! The current task, and how much one walk may make it wait.

use crate::host::{self, bindings};
use core::{cell::Cell, marker::PhantomData};

/// Stack pages that one walk may fault in and reads that it may wait for, together.
const MAX_WAITS: u32 = 1024;
/// Pages that it may copy from files that have no page cache.
const MAX_COPIES: u32 = 4096;
/// How long a worker waits for one thing, and how often it looks.
const PATIENCE_MILLISECONDS: u64 = 2000;
const POLL_MICROSECONDS: u32 = 400;

/// Why a wait ended in vain.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum GaveUp {
    Dying,
    TimedOut,
}

/// Proof that the current task runs in user space.
///
/// # Invariants
///
/// While it exists, the current task has an mm and keeps it: its own, or in a worker a
/// borrowed one.
pub(crate) struct UserTask(PhantomData<*mut ()>);

impl UserTask {
    /// # Safety
    ///
    /// See the invariant.
    pub(crate) const unsafe fn new() -> Self {
        Self(PhantomData)
    }

    fn fate(&self) -> bindings::unwind_shim_fate {
        // SAFETY: By the invariant the task has an mm.
        unsafe { bindings::unwind_shim_fate() }
    }

    /// Not once the task is dying: others wait for it, and a `SIGKILL` may be dropped. Nor in a
    /// worker that is the last user of its mm.
    pub(crate) fn may_wait(&self) -> bool {
        let fate = self.fate();
        let is_dying = fate.exiting || fate.killed || fate.group_exiting || fate.other_thread_execs;
        !(is_dying || fate.worker && fate.alone_in_mm)
    }

    /// Waits until `attempt` succeeds, and tells it whether to sleep. A task sleeps until it is
    /// killed. Nobody can kill a worker, and what it has borrowed keeps the program's files busy
    /// after its exit. So that polls, and gives up. May sleep.
    pub(super) fn wait(&self, attempt: impl Fn(bool) -> bool) -> Result<(), GaveUp> {
        if !self.fate().worker {
            return attempt(true).then_some(()).ok_or(GaveUp::Dying);
        }
        let deadline = self
            .clock()
            .milliseconds
            .saturating_add(PATIENCE_MILLISECONDS);
        loop {
            // Read first, or a worker that was preempted would give up on what has come meanwhile.
            let is_late = self.clock().milliseconds > deadline;
            if attempt(false) {
                return Ok(());
            }
            if !self.may_wait() {
                return Err(GaveUp::Dying);
            }
            if is_late {
                return Err(GaveUp::TimedOut);
            }
            host::sleep(POLL_MICROSECONDS);
        }
    }

    #[inline(always)]
    pub(super) fn clock(&self) -> bindings::unwind_shim_clock {
        // SAFETY: By the invariant the task has an mm.
        unsafe { bindings::unwind_shim_clock() }
    }
}

/// The slow reads that are left to one walk.
pub(crate) struct Allowance<'a> {
    pub(super) task: &'a UserTask,
    waits: Cell<u32>,
    copies: Cell<u32>,
}

fn take_one(left: &Cell<u32>) -> bool {
    left.replace(left.get().saturating_sub(1)) != 0
}

impl<'a> Allowance<'a> {
    #[inline(always)]
    pub(crate) fn new(task: &'a UserTask, may_wait: bool) -> Self {
        Self {
            task,
            waits: Cell::new(if may_wait { MAX_WAITS } else { 0 }),
            copies: Cell::new(MAX_COPIES),
        }
    }

    /// A kill is looked for each time, as some waits do not notice one.
    pub(super) fn take_wait(&self) -> bool {
        take_one(&self.waits) && self.task.may_wait()
    }

    pub(super) fn take_copy(&self) -> bool {
        take_one(&self.copies)
    }
}
