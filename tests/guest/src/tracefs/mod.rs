// SPDX-License-Identifier: GPL-2.0
//! Trace events, probes and ftrace instances.

mod instance;
mod probe;
mod text;

pub use instance::{Instance, OPTION};
pub use probe::Probe;
pub use text::{Trace, TracedEvent, TracedStack};

use ustack_ktap::{Context, Outcome};

use crate::programs::MARK_SYSCALL;

/// Where tracefs is mounted.
pub const ROOT: &str = "/sys/kernel/tracing";

/// Starts the name of every instance and probe group made here.
const PREFIX: &str = "ustack_selftest";

/// A trace event for perf or ftrace.
#[derive(Clone, Debug)]
pub struct Event {
    /// `system:name`
    pub name: String,
    /// In the kernel's filter language; empty for every hit.
    pub filter: String,
}

impl Event {
    /// The hits of `system:name` that match the filter.
    pub fn new(name: &str, filter: &str) -> Self {
        Self {
            name: name.into(),
            filter: filter.into(),
        }
    }

    /// The start of the system call with this number.
    pub fn entering(syscall: u32) -> Self {
        Self::new("raw_syscalls:sys_enter", &format!("id == {syscall}"))
    }

    /// The end of the system call with this number.
    pub fn leaving(syscall: u32) -> Self {
        Self::new("raw_syscalls:sys_exit", &format!("id == {syscall}"))
    }

    /// The places where a test program calls `mark()`.
    pub fn mark() -> Self {
        Self::entering(MARK_SYSCALL)
    }

    /// Only the hits that also match this filter.
    #[must_use]
    pub fn and(&self, filter: &str) -> Self {
        match self.filter.as_str() {
            "" => Self::new(&self.name, filter),
            own => Self::new(&self.name, &format!("({own}) && {filter}")),
        }
    }
}

fn event_directory(name: &str) -> String {
    format!("events/{}", name.replace(':', "/"))
}

/// The number by which perf knows the event `system:name`.
pub fn event_id(name: &str) -> Outcome<u64> {
    let id = std::fs::read_to_string(format!("{ROOT}/{}/id", event_directory(name)));
    id.context(name)?.trim().parse().context(name)
}

/// Whether the event `system:name` has this field.
pub fn has_field(name: &str, field: &str) -> Outcome<bool> {
    let format = std::fs::read_to_string(format!("{ROOT}/{}/format", event_directory(name)));
    Ok(format.context(name)?.contains(&format!(" {field};")))
}

/// Removes the instances and probes that a killed test left behind.
pub fn remove_leftovers() {
    for instance in std::fs::read_dir(format!("{ROOT}/instances"))
        .into_iter()
        .flatten()
        .flatten()
    {
        if instance.file_name().to_string_lossy().starts_with(PREFIX) {
            let _ = std::fs::remove_dir(instance.path());
        }
    }
    // This fails if there is none.
    let _ = probe::command(&format!("-:{PREFIX}/"));
}
