// SPDX-License-Identifier: GPL-2.0
//! What one timer sample of a real program costs, through perf's ABI alone.
//!
//! An event stays open over all its runs, as on a host that is profiled all day: each process is
//! new, but its files have been seen.

use std::collections::HashSet;

use ustack_ktap::{ensure, Kernel, Outcome};
use ustack_selftest::perf::{timer_attribute, Ring, RingRecord};
use ustack_selftest::sysctl::Guard;

use crate::figures::{emit, Figures};
use crate::stacks::scale;
use crate::table::{number, Table};
use crate::work::{steady_the_guest, Work};

/// perf's default rate.
const PERIOD_NS: u64 = 250_000;
const RING_BYTES: usize = 64 << 20;
/// Besides one that comes first and does not count.
const RUNS: usize = 3;

/// What stock Linux charges for a deferred stack by frame pointers, by this method.
const REFERENCE_STACK: f64 = 960.0;
const REFERENCE_FRAME: f64 = 144.0;

/// Each program, and how many times the reference its stacks may cost.
const PROGRAMS: [(&str, f64); 6] = [
    ("python3", 1.0),
    ("sqlite3", 1.0),
    ("git", 1.0),
    ("openssl", 1.0),
    ("cc1", 1.5),
    ("build", 2.0),
];
const WAYS: [&str; 2] = ["deferred", "immediate"];

struct Run {
    instructions: f64,
    samples: f64,
    frames: f64,
}

fn open(way: &str) -> Outcome<Ring> {
    let mut attribute = timer_attribute(PERIOD_NS, way != "sample");
    attribute.set_inherit(1);
    attribute.set_exclude_kernel(1);
    attribute.set_sample_id_all(0);
    attribute.set_defer_callchain((way == "deferred").into());
    attribute.set_defer_output((way == "deferred").into());
    Ring::of_size(attribute, 0, 0, RING_BYTES)
}

fn run(work: &Work, ring: Option<&mut Ring>) -> Outcome<Run> {
    let instructions = work.by_itself()?;
    let (mut samples, mut depth, mut cookies) = (0, 0, HashSet::new());
    for record in ring.map(Ring::drain).transpose()?.unwrap_or_default() {
        match &record {
            RingRecord::Sample { pid, cookie, .. } if *pid != std::process::id() => {
                samples += 1;
                cookies.extend(*cookie);
            }
            RingRecord::Deferred { cookie, .. } if cookies.contains(cookie) => {}
            _ => continue,
        }
        depth += record.depth();
    }
    Ok(Run {
        instructions,
        samples: samples.into(),
        frames: depth as f64,
    })
}

fn median(work: &Work, mut ring: Option<Ring>) -> Outcome<Run> {
    let runs = (0..=RUNS).map(|_| run(work, ring.as_mut()));
    let mut runs = runs.collect::<Outcome<Vec<_>>>()?.split_off(1);
    runs.sort_by(|a, b| a.instructions.total_cmp(&b.instructions));
    Ok(runs.swap_remove(RUNS / 2))
}

pub fn measure() -> Outcome {
    if Kernel::running() == Kernel::C {
        return Ok(());
    }
    let _steady = steady_the_guest()?;
    let _same_addresses = Guard::set("kernel.randomize_va_space", "0")?;
    for (name, _) in PROGRAMS {
        let work = Work::prepare(name, scale(name))?;
        let untraced = median(&work, None)?.instructions;
        for way in ["sample"].into_iter().chain(WAYS) {
            let run = median(&work, Some(open(way)?))?;
            ensure!(run.samples > 0.0, "{name}: no samples");
            let cost = (run.instructions - untraced) / run.samples;
            emit(format_args!("{name} {way}"), cost);
            emit(
                format_args!("{name} {way} frames"),
                run.frames / run.samples,
            );
        }
    }
    Ok(())
}

pub fn report(rust: &Figures, _c: &Figures) -> Outcome<Vec<Table>> {
    let headings = [
        "",
        "frames",
        "sample",
        "its stack",
        "reference",
        "ratio",
        "target",
    ];
    let mut table = Table::new("Instructions for a timer sample at 4 kHz", &headings);
    for (name, limit) in PROGRAMS {
        for way in WAYS {
            let frames = rust.get(format_args!("{name} {way} frames"))?;
            let sample = rust.get(format_args!("{name} {way}"))?;
            let stack = sample - rust.get(format_args!("{name} sample"))?;
            let reference = REFERENCE_STACK + REFERENCE_FRAME * frames;
            let ratio = stack / reference;
            let mut cells = vec![format!("{name}, {way}")];
            cells.extend([frames, sample, stack, reference].map(number));
            cells.push(format!("{ratio:.2}"));
            cells.push(table.verdict(format_args!("at most {limit}x"), ratio <= limit));
            table.row(cells);
        }
    }
    Ok(vec![table])
}
