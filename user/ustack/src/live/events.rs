// SPDX-License-Identifier: MIT
//! Events, by the names that perf gives them.

use anyhow::{bail, ensure, Result};
use perf_event_open_sys::bindings::{self as sys, perf_event_attr as Attr};

use super::encoding::{self, Encoding, CLOCKS, MIGRATIONS};
pub use super::encoding::{name_of, EventId, CONTEXT_SWITCHES, DUMMY};
use super::pmu::Pmus;
use super::tracefs::Tracefs;
use crate::perf::record::Layout;
use crate::perf::tracepoint::Format;
use crate::procfs;
use crate::session::Event;
use crate::text::{nearest, printable};

/// Off the round number, so as not to keep step with periodic work.
pub(super) const DEFAULT_HERTZ: u64 = 999;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    /// Samples a second.
    Frequency(u64),
    /// Events a sample.
    Period(u64),
}

#[derive(Clone, Debug)]
pub struct EventSpec {
    /// If this spells the event `id`, its modifiers and terms also apply.
    pub name: String,
    pub id: EventId,
    pub format: Option<Format>,
    pub rate: Rate,
    pub in_user: bool,
    pub in_kernel: bool,
    pub wants_stacks: bool,
}

impl EventSpec {
    pub(super) fn new(name: String, id: EventId, format: Option<Format>) -> Self {
        // Software events and tracepoints are discrete, so each one is worth a sample.
        let is_discrete =
            format.is_some() || (id.0 == sys::PERF_TYPE_SOFTWARE && !CLOCKS.contains(&id));
        let rate = if is_discrete {
            Rate::Period(1)
        } else {
            Rate::Frequency(DEFAULT_HERTZ.min(max_hertz()))
        };
        Self {
            name,
            id,
            format,
            rate,
            in_user: true,
            in_kernel: true,
            wants_stacks: true,
        }
    }

    /// Parses what [`Encoding::parse`] does, or `[SYSTEM:]TRACEPOINT`, where `*` matches any text.
    pub fn parse(text: &str, rate: Option<Rate>) -> Result<Vec<Self>> {
        let shown = printable(text.as_bytes());
        let mut specs = match Encoding::parse(text, &Pmus::default())? {
            Some(Encoding { id, in_user, in_kernel, .. }) => vec![Self { in_user, in_kernel, ..Self::new(shown, id, None) }],
            None if text.contains(':') => Tracefs::find()?.tracepoints(text)?,
            None => match Tracefs::find().and_then(|tracefs| tracefs.tracepoints(text)) {
                Ok(specs) => specs,
                Err(_) => match nearest(text, encoding::known().map(|(name, _)| name).chain(Tracefs::find().iter().flat_map(Tracefs::names))) {
                    Some(near) => bail!("unknown event {shown}; did you mean {near}?"),
                    None => bail!("unknown event {shown}; use a name such as cpu-clock, cycles or page-faults; `ustack list` shows all"),
                },
            },
        };
        if let Some(Rate::Frequency(hertz)) = rate {
            let limit = max_hertz();
            ensure!(hertz <= limit, "-F {hertz} is above the limit of {limit}; lower it, or raise the sysctl kernel.perf_event_max_sample_rate");
        }
        for spec in &mut specs {
            spec.rate = rate.unwrap_or(spec.rate);
        }
        Ok(specs)
    }

    /// Whether it fires in kernel mode only.
    pub(super) fn needs_kernel(&self) -> bool {
        self.format.is_some() || self.id == CONTEXT_SWITCHES || self.id == MIGRATIONS
    }
}

impl Tracefs {
    /// The tracepoints that match `SYSTEM:NAME`. There is at least one.
    pub fn tracepoints(&self, pattern: &str) -> Result<Vec<EventSpec>> {
        let spec = |(name, format): (_, Format)| {
            EventSpec::new(name, (sys::PERF_TYPE_TRACEPOINT, format.id), Some(format))
        };
        Ok(self.formats(pattern)?.into_iter().map(spec).collect())
    }
}

/// The highest frequency that the kernel allows.
pub fn max_hertz() -> u64 {
    procfs::sysctl("perf_event_max_sample_rate").map_or(u64::MAX, i64::unsigned_abs)
}

/// What a session has to know about the event that `attr` opens.
pub(crate) fn describe(attr: &Attr, name: Option<String>, format: Option<Format>) -> Event {
    let (id, layout) = ((attr.type_, attr.config), layout(attr));
    Event {
        name: name.unwrap_or_else(|| name_of(id)),
        layout,
        format,
        user_stacks: layout.has(sys::PERF_SAMPLE_CALLCHAIN) && attr.exclude_callchain_user() == 0,
        defers: attr.defer_callchain() != 0,
        max_stack: match attr.sample_max_stack {
            0 => sys::PERF_MAX_STACK_DEPTH as usize,
            frames => frames.into(),
        },
        marks_switches: id == CONTEXT_SWITCHES && attr.freq() == 0 && attr.sample_period == 1,
    }
}

pub(super) fn layout(attr: &Attr) -> Layout {
    Layout {
        sample_type: attr.sample_type,
        read_format: attr.read_format,
        branch_sample_type: attr.branch_sample_type,
        user_registers: attr.sample_regs_user,
        interrupt_registers: attr.sample_regs_intr,
        sample_id_all: attr.sample_id_all() != 0,
    }
}
