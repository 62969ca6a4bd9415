// SPDX-License-Identifier: MIT
//! What sysfs says about this machine's performance counters.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::text::{number_list, printable};

const CONFIGS: [&str; 4] = ["config", "config1", "config2", "config3"];

pub struct Pmus {
    root: PathBuf,
    /// The type and the CPUs of each kind of core, where the machine tells them apart.
    cores: Vec<(u32, Vec<u32>)>,
}

impl Default for Pmus {
    fn default() -> Self {
        Self::in_directory("/sys/bus/event_source/devices".into())
    }
}

impl Pmus {
    pub fn in_directory(root: PathBuf) -> Self {
        let core = |entry: fs::DirEntry| {
            let read = |name| fs::read_to_string(entry.path().join(name)).ok();
            let cpus = number_list(&read("cpus")?)?;
            Some((read("type")?.trim().parse().ok()?, cpus))
        };
        let cores = fs::read_dir(&root)
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(core)
            .collect();
        Self { root, cores }
    }

    /// The type to open on `cpu`, or `None` if the event is for another kind of core only.
    pub fn type_on(&self, cpu: u32, kind: u32, any_core: bool) -> Option<u32> {
        let is_core = self.cores.iter().any(|(core, _)| *core == kind);
        match self.cores.iter().find(|(_, cpus)| cpus.contains(&cpu)) {
            Some(&(own, _)) if is_core => (any_core || own == kind).then_some(own),
            _ => Some(kind),
        }
    }

    /// The type, and `config` to `config3`. A term is an event's name, `FIELD` or `FIELD=NUMBER`.
    pub fn encode(&self, pmu: &str, terms: &str) -> Result<(u32, [u64; 4])> {
        let directory = self.root.join(pmu);
        let read = |path: String| fs::read_to_string(directory.join(path)).ok();
        let kind = read("type".into()).and_then(|text| text.trim().parse().ok());
        let kind = kind.with_context(|| {
            format!(
                "there is no PMU {}; {} lists them",
                printable(pmu.as_bytes()),
                self.root.display()
            )
        })?;
        let expand = |term: &str| read(format!("events/{term}")).unwrap_or(term.into());
        let terms: Vec<_> = terms.split_terminator(',').map(expand).collect();
        let mut configs = [0; 4];
        // `FIELD=?` in an event's terms asks for a value, which a later term gives.
        for term in terms
            .iter()
            .flat_map(|terms| terms.trim().split(','))
            .filter(|term| !term.ends_with("=?"))
        {
            let (field, value) = term.split_once('=').unwrap_or((term, "1"));
            let format = read(format!("format/{field}")).unwrap_or(format!("{field}:0-63"));
            set(&mut configs, &format, value).with_context(|| {
                format!(
                    "{} is unknown or too large; see events and format in {}",
                    printable(term.as_bytes()),
                    directory.display()
                )
            })?;
        }
        Ok((kind, configs))
    }
}

/// Spreads `value` over the bits that a format such as `config:0-7,32-35` lists.
fn set(configs: &mut [u64; 4], format: &str, value: &str) -> Option<()> {
    let (name, bits) = format.split_once(':')?;
    let config = &mut configs[CONFIGS.iter().position(|known| *known == name)?];
    let mut value = match value.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok()?,
        None => value.parse().ok()?,
    };
    for bit in number_list(bits)? {
        *config = *config & !1u64.checked_shl(bit)? | (value & 1) << bit;
        value >>= 1;
    }
    (value == 0).then_some(())
}
