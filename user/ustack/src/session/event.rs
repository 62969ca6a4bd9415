// SPDX-License-Identifier: MIT
//! The events of a recording, and what their samples are used for.

use crate::perf::record::Layout;
use crate::perf::tracepoint::Format;

pub const RUNNING: &str = "running";
pub const BLOCKED: &str = "blocked";
/// Ready to run, and waiting for a CPU.
pub const PREEMPTED: &str = "preempted";

/// What a sample stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Count,
    /// Like `Count`, and each event is also kept for [`Session::take_occurrences`].
    Trace,
    /// The time for which a thread was blocked.
    OffCpu,
    /// The time for which a thread waited for a kernel lock or a futex.
    Locks {
        by_address: bool,
    },
}

impl Mode {
    pub fn weighs_time(self) -> bool {
        matches!(self, Self::OffCpu | Self::Locks { .. })
    }
}

/// What [`Mode::OffCpu`] can time instead. Programs match on every [`Mode`], so that cannot grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Timing {
    /// A thread's time in any state. Its events are [`RUNNING`], [`BLOCKED`] and [`PREEMPTED`].
    Wall,
    /// The time from an event to its twin, whose name has `__return` added or `sys_exit_` for
    /// `sys_enter_`.
    Latency,
}

#[derive(Clone, Debug, Default)]
pub struct Event {
    pub name: String,
    pub layout: Layout,
    pub format: Option<Format>,
    /// Its samples ask for user stacks.
    pub user_stacks: bool,
    /// It asks for them to be deferred.
    pub defers: bool,
    /// The most frames that one of its samples can hold.
    pub max_stack: usize,
    /// It fires each time a thread leaves its CPU.
    pub marks_switches: bool,
}

pub(super) enum Role {
    Ignored,
    Counted,
    WalkEnd,
    SwitchOut,
    Tick,
    LockBegin,
    LockEnd,
    FutexCall,
    FutexReturn,
    Waking,
    Call,
    Return,
}

impl Event {
    pub fn is_tracepoint(&self, name: &str) -> bool {
        self.format
            .as_ref()
            .is_some_and(|format| format.name == name)
    }

    pub(crate) fn is_switch(&self) -> bool {
        self.marks_switches || self.is_tracepoint("sched_switch")
    }

    /// Its periods are nanoseconds.
    pub(crate) fn is_clock(&self) -> bool {
        self.name.starts_with("cpu-clock") || self.name.starts_with("task-clock")
    }

    /// What a call and its return have in common, and whether this is the return.
    pub(super) fn function(&self) -> (&str, bool) {
        let name = &self.name[..];
        match name
            .strip_suffix("__return")
            .or(name.strip_prefix("syscalls:sys_exit_"))
        {
            Some(function) => (function, true),
            None => (
                name.strip_prefix("syscalls:sys_enter_").unwrap_or(name),
                false,
            ),
        }
    }

    pub(super) fn role(&self, mode: Mode, timing: Option<Timing>, live: bool) -> Role {
        // The recorder's own copy of the walk's tracepoint has no stacks; one that the user asked for has.
        let is_asked_for = live && self.user_stacks;
        match mode {
            _ if self.is_tracepoint("unwind_user_end") && !is_asked_for => Role::WalkEnd,
            Mode::Count | Mode::Trace => Role::Counted,
            _ if timing == Some(Timing::Latency) && self.function().1 => Role::Return,
            _ if timing == Some(Timing::Latency) => Role::Call,
            Mode::OffCpu if self.is_switch() => Role::SwitchOut,
            _ if timing == Some(Timing::Wall) && self.format.is_none() => Role::Tick,
            Mode::Locks { .. } if self.is_tracepoint("contention_begin") => Role::LockBegin,
            Mode::Locks { .. } if self.is_tracepoint("contention_end") => Role::LockEnd,
            Mode::Locks { .. } if self.is_tracepoint("sys_enter_futex") => Role::FutexCall,
            Mode::Locks { .. } if self.is_tracepoint("sys_exit_futex") => Role::FutexReturn,
            Mode::Locks { .. } if self.is_tracepoint("sched_waking") => Role::Waking,
            _ => Role::Ignored,
        }
    }
}
