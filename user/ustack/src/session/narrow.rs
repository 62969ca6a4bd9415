// SPDX-License-Identifier: MIT
//! Which samples a session takes.

use std::ops::RangeInclusive;

use crate::perf::record::Origin;
use crate::profile::Thread;
use crate::text::matches;

/// An empty list keeps all.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Narrow {
    pub tids: Vec<u32>,
    /// Thread names, in which `*` matches any text.
    pub names: Vec<String>,
    pub cpus: Vec<u32>,
    /// In the recording's own nanoseconds.
    pub times: Option<RangeInclusive<u64>>,
}

impl Narrow {
    pub(super) fn keeps_origin(&self, origin: Origin) -> bool {
        (self.cpus.is_empty() || self.cpus.contains(&origin.cpu))
            && self
                .times
                .as_ref()
                .is_none_or(|times| times.contains(&origin.time))
    }

    pub(super) fn keeps_thread(&self, thread: &Thread) -> bool {
        (self.tids.is_empty() || self.tids.contains(&thread.tid))
            && (self.names.is_empty() || self.names.iter().any(|name| matches(name, &thread.name)))
    }
}
