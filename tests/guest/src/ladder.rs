// SPDX-License-Identifier: GPL-2.0
//! Drives `ladder.c`, which makes system calls at a chosen depth.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use perf_event_open_sys::bindings::perf_event_attr;
use ustack_ktap::{Context, Outcome};

use crate::perf::{tracepoint_attribute, Ring, RingRecord};
use crate::programs;

/// The event of the ladder's system call.
pub const EVENT: &str = "syscalls:sys_enter_getppid";

/// The frames besides the rungs that the frame pointer finds: the bottom, `main` and its caller.
pub const FRAME_POINTER_EXTRA: usize = 3;
/// Tables also find `__libc_start_main` and `_start`.
pub const TABLE_EXTRA: usize = 5;

/// Short rounds, so that some have no timer interrupt in them.
pub const CALLS: usize = 20;
/// How many rounds [`least`] makes.
pub const ROUNDS: usize = 7;

/// The running program.
pub struct Ladder {
    child: Child,
    answers: BufReader<ChildStdout>,
}

/// What perf writes for each system call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Output {
    /// The sample and its cookie; the stack is walked and delivered, but not written.
    Sample,
    /// The sample, and its stack later.
    SampleAndStack,
    /// The sample with its stack in it, which is not deferred.
    Immediate,
}

impl Output {
    /// The event that writes this.
    pub fn attribute(self) -> Outcome<perf_event_attr> {
        let mut attribute = tracepoint_attribute(EVENT)?;
        attribute.set_sample_id_all((self == Self::SampleAndStack).into());
        attribute.set_defer_output((self == Self::SampleAndStack).into());
        attribute.set_defer_callchain((self != Self::Immediate).into());
        Ok(attribute)
    }
}

impl Ladder {
    /// Starts one of the builds, with its file in the page cache and its stack touched.
    pub fn start(build: &str) -> Outcome<Self> {
        let path = programs::path(build)?;
        std::fs::read(&path)?;
        Self::of(Command::new(path))
    }

    /// Starts any program that answers as `ladder.c` does.
    pub fn of(mut command: Command) -> Outcome<Self> {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let answers = BufReader::new(child.stdout.take().context("pipe")?);
        let mut ladder = Self { child, answers };
        ladder.climb(110, 0)?;
        Ok(ladder)
    }

    /// The process.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Traces its calls.
    pub fn perf(&self, output: Output) -> Outcome<Ring> {
        Ring::open(output.attribute()?, self.pid() as i32, -1)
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
        self.frames_of(Output::SampleAndStack, rungs)
    }

    /// The same for any output that has frames.
    pub fn frames_of(&mut self, output: Output, rungs: usize) -> Outcome<usize> {
        let mut ring = self.perf(output)?;
        // An immediate walk needs a worker's turn, and a few samples to fill its cache.
        (0..ROUNDS).try_for_each(|_| self.climb(rungs, 2).map(drop))?;
        let last = ring.drain()?.last().map(RingRecord::depth);
        last.context("a stack")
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
