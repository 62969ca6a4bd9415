// SPDX-License-Identifier: GPL-2.0
//! Drives `crowd.c`, whose stacks go through many functions, libraries or threads.

use ustack_ktap::{ensure_eq, Outcome};

use crate::ladder::{Ladder, Output};
use crate::perf::{Ring, RingRecord};
use crate::programs;

/// The frames of each of its stacks. A helper thread's has one less.
pub const FRAMES: usize = 30;
/// The bottom, `make_calls`, and the four from `main` out.
const OTHER_FRAMES: usize = 6;
/// The calls of a round. Their records fit a ring.
pub const CALLS: usize = 1024;

/// The kind of program.
#[derive(Clone, Copy)]
pub struct Shape {
    /// Of each library: 4, 50 or 20,000.
    pub functions: usize,
    /// Each is a file of its own.
    pub libraries: usize,
    /// They share the calls.
    pub threads: usize,
    /// It maps and unmaps data before each call.
    pub churns: bool,
}

impl Shape {
    /// Well within a new cache.
    pub const SMALL: Self = Self {
        functions: 50,
        libraries: 1,
        threads: 1,
        churns: false,
    };
    /// Many hot functions.
    pub const WIDE: Self = Self {
        functions: 20_000,
        ..Self::SMALL
    };
    /// Many mappings.
    pub const SCATTERED: Self = Self {
        functions: 4,
        libraries: 500,
        ..Self::SMALL
    };
    /// Mappings of data come and go.
    pub const CHURNING: Self = Self {
        libraries: 50,
        churns: true,
        ..Self::SCATTERED
    };
}

/// The program, and an event on all of its threads.
pub struct Crowd {
    ladder: Ladder,
    ring: Option<Ring>,
}

impl Crowd {
    /// Writes its libraries into the current directory, and starts it on CPU 0.
    pub fn start(shape: Shape) -> Outcome<Self> {
        let library = programs::path(&format!("crowd-{}.so", shape.functions))?;
        let library = std::fs::read(library)?;
        let mut command = programs::command("taskset");
        command.args(["-c", "0"]).arg(programs::path("crowd")?);
        command.arg(shape.threads.to_string());
        command.arg(if shape.churns { "churn" } else { "steady" });
        for number in 0..shape.libraries {
            let copy = format!("./crowd-{}-{number}.so", shape.functions);
            std::fs::write(&copy, &library)?;
            command.arg(copy);
        }
        let ladder = Ladder::of(command)?;
        Ok(Self { ladder, ring: None })
    }

    /// Takes a stack at each call from now on.
    pub fn trace(&mut self, output: Output) -> Outcome {
        self.ring = Some(Ring::open(output.attribute()?, -1, 0)?);
        Ok(())
    }

    /// The process.
    pub fn pid(&self) -> u32 {
        self.ladder.pid()
    }

    /// Makes one call, whose stack no round counts.
    pub fn call_once(&mut self) -> Outcome {
        self.ladder.climb(1, 1).map(drop)
    }

    /// Makes a round of calls. Gives the nanoseconds of each, and how many had all their frames.
    pub fn round(&mut self) -> Outcome<(f64, usize)> {
        let time = self.ladder.climb(FRAMES - OTHER_FRAMES, CALLS)?;
        let records = self.ring.as_mut().map(Ring::drain).transpose()?;
        let is_whole = |record: &&RingRecord| (FRAMES - 1..=FRAMES).contains(&record.depth());
        let whole = records.iter().flatten().filter(is_whole).count();
        Ok((time / CALLS as f64, whole))
    }

    /// The nanoseconds of each call of a round, all of whose stacks must be whole.
    pub fn whole_round(&mut self) -> Outcome<f64> {
        let (time, whole) = self.round()?;
        ensure_eq!(whole, CALLS, "whole stacks");
        Ok(time)
    }
}
