// SPDX-License-Identifier: GPL-2.0
//! Kprobe and uprobe events that are removed on drop.

use std::io::Write;
use std::sync::atomic::{AtomicU32, Ordering};

use ustack_ktap::{Context, Outcome};

use super::{Event, PREFIX, ROOT};
use crate::programs;
use crate::symbols::Elf;

/// A probe event. It must outlive every tracer that has it enabled.
pub struct Probe {
    name: String,
}

impl Probe {
    /// At the start of a kernel function.
    pub fn kernel(function: &str) -> Outcome<Self> {
        Self::define('p', function)
    }

    /// At a symbol of a test program.
    pub fn user(program: &str, symbol: &str) -> Outcome<Self> {
        Self::define('p', &location(program, symbol)?)
    }

    /// At the return from a function of a test program.
    pub fn user_return(program: &str, function: &str) -> Outcome<Self> {
        Self::define('r', &location(program, function)?)
    }

    fn define(kind: char, location: &str) -> Outcome<Self> {
        static PROBES: AtomicU32 = AtomicU32::new(0);
        let name = format!(
            "probe_{}_{}",
            std::process::id(),
            PROBES.fetch_add(1, Ordering::Relaxed)
        );
        command(&format!("{kind}:{PREFIX}/{name} {location}")).context(location)?;
        Ok(Self { name })
    }

    /// The probe's hits.
    pub fn event(&self) -> Event {
        Event::new(&format!("{PREFIX}:{}", self.name), "")
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        if let Err(error) = command(&format!("-:{PREFIX}/{}", self.name)) {
            eprintln!("cannot remove {}: {error}", self.name);
        }
    }
}

fn location(program: &str, symbol: &str) -> Outcome<String> {
    let path = programs::path(program)?;
    Ok(format!(
        "{}:{:#x}",
        path.display(),
        Elf::read(&path)?.offset_of(symbol)?
    ))
}

/// Appends, as truncating the file would remove everyone's probes.
pub(super) fn command(line: &str) -> std::io::Result<()> {
    let mut file = std::fs::File::options()
        .append(true)
        .open(format!("{ROOT}/dynamic_events"))?;
    file.write_all(line.as_bytes())
}
