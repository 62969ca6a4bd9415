// SPDX-License-Identifier: MIT
//! Events, by the names that perf gives them.

use anyhow::{bail, ensure, Result};
use perf_event_open_sys::bindings as sys;

use super::procfs;
use super::tracefs::Tracefs;
use crate::perf::tracepoint::Format;
use crate::text::printable;

/// The `type` and `config` of a `perf_event_attr`.
pub type EventId = (u32, u64);

const fn software(config: u32) -> EventId {
    (sys::PERF_TYPE_SOFTWARE, config as u64)
}

const fn hardware(config: u32) -> EventId {
    (sys::PERF_TYPE_HARDWARE, config as u64)
}

pub const DUMMY: EventId = software(sys::PERF_COUNT_SW_DUMMY);
pub const CONTEXT_SWITCHES: EventId = software(sys::PERF_COUNT_SW_CONTEXT_SWITCHES);
const MIGRATIONS: EventId = software(sys::PERF_COUNT_SW_CPU_MIGRATIONS);
const CLOCKS: [EventId; 2] = [
    software(sys::PERF_COUNT_SW_CPU_CLOCK),
    software(sys::PERF_COUNT_SW_TASK_CLOCK),
];
/// Off the round number, so as not to keep step with periodic work.
const DEFAULT_HERTZ: u64 = 999;

const NAMED: [(&[&str], EventId); 17] = [
    (&["cpu-clock"], CLOCKS[0]),
    (&["task-clock"], CLOCKS[1]),
    (
        &["page-faults", "faults"],
        software(sys::PERF_COUNT_SW_PAGE_FAULTS),
    ),
    (
        &["minor-faults"],
        software(sys::PERF_COUNT_SW_PAGE_FAULTS_MIN),
    ),
    (
        &["major-faults"],
        software(sys::PERF_COUNT_SW_PAGE_FAULTS_MAJ),
    ),
    (&["context-switches", "cs"], CONTEXT_SWITCHES),
    (&["cpu-migrations", "migrations"], MIGRATIONS),
    (
        &["cycles", "cpu-cycles"],
        hardware(sys::PERF_COUNT_HW_CPU_CYCLES),
    ),
    (&["instructions"], hardware(sys::PERF_COUNT_HW_INSTRUCTIONS)),
    (
        &["cache-references"],
        hardware(sys::PERF_COUNT_HW_CACHE_REFERENCES),
    ),
    (&["cache-misses"], hardware(sys::PERF_COUNT_HW_CACHE_MISSES)),
    (
        &["branches", "branch-instructions"],
        hardware(sys::PERF_COUNT_HW_BRANCH_INSTRUCTIONS),
    ),
    (
        &["branch-misses"],
        hardware(sys::PERF_COUNT_HW_BRANCH_MISSES),
    ),
    (&["bus-cycles"], hardware(sys::PERF_COUNT_HW_BUS_CYCLES)),
    (
        &["stalled-cycles-frontend"],
        hardware(sys::PERF_COUNT_HW_STALLED_CYCLES_FRONTEND),
    ),
    (
        &["stalled-cycles-backend"],
        hardware(sys::PERF_COUNT_HW_STALLED_CYCLES_BACKEND),
    ),
    (&["ref-cycles"], hardware(sys::PERF_COUNT_HW_REF_CPU_CYCLES)),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    /// Samples a second.
    Frequency(u64),
    /// Events a sample.
    Period(u64),
}

#[derive(Clone, Debug)]
pub struct EventSpec {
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

    /// Parses `NAME[:u|:k]`, `rHEX[:u|:k]` or `SYSTEM:TRACEPOINT`, where `*` matches any text.
    pub fn parse(text: &str, rate: Option<Rate>) -> Result<Vec<Self>> {
        let (name, modifiers) = text.split_once(':').unwrap_or((text, ""));
        let named = NAMED
            .iter()
            .find(|(names, _)| names.contains(&name))
            .map(|(_, id)| *id);
        let raw = || {
            Some((
                sys::PERF_TYPE_RAW,
                u64::from_str_radix(name.strip_prefix('r')?, 16).ok()?,
            ))
        };
        let shown = printable(text.as_bytes());
        let mut specs = match named.or_else(raw) {
            Some(id) => {
                ensure!(
                    modifiers.chars().all(|c| "uk".contains(c)),
                    "unknown modifier in {shown}; use :u or :k"
                );
                let covers = |mode| modifiers.is_empty() || modifiers.contains(mode);
                vec![Self {
                    in_user: covers('u'),
                    in_kernel: covers('k'),
                    ..Self::new(shown, id, None)
                }]
            }
            None if modifiers.is_empty() => {
                bail!("unknown event {shown}; use a name such as cpu-clock, cycles or page-faults, or SYSTEM:TRACEPOINT")
            }
            None => Tracefs::find()?.tracepoints(text)?,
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

fn max_hertz() -> u64 {
    procfs::sysctl("perf_event_max_sample_rate").map_or(u64::MAX, i64::unsigned_abs)
}

/// A name for an event whose recording gives none.
pub fn name_of(id: EventId) -> String {
    let named = NAMED.iter().find(|(_, known)| *known == id);
    named.map_or_else(
        || format!("type={},config={:#x}", id.0, id.1),
        |(names, _)| names[0].into(),
    )
}
