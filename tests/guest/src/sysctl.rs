// SPDX-License-Identifier: GPL-2.0
//! Sysctls that go back to their old value.

use std::path::PathBuf;

use ustack_ktap::{Context, Outcome};

use crate::{mode, stack::MAX_FRAMES};

/// The ways the walker may step from a frame to its caller.
pub const METHODS: &str = "kernel.unwind_user_methods";
/// Whether walks that may not wait use tables too.
pub const IMMEDIATE: &str = "kernel.unwind_user_immediate";
/// perf's limit on frames, 127 by default.
pub const PERF_MAX_STACK: &str = "kernel.perf_event_max_stack";
/// Zero stops perf from lowering the sample rate, as it soon does under emulation.
pub const PERF_CPU_PERCENT: &str = "kernel.perf_cpu_time_max_percent";
/// The highest sample rate that perf accepts.
pub const PERF_MAX_RATE: &str = "kernel.perf_event_max_sample_rate";
/// At 2, kernel addresses are hidden even from root.
pub const KERNEL_POINTERS: &str = "kernel.kptr_restrict";

fn path(name: &str) -> PathBuf {
    PathBuf::from("/proc/sys").join(name.replace('.', "/"))
}

/// The value, without its newline.
pub fn read(name: &str) -> Outcome<String> {
    Ok(std::fs::read_to_string(path(name))
        .context(name)?
        .trim_end()
        .to_owned())
}

/// Writes the value and a newline, as `echo` would.
pub fn write(name: &str, value: &str) -> std::io::Result<()> {
    std::fs::write(path(name), format!("{value}\n"))
}

/// Puts a sysctl back when dropped.
#[must_use]
pub struct Guard {
    name: &'static str,
    old: String,
}

impl Guard {
    /// Remembers the value.
    pub fn keep(name: &'static str) -> Outcome<Self> {
        Ok(Self {
            name,
            old: read(name)?,
        })
    }

    /// Remembers the value, and changes it.
    pub fn set(name: &'static str, value: &str) -> Outcome<Self> {
        let guard = Self::keep(name)?;
        write(name, value).context(format_args!("{name}={value}"))?;
        Ok(guard)
    }

    /// Writes the remembered value back now.
    pub fn restore(&self) {
        if read(self.name).is_ok_and(|now| now == self.old) {
            return;
        }
        if let Err(error) = write(self.name, &self.old) {
            eprintln!("cannot put back {}={}: {error}", self.name, self.old);
        }
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.restore();
    }
}

/// Lets perf report stacks as deep as the unwinder's.
pub fn allow_deep_stacks() -> Outcome<Guard> {
    // An immediate stack is as deep as perf asks for.
    let depth = if mode::is_immediate() {
        MAX_FRAMES
    } else {
        1024
    };
    Guard::set(PERF_MAX_STACK, &depth.to_string())
}

/// Lets perf keep any sample rate up to 100 kHz.
pub fn allow_fast_sampling() -> Outcome<[Guard; 2]> {
    // The rate can be written only while the percentage is not zero.
    let rate = Guard::set(PERF_MAX_RATE, "100000")?;
    Ok([Guard::set(PERF_CPU_PERCENT, "0")?, rate])
}
