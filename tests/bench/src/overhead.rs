// SPDX-License-Identifier: GPL-2.0
//! What sampling at 999 Hz adds to real work, against the same recording on the `c` kernel.

use ustack_ktap::{ensure, Outcome};
use ustack_selftest::perf::Record;
use ustack_selftest::sysctl::Guard;

use crate::figures::{emit, Figures};
use crate::table::{number, Table, Target};
use crate::work::{steady_the_guest, Work};

/// Each workload, and how many times the `c` kernel's instructions it may take.
const WORKLOADS: [(&str, f64); 2] = [("python3", 1.01), ("build", 1.03)];
const RUNS: usize = 3;

pub fn measure() -> Outcome {
    let _steady = steady_the_guest()?;
    let _same_addresses = Guard::set("kernel.randomize_va_space", "0")?;
    let record = Record::sampling("cpu-clock", 999);
    for (name, _) in WORKLOADS {
        let work = Work::prepare(name, 8)?;
        emit(format_args!("{name} untraced"), work.untraced()?);
        let runs = (0..RUNS).map(|_| work.record(&record));
        let mut runs = runs.collect::<Outcome<Vec<_>>>()?;
        runs.sort_by(|(_, a), (_, b)| a.by_workload.total_cmp(&b.by_workload));
        let (recording, median) = &runs[RUNS / 2];
        let range = runs[RUNS - 1].1.by_workload - runs[0].1.by_workload;
        emit(format_args!("{name} sampled"), median.by_workload);
        emit(format_args!("{name} range"), range);
        emit(format_args!("{name} perf"), median.by_perf);

        let samples = recording.samples()?.len() as f64;
        ensure!(
            samples > median.by_workload * 800e-9,
            "{name}: only {samples} samples"
        );
        emit(format_args!("{name} samples"), samples);
    }
    Ok(())
}

pub fn report(rust: &Figures, c: &Figures) -> Outcome<Vec<Table>> {
    let mut table = Table::comparing(
        "Sampling at 999 Hz, in thousands of instructions",
        "rust",
        "c",
    );
    for (name, limit) in WORKLOADS {
        let samples = number(rust.get(format_args!("{name} samples"))?);
        let rows = [
            ("untraced", "untraced".into(), Target::None),
            (
                "sampled",
                format!("with {samples} samples"),
                Target::Times(limit),
            ),
            ("range", format!("range of {RUNS} such runs"), Target::None),
            ("perf", "perf record's own process".into(), Target::None),
        ];
        for (figure, label, target) in rows {
            let [ours, theirs] =
                [rust, c].map(|kernel| kernel.get(format_args!("{name} {figure}")));
            table.compare(
                format_args!("{name}: {label}"),
                ours? / 1e3,
                Some(theirs? / 1e3),
                target,
            );
        }
    }
    Ok(vec![table])
}
