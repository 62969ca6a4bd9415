// SPDX-License-Identifier: MIT
//! Looks up tracepoints.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{bail, ensure, Context, Result};
use perf_event_open_sys::bindings::PERF_TYPE_TRACEPOINT;

use super::events::EventSpec;
use super::procfs;
use crate::perf::tracepoint::Format;
use crate::text::{matches, printable};

pub struct Tracefs {
    pub root: PathBuf,
}

impl Tracefs {
    pub fn find() -> Result<Self> {
        let mounted = procfs::mounts(|kind, _| kind == "tracefs")
            .into_iter()
            .map(|(point, _)| point);
        let root = mounted
            .chain(["/sys/kernel/debug/tracing".into()])
            .next()
            .map(PathBuf::from)
            .unwrap_or_default();
        match fs::read_dir(root.join("events")) {
            Ok(_) => Ok(Self { root }),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                bail!(
                    "no permission to read the tracepoints in {}; run as root",
                    root.display()
                )
            }
            Err(_) => {
                bail!("tracefs is not mounted; run `mount -t tracefs none /sys/kernel/tracing`")
            }
        }
    }

    /// The tracepoints that match `SYSTEM:NAME`. There is at least one.
    pub fn tracepoints(&self, pattern: &str) -> Result<Vec<EventSpec>> {
        let mut specs = Vec::new();
        for (name, directory) in self.matching(pattern) {
            let format = read_format(&directory)
                .with_context(|| format!("cannot read the format of {name}; run as root"))?;
            specs.push(EventSpec::new(
                name,
                (PERF_TYPE_TRACEPOINT, format.id),
                Some(format),
            ));
        }
        let (pattern, root) = (printable(pattern.as_bytes()), self.root.display());
        ensure!(
            !specs.is_empty(),
            "unknown event {pattern}; {root}/available_events lists this kernel's tracepoints"
        );
        Ok(specs)
    }

    pub fn by_id(&self, id: u64) -> Option<(String, Format)> {
        let has_id = |directory: &Path| {
            fs::read_to_string(directory.join("id")).is_ok_and(|text| text.trim().parse() == Ok(id))
        };
        let (name, directory) = self
            .matching("*:*")
            .into_iter()
            .find(|(_, directory)| has_id(directory))?;
        Some((name, read_format(&directory)?))
    }

    fn matching(&self, pattern: &str) -> Vec<(String, PathBuf)> {
        let (systems, names) = pattern.split_once(':').unwrap_or(("*", pattern));
        let mut found = Vec::new();
        for (system, directory) in subdirectories(&self.root.join("events"), systems) {
            let events = subdirectories(&directory, names);
            found.extend(events.map(|(name, directory)| (format!("{system}:{name}"), directory)));
        }
        found.sort();
        found
    }
}

fn subdirectories<'a>(
    directory: &Path,
    pattern: &'a str,
) -> impl Iterator<Item = (String, PathBuf)> + 'a {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path())))
        .filter(move |(name, _)| matches(pattern, name))
}

fn read_format(directory: &Path) -> Option<Format> {
    Format::parse(&fs::read_to_string(directory.join("format")).ok()?)
}
