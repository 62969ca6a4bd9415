// SPDX-License-Identifier: GPL-2.0
//! Runs stock `perf record` and `perf script`.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};

use perf_event_open_sys::bindings::{PERF_RECORD_LOST, PERF_RECORD_SAMPLE};
use ustack_ktap::{ensure, Context, Failure, Kernel, Outcome};

use super::script::{self, Sample, END_EVENT};
use crate::mode;
use crate::programs::{command, output, MARK_SYSCALL};
use crate::stack::Stack;
use crate::tracefs::Event;

const DEFERRED: &str = "fp,defer";

/// A `perf record` command line.
pub struct Record {
    arguments: Vec<String>,
    call_graph: String,
    with_ends: bool,
}

impl Record {
    /// Records these events with `--call-graph fp,defer`, and why each walk ended, unless
    /// the [`mode`] says otherwise.
    pub fn new(events: &[Event]) -> Self {
        let mut arguments = Vec::new();
        for event in events {
            arguments.extend(["-e".to_owned(), event.name.clone()]);
            if !event.filter.is_empty() {
                arguments.extend(["--filter".to_owned(), event.filter.clone()]);
            }
        }
        Self {
            arguments,
            call_graph: if mode::is_immediate() { "fp" } else { DEFERRED }.into(),
            with_ends: Kernel::running() == Kernel::Rust && !mode::is_immediate(),
        }
    }

    /// Samples `event`, such as `cpu-clock:u`, this many times a second, and records nothing else.
    pub fn sampling(event: &str, hertz: u32) -> Self {
        let period = (1_000_000_000 / hertz).to_string();
        Self::new(&[])
            .without_ends()
            .options(&["-e", event, "-c", &period])
    }

    /// Leaves out the end reasons, which take a record for each walk.
    #[must_use]
    pub fn without_ends(mut self) -> Self {
        self.with_ends = false;
        self
    }

    /// Adds options for `perf record`.
    #[must_use]
    pub fn options(mut self, options: &[&str]) -> Self {
        self.arguments
            .extend(options.iter().map(|&option| option.to_owned()));
        self
    }

    /// Uses another `--call-graph` mode, to compare with.
    #[must_use]
    pub fn call_graph(mut self, mode: &str) -> Self {
        self.call_graph = mode.into();
        self
    }

    /// Records a shell script, every step of which must succeed.
    pub fn shell(&self, script: &str) -> Outcome<Recording> {
        self.run(&["sh", "-ec", script])
    }

    /// Records a command, which must succeed.
    pub fn run(&self, words: &[impl AsRef<std::ffi::OsStr>]) -> Outcome<Recording> {
        static RECORDINGS: AtomicU32 = AtomicU32::new(0);
        let number = RECORDINGS.fetch_add(1, Ordering::Relaxed);
        let file = std::env::current_dir()?.join(format!("perf-{number}.data"));

        let mut perf = command("perf");
        perf.args([
            "record",
            "--no-buildid",
            "--no-buildid-cache",
            "--no-bpf-event",
        ])
        .args([
            "--synth=no",
            "--mmap-pages=8M",
            "--user-callchains",
            "--call-graph",
        ])
        .args([&self.call_graph, "-o"])
        .arg(&file)
        .args(&self.arguments);
        if self.with_ends {
            perf.args(["-e", &format!("{END_EVENT}/call-graph=no/")]);
        }
        let recording = Recording {
            output: output(perf.arg("--").args(words))?,
            file,
        };
        if self.call_graph == DEFERRED && !recording.defers()? {
            return Err(Failure::Broken(
                "perf recorded without defer_callchain".into(),
            ));
        }
        Ok(recording)
    }
}

/// A `perf.data` file.
pub struct Recording {
    pub file: PathBuf,
    /// What the command printed.
    pub output: String,
}

impl Recording {
    // Offsets in the file's header, and in an attribute.
    const ATTRIBUTES_AT: u64 = 24;
    const DATA_AT: u64 = 40;
    const DATA_SIZE: u64 = 48;
    const ATTRIBUTE_FLAGS: u64 = 40;
    const DEFER_CALLCHAIN: u64 = 1 << 38;

    fn word_at(&self, offset: u64) -> Outcome<u64> {
        let mut word = [0; 8];
        File::open(&self.file)?
            .read_exact_at(&mut word, offset)
            .context(self.file.display())?;
        Ok(u64::from_ne_bytes(word))
    }

    /// perf silently does without deferral when it cannot have it.
    fn defers(&self) -> Outcome<bool> {
        let first_attribute = self.word_at(Self::ATTRIBUTES_AT)?;
        Ok(self.word_at(first_attribute + Self::ATTRIBUTE_FLAGS)? & Self::DEFER_CALLCHAIN != 0)
    }

    /// The size of all records, without the file's headers.
    pub fn data_bytes(&self) -> Outcome<u64> {
        self.word_at(Self::DATA_SIZE)
    }

    /// Counts without decoding, which takes far longer than recording.
    pub fn count_samples(&self) -> Outcome<u64> {
        let mut offset = self.word_at(Self::DATA_AT)?;
        let (end, mut samples) = (offset + self.data_bytes()?, 0);
        while offset < end {
            let header = self.word_at(offset)?;
            let (kind, size) = (header as u32, header >> 48);
            ensure!(kind != PERF_RECORD_LOST && size != 0, "a lost record");
            samples += u64::from(kind == PERF_RECORD_SAMPLE);
            offset += size;
        }
        ensure!(samples > 0, "perf took no sample");
        Ok(samples)
    }

    fn script(&self, options: &[&str]) -> Outcome<String> {
        let fields = "tid,time,event,ip,dso,dsoff";
        output(
            command("perf")
                .args([
                    "script",
                    "--ns",
                    "--no-inline",
                    "--no-demangle",
                    "--max-stack=1024",
                ])
                .args(["--kallsyms=/dev/null", "--show-lost-events", "-i"])
                .arg(&self.file)
                .args([
                    "-F",
                    &format!("sw:{fields}"),
                    "-F",
                    &format!("trace:{fields},trace"),
                ])
                .args(options),
        )
    }

    /// The samples in time order, with the stacks that `perf script` joined to them. Fails if there
    /// is none, or if any was lost.
    pub fn samples(&self) -> Outcome<Vec<Sample>> {
        let mut samples = script::joined(&self.script(&[])?)?;
        let rehearsal = format!("NR {MARK_SYSCALL} (1,");
        samples.retain(|sample| mode::rehearsals() == 0 || !sample.event.contains(&rehearsal));
        ensure!(!samples.is_empty(), "perf took no sample");
        Ok(samples)
    }

    /// The stacks of [`Recording::samples`].
    pub fn stacks(&self) -> Outcome<Vec<Stack>> {
        Ok(self
            .samples()?
            .into_iter()
            .map(|sample| sample.stack)
            .collect())
    }

    /// The text of each sample's stack, with the names that perf finds.
    pub fn named_stacks(&self) -> Outcome<Vec<String>> {
        let mut perf = command("perf");
        perf.args([
            "script",
            "--no-inline",
            "--max-stack=1024",
            "-F",
            "ip,sym",
            "-i",
        ]);
        let text = output(perf.arg(&self.file))?;
        Ok(text.trim().split("\n\n").map(str::to_owned).collect())
    }

    /// The cookie and stack of each deferred record, in time order.
    pub fn deferred_records(&self) -> Outcome<Vec<(u64, Stack)>> {
        script::deferred_records(&self.script(&["--no-merge-callchains"])?)
    }
}
