// SPDX-License-Identifier: GPL-2.0
//! Drives `ladder.c`, which makes system calls at a chosen depth.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use ustack_ktap::{Context, Outcome};
use ustack_selftest::perf::{tracepoint_attribute, Ring, RingRecord};
use ustack_selftest::programs;

/// The event of the ladder's system call.
pub const EVENT: &str = "syscalls:sys_enter_getppid";

/// The frames besides the rungs that the frame pointer finds: the bottom, `main` and its caller.
pub const FRAME_POINTER_EXTRA: usize = 3;
/// Tables also find `__libc_start_main` and `_start`.
pub const TABLE_EXTRA: usize = 5;

/// Short rounds, so that some have no timer interrupt in them.
pub const CALLS: usize = 20;
pub const ROUNDS: usize = 7;

pub struct Ladder {
    child: Child,
    answers: BufReader<ChildStdout>,
}

/// What perf writes for each system call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Output {
    /// The sample and its cookie; the stack is walked and delivered, but not written.
    Sample,
    SampleAndStack,
}

impl Ladder {
    /// Starts one of the builds, with its file in the page cache and its stack touched.
    pub fn start(build: &str) -> Outcome<Self> {
        let path = programs::path(build)?;
        std::fs::read(&path)?;
        let mut command = Command::new(path);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let answers = BufReader::new(child.stdout.take().context("pipe")?);
        let mut ladder = Self { child, answers };
        ladder.climb(110, 0)?;
        Ok(ladder)
    }

    pub fn perf(&self, output: Output) -> Outcome<Ring> {
        let mut attribute = tracepoint_attribute(EVENT)?;
        attribute.set_sample_id_all((output == Output::SampleAndStack).into());
        attribute.set_defer_output((output == Output::SampleAndStack).into());
        Ring::open(attribute, self.child.id() as i32, -1)
    }

    /// The instructions of `calls` system calls, and of reading the clock.
    pub fn climb(&mut self, rungs: usize, calls: usize) -> Outcome<f64> {
        let input = self.child.stdin.as_mut().context("pipe")?;
        input.write_all(format!("{rungs} {calls}\n").as_bytes())?;
        let mut answer = String::new();
        self.answers.read_line(&mut answer)?;
        answer.trim().parse().context("the ladder's answer")
    }

    /// The instructions of one system call that has been made before.
    pub fn cost(&mut self, rungs: usize) -> Outcome<f64> {
        let clock = least(|| self.climb(rungs, 0))?;
        Ok((least(|| self.climb(rungs, CALLS))? - clock) / CALLS as f64)
    }

    /// How many frames perf gets, so that no unwinder looks cheap by stopping early.
    pub fn frames(&mut self, rungs: usize) -> Outcome<usize> {
        let mut ring = self.perf(Output::SampleAndStack)?;
        self.climb(rungs, 2)?;
        let depth = |record: RingRecord| match record {
            RingRecord::Deferred { frames, .. } => Some(frames.len()),
            _ => None,
        };
        let last = ring.drain()?.into_iter().rev().find_map(depth);
        last.context("a deferred stack")
    }
}

impl Drop for Ladder {
    fn drop(&mut self) {
        // This closes its input, which ends it.
        let _ = self.child.wait();
    }
}

/// The least of a few measurements: interrupts only ever add.
pub fn least(mut measure: impl FnMut() -> Outcome<f64>) -> Outcome<f64> {
    (0..ROUNDS).try_fold(f64::INFINITY, |least, _| Ok(least.min(measure()?)))
}
