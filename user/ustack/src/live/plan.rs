// SPDX-License-Identifier: MIT
//! What is to be recorded.

use std::process::Command;
use std::time::Duration;

use super::events::EventSpec;

/// Whose events are recorded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// The plan's command and its descendants.
    Command,
    /// These processes and their new descendants.
    Processes(Vec<u32>),
    Everything,
}

pub struct Plan {
    pub events: Vec<EventSpec>,
    pub target: Target,
    /// Recording ends when this does.
    pub command: Option<Command>,
    pub duration: Option<Duration>,
    pub wants_cgroups: bool,
    /// The size of each CPU's buffer, a power of two. By default, as much as is allowed.
    pub buffer_pages: Option<usize>,
}
