// SPDX-License-Identifier: GPL-2.0
//! An ftrace instance that is removed on drop.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};

use ustack_ktap::{Context, Outcome};

use super::{event_directory, Event, Trace, PREFIX, ROOT};

/// The file, within an instance, that turns deferred stacks on.
pub const OPTION: &str = "options/userstacktrace_delay";

/// An ftrace instance.
pub struct Instance {
    directory: PathBuf,
}

impl Instance {
    /// Makes one with nothing turned on.
    pub fn new() -> Outcome<Self> {
        static INSTANCES: AtomicU32 = AtomicU32::new(0);
        let number = INSTANCES.fetch_add(1, Ordering::Relaxed);
        let directory = format!("{ROOT}/instances/{PREFIX}_{}_{number}", std::process::id());
        std::fs::create_dir(&directory).context(&directory)?;
        Ok(Self {
            directory: directory.into(),
        })
    }

    /// Makes one that traces these events with deferred user stacks.
    pub fn with_stacks(events: &[Event]) -> Outcome<Self> {
        let instance = Self::new()?;
        instance.write(OPTION, "1")?;
        events.iter().try_for_each(|event| instance.enable(event))?;
        Ok(instance)
    }

    /// The path of one of the instance's files.
    pub fn path(&self, file: &str) -> PathBuf {
        self.directory.join(file)
    }

    /// Writes one of the instance's files.
    pub fn write(&self, file: &str, value: &str) -> Outcome {
        std::fs::write(self.path(file), value).context(format_args!("writing {value:?} to {file}"))
    }

    /// Reads one of the instance's files.
    pub fn read(&self, file: &str) -> Outcome<String> {
        let bytes = std::fs::read(self.path(file)).context(file)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Starts tracing an event. An event has one filter, so a second call replaces the first.
    pub fn enable(&self, event: &Event) -> Outcome {
        let directory = event_directory(&event.name);
        if !event.filter.is_empty() {
            self.write(&format!("{directory}/filter"), &event.filter)?;
        }
        self.write(&format!("{directory}/enable"), "1")
    }

    /// Parses what the buffer holds.
    pub fn trace(&self) -> Outcome<Trace> {
        Trace::parse(&self.read("trace")?)
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        if let Err(error) = std::fs::remove_dir(&self.directory) {
            eprintln!("cannot remove {}: {error}", self.directory.display());
        }
    }
}
