// SPDX-License-Identifier: GPL-2.0
//! Drives the scripted tracers, from call sites that are known to the byte.

use std::fs::File;
use std::os::fd::{AsRawFd, RawFd};
use std::time::{Duration, Instant};

use ustack_ktap::{ensure, ensure_eq, Context, Outcome};

use super::log::{Log, Stack};
use super::module::Module;

/// How long a test waits for what must happen at once.
pub(super) const PATIENCE: Duration = Duration::from_secs(30);

// These have both a frame pointer and a table, so both unwinders can walk them.
std::arch::global_asm!(
    ".macro api_function name, label, first, second",
    ".globl \\name, \\label",
    "\\name:",
    ".cfi_startproc",
    "push rbp",
    ".cfi_def_cfa_offset 16",
    ".cfi_offset rbp, -16",
    "mov rbp, rsp",
    "\\first",
    "\\second",
    "\\label:",
    "nop", // For the step `skip` to jump over.
    "pop rbp",
    ".cfi_def_cfa_offset 8",
    "ret",
    ".cfi_endproc",
    ".endm",
    "api_function api_write, api_write_resumes, \"mov eax, 1\", \"syscall\"",
    "api_function api_first, api_first_resumes, \"nop\", \"call api_write\"",
    "api_function api_second, api_second_resumes, \"nop\", \"call api_write\"",
);

extern "C" {
    fn api_first(file: RawFd, text: *const u8, size: usize) -> isize;
    fn api_second(file: RawFd, text: *const u8, size: usize) -> isize;
    static api_write_resumes: u8;
    static api_first_resumes: u8;
    static api_second_resumes: u8;
}

/// The function from which a script is written.
#[derive(Clone, Copy, Debug)]
pub(super) enum Caller {
    First,
    Second,
}

impl Caller {
    /// The two innermost frames of a script's kernel entry.
    pub(super) fn frames(self) -> [u64; 2] {
        let caller = match self {
            Self::First => &raw const api_first_resumes,
            Self::Second => &raw const api_second_resumes,
        };
        [&raw const api_write_resumes as u64, caller as u64]
    }

    /// Checks that `stack` is that of a script written from here.
    pub(super) fn check(self, stack: &Stack) -> Outcome {
        ensure!(
            stack.depth > 2 && stack.frames.starts_with(&self.frames()),
            "got {stack:x?}, expected {:x?} and more",
            self.frames()
        );
        Ok(())
    }
}

/// One of the two modules of scripted tracers.
pub struct Tracers {
    // Closed before the module is unloaded.
    run: File,
    module: Module,
}

impl Tracers {
    /// Loads the one that is written in C, and registers tracers `0..count`.
    pub fn in_c(count: usize) -> Outcome<Self> {
        Self::load("ustack_test", count)
    }

    /// The same for the one that is written in Rust.
    pub(super) fn in_rust(count: usize) -> Outcome<Self> {
        Self::load("ustack_test_rust", count)
    }

    fn load(name: &'static str, count: usize) -> Outcome<Self> {
        let module = Module::load(name, "")?;
        let run = File::options().write(true).open(module.file("run"))?;
        let tracers = Self { run, module };
        if count > 0 {
            let results = tracers.entry(&for_each("register", count))?;
            ensure_eq!(results.results("register"), vec![0; count]);
        }
        Ok(tracers)
    }

    /// Unloads the module now.
    pub(super) fn unload(self) -> Outcome {
        drop(self.run);
        self.module.unload()
    }

    /// The descriptor to which scripts are written.
    pub fn descriptor(&self) -> RawFd {
        self.run.as_raw_fd()
    }

    /// Runs a script in one kernel entry.
    pub(super) fn run(&self, script: &str) -> Outcome {
        self.run_from(Caller::First, script)
    }

    fn run_from(&self, caller: Caller, script: &str) -> Outcome {
        let write = match caller {
            Caller::First => api_first,
            Caller::Second => api_second,
        };
        // SAFETY: both functions are write(2), which only reads the script.
        let result = unsafe { write(self.descriptor(), script.as_ptr(), script.len()) };
        if result < 0 {
            return Err(std::io::Error::from_raw_os_error(-result as i32)).context(script);
        }
        Ok(())
    }

    /// Runs a script from [`Caller::First`], and takes the log.
    pub(super) fn entry(&self, script: &str) -> Outcome<Log> {
        self.entry_from(Caller::First, script)
    }

    pub(super) fn entry_from(&self, caller: Caller, script: &str) -> Outcome<Log> {
        self.run_from(caller, script)?;
        self.take_log()
    }

    /// The log so far.
    pub(super) fn log(&self) -> Outcome<Log> {
        Log::parse(&std::fs::read_to_string(self.module.file("log")).context("log")?)
    }

    /// Reads the log and empties it. Nothing may be running that adds to it.
    pub fn take_log(&self) -> Outcome<Log> {
        let log = self.log()?;
        self.run("clear")?;
        Ok(log)
    }

    /// Waits until the log has `count` events of this kind.
    pub(super) fn wait_for(&self, count: usize, what: &str) -> Outcome {
        let came = eventually(|| Ok(self.log()?.all(what).count() >= count))?;
        ensure!(came, "no {count} of {what}: {:?}", self.log()?);
        Ok(())
    }
}

/// A script with the verb for each of the tracers `0..count`.
pub(super) fn for_each(verb: &str, count: usize) -> String {
    let steps: Vec<_> = (0..count)
        .map(|tracer| format!("{verb} {tracer}"))
        .collect();
    steps.join(";")
}

/// Whether the condition comes to hold within [`PATIENCE`].
pub fn eventually(mut holds: impl FnMut() -> Outcome<bool>) -> Outcome<bool> {
    let start = Instant::now();
    while !holds()? {
        if start.elapsed() > PATIENCE {
            return Ok(false);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(true)
}
