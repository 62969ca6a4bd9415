// SPDX-License-Identifier: MIT
//! Looks up tracepoints.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{bail, Context, Result};

use crate::perf::tracepoint::Format;
use crate::procfs;
use crate::text::{matches, nearest, printable};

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
    pub(super) fn formats(&self, pattern: &str) -> Result<Vec<(String, Format)>> {
        let mut formats = Vec::new();
        for (name, directory) in self.matching(pattern) {
            let format = read_format(&directory)
                .with_context(|| format!("cannot read the format of {name}; run as root"))?;
            formats.push((name, format));
        }
        let (shown, root) = (printable(pattern.as_bytes()), self.root.display());
        match formats
            .is_empty()
            .then(|| nearest(pattern, self.names().into_iter()))
        {
            Some(Some(near)) => bail!("unknown event {shown}; did you mean {near}?"),
            Some(None) => bail!(
                "unknown event {shown}; {root}/available_events lists this kernel's tracepoints"
            ),
            None => {}
        }
        Ok(formats)
    }

    /// Every tracepoint, as `SYSTEM:NAME`.
    pub fn names(&self) -> Vec<String> {
        let list = fs::read_to_string(self.root.join("available_events")).unwrap_or_default();
        list.lines()
            .map(|name| printable(name.as_bytes()))
            .collect()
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
