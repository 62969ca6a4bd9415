// SPDX-License-Identifier: MIT
//! From perf's names for events to what the kernel is asked for.

use anyhow::{bail, Result};
use perf_event_open_sys::bindings as sys;

use super::pmu::Pmus;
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
pub(super) const MIGRATIONS: EventId = software(sys::PERF_COUNT_SW_CPU_MIGRATIONS);
pub(super) const CLOCKS: [EventId; 2] = [
    software(sys::PERF_COUNT_SW_CPU_CLOCK),
    software(sys::PERF_COUNT_SW_TASK_CLOCK),
];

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

/// In the order of their numbers.
const CACHES: [&str; 7] = [
    "L1-dcache",
    "L1-icache",
    "LLC",
    "dTLB",
    "iTLB",
    "branch",
    "node",
];
const CACHE_ACCESSES: [[&str; 2]; 3] = [
    ["loads", "load-misses"],
    ["stores", "store-misses"],
    ["prefetches", "prefetch-misses"],
];

/// Any event but a tracepoint.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Encoding {
    pub id: EventId,
    /// `config1` to `config3`.
    pub configs: [u64; 3],
    /// The values of `precise_ip` to try, best first.
    pub precisions: Vec<u64>,
    pub in_user: bool,
    pub in_kernel: bool,
    pub in_guest: bool,
    pub in_host: bool,
    /// A raw code, which is meant for every kind of core.
    pub is_raw: bool,
}

impl Encoding {
    /// Parses `NAME[:MODIFIERS]`, `rHEX[:MODIFIERS]` or `PMU/TERM,.../[MODIFIERS]`. `None` if
    /// `text` is none of them.
    pub fn parse(text: &str, pmus: &Pmus) -> Result<Option<Self>> {
        let mut encoding = Self::default();
        let modifiers = if let Some((pmu, rest)) = text.split_once('/') {
            let (terms, modifiers) = rest.split_once('/').unwrap_or((rest, ""));
            let (kind, [config, others @ ..]) = pmus.encode(pmu, terms)?;
            (encoding.id, encoding.configs) = ((kind, config), others);
            modifiers.trim_start_matches(':')
        } else {
            let (name, modifiers) = text.split_once(':').unwrap_or((text, ""));
            let raw = || {
                Some((
                    sys::PERF_TYPE_RAW,
                    u64::from_str_radix(name.strip_prefix('r')?, 16).ok()?,
                ))
            };
            let Some(id) = known()
                .find(|(known, _)| known == name)
                .map(|(_, id)| id)
                .or_else(raw)
            else {
                return Ok(None);
            };
            (encoding.id, encoding.is_raw) = (id, id.0 == sys::PERF_TYPE_RAW);
            modifiers
        };
        let has = |letters: &str| modifiers.contains(|letter| letters.contains(letter));
        encoding.precisions = match modifiers.matches('p').count() as u64 {
            level if level > 3 || modifiers.contains(|letter| !"ukpPGH".contains(letter)) => {
                bail!(
                    "unknown modifier in {}; use :u, :k, :p to :ppp, :P, :G or :H",
                    printable(text.as_bytes())
                )
            }
            _ if has("P") => vec![3, 2, 1, 0],
            level => vec![level],
        };
        (encoding.in_user, encoding.in_kernel) = (has("u") || !has("k"), has("k") || !has("u"));
        // A guest's addresses mean nothing here, so it is left out unless asked for.
        (encoding.in_guest, encoding.in_host) = (has("G"), has("H") || !has("G"));
        Ok(Some(encoding))
    }
}

/// The events that have the same name on every machine.
pub fn known() -> impl Iterator<Item = (String, EventId)> {
    let plain = NAMED
        .iter()
        .flat_map(|(names, id)| names.iter().map(|name| (name.to_string(), *id)));
    let of_cache = |(cache, name): (u64, &'static str)| {
        (0u64..)
            .zip(CACHE_ACCESSES.as_flattened())
            .map(move |(index, access)| {
                let config = cache | (index / 2) << 8 | (index % 2) << 16;
                (
                    format!("{name}-{access}"),
                    (sys::PERF_TYPE_HW_CACHE, config),
                )
            })
    };
    plain.chain((0..).zip(CACHES).flat_map(of_cache))
}

/// A name for an event whose recording gives none.
pub fn name_of(id: EventId) -> String {
    let named = known().find(|(_, known)| *known == id);
    named.map_or_else(
        || format!("type={},config={:#x}", id.0, id.1),
        |(name, _)| name,
    )
}
