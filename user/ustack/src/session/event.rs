// SPDX-License-Identifier: MIT
//! The events of a recording, and what their samples are used for.

use super::Mode;
use crate::perf::record::Layout;
use crate::perf::tracepoint::Format;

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
    LockBegin,
    LockEnd,
}

impl Event {
    pub fn is_tracepoint(&self, name: &str) -> bool {
        self.format
            .as_ref()
            .is_some_and(|format| format.name == name)
    }

    pub(super) fn role(&self, mode: Mode, live: bool) -> Role {
        // The recorder's own copy of the walk's tracepoint has no stacks; one that the user asked for has.
        let is_asked_for = live && self.user_stacks;
        match mode {
            _ if self.is_tracepoint("unwind_user_end") && !is_asked_for => Role::WalkEnd,
            Mode::Count | Mode::Trace => Role::Counted,
            Mode::OffCpu if self.marks_switches => Role::SwitchOut,
            Mode::OffCpu if self.is_tracepoint("sched_switch") => Role::SwitchOut,
            Mode::Locks { .. } if self.is_tracepoint("contention_begin") => Role::LockBegin,
            Mode::Locks { .. } if self.is_tracepoint("contention_end") => Role::LockEnd,
            _ => Role::Ignored,
        }
    }
}
