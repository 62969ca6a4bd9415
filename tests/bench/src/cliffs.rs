// SPDX-License-Identifier: GPL-2.0
//! What a sample costs in programs that are large in one way each, against a small one.

use ustack_ktap::{Kernel, Outcome};
use ustack_selftest::crowd::{Crowd, Shape, FRAMES};
use ustack_selftest::ladder::Output;

use crate::figures::{emit, Figures};
use crate::table::{Table, Target};

const THREADED: Shape = Shape {
    threads: 64,
    ..Shape::SMALL
};
const SHAPES: [(&str, Shape); 5] = [
    ("50 functions", Shape::SMALL),
    ("20,000 functions", Shape::WIDE),
    ("2,000 functions in 500 libraries", Shape::SCATTERED),
    ("50 libraries, mmap between samples", Shape::CHURNING),
    ("64 threads", THREADED),
];
const OUTPUTS: [(&str, Output); 2] = [
    ("deferred", Output::SampleAndStack),
    ("immediate", Output::Immediate),
];
/// Each of 20,000 functions is then met twelve times on average.
const WARMING_ROUNDS: usize = 10;
const ROUNDS: usize = 3;

pub fn measure() -> Outcome {
    if Kernel::running() == Kernel::C {
        return Ok(());
    }
    for (way, output) in OUTPUTS {
        for (name, shape) in SHAPES {
            let mut crowd = Crowd::start(shape)?;
            let (untraced, _) = crowd.round()?;
            crowd.trace(output)?;
            (0..WARMING_ROUNDS).try_for_each(|_| crowd.round().map(drop))?;
            let rounds = (0..ROUNDS).map(|_| crowd.whole_round());
            let traced = rounds.sum::<Outcome<f64>>()? / ROUNDS as f64;
            emit(format_args!("{way}: {name}"), traced - untraced);
        }
    }
    Ok(())
}

pub fn report(rust: &Figures, _c: &Figures) -> Outcome<Vec<Table>> {
    let title = format!("Instructions for a warm sample of {FRAMES} frames");
    let mut table = Table::comparing(&title, "this", SHAPES[0].0);
    for (way, _) in OUTPUTS {
        let small = rust.get(format_args!("{way}: {}", SHAPES[0].0))?;
        for (name, _) in &SHAPES[1..] {
            let label = format!("{way}: {name}");
            table.compare(&label, rust.get(&label)?, Some(small), Target::Times(2.0));
        }
    }
    Ok(vec![table])
}
