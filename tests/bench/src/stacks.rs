// SPDX-License-Identifier: GPL-2.0
//! Whole stacks from real programs, beside the `c` kernel's ways of getting them.

use std::collections::BTreeMap;

use ustack_ktap::{Kernel, Outcome};
use ustack_selftest::perf::Record;
use ustack_selftest::stack::{End, Frame, Place, Stack};
use ustack_selftest::symbols::Elf;
use ustack_selftest::workloads::{self, COMPACT, NAMES, SAMPLE_BYTES};

use crate::figures::{emit, Figures};
use crate::table::{number, Table};
use crate::work::{steady_the_guest, Work};

const EVENT: &str = "cpu-clock:u";
const HERTZ: u32 = 999;
/// For enough samples to tell 99.9% from 99%, and their cost from the noise between runs.
const DENSE_HERTZ: u32 = 10_000;

pub const WHOLE_PERCENT: f64 = 99.0;

fn modes(kernel: Kernel) -> &'static [&'static str] {
    match kernel {
        Kernel::Rust => &["fp", "fp,defer"],
        Kernel::C => &["fp", "fp,defer", "dwarf", "dwarf,65528"],
    }
}

/// On the one CPU, perf cannot write 64 KiB samples as fast as the others, and would lose some.
fn dense_hertz(mode: &str) -> u32 {
    match mode {
        "dwarf,65528" => DENSE_HERTZ / 3,
        _ => DENSE_HERTZ,
    }
}

/// Gives each program a few hundred million instructions.
pub fn scale(name: &str) -> u32 {
    match name {
        "python3" => 3,
        "cc1" => 2,
        _ => 1,
    }
}

/// In `dwarf` mode perf prints a caller as the byte before its return address.
fn is_whole(stack: &Stack) -> bool {
    let mut shifted = stack.clone();
    if let Some(Place::File { offset, .. }) = shifted.frames.last_mut().map(|last| &mut last.place)
    {
        *offset += 1;
    }
    workloads::is_whole(stack) || workloads::is_whole(&shifted)
}

pub fn whole_percent(stacks: &[Stack]) -> f64 {
    let whole = stacks.iter().filter(|stack| is_whole(stack)).count();
    100.0 * whole as f64 / stacks.len() as f64
}

pub fn measure() -> Outcome {
    let _steady = steady_the_guest()?;
    let record = |mode, hertz| {
        // The usual ring holds less than one time slice of 64 KiB samples.
        let record = Record::sampling(EVENT, hertz).options(&["--mmap-pages=64M"]);
        record.call_graph(mode)
    };
    // perf's start and end are no part of a sample's cost. The first run also loads perf.
    let nothing = Work::prepare("nothing", 1)?;
    let fixed_cost = |mode| -> Outcome<f64> {
        nothing.record(&record(mode, HERTZ))?;
        Ok(nothing.record(&record(mode, HERTZ))?.1.by_perf)
    };
    let modes = modes(Kernel::running());
    let fixed_costs = modes.iter().map(|mode| fixed_cost(mode));
    let fixed_costs = fixed_costs.collect::<Outcome<Vec<_>>>()?;

    for name in NAMES {
        let work = Work::prepare(name, scale(name))?;
        let untraced = work.untraced()?;
        for (mode, fixed_cost) in modes.iter().zip(&fixed_costs) {
            let (recording, _) = work.record(&record(mode, HERTZ))?;
            let (stacks, decoding) = work.spent_by_children(|| recording.stacks())?;
            let samples = stacks.len() as f64;
            let figure = |what, value| emit(format_args!("{name} {mode} {what}"), value);
            figure("samples", samples);
            figure("whole", whole_percent(&stacks));
            figure("bytes", recording.data_bytes()? as f64 / samples);
            figure("decoding", decoding / samples);
            std::fs::remove_file(&recording.file)?;

            let (dense, spent) = work.record(&record(mode, dense_hertz(mode)))?;
            let cost = spent.by_workload - untraced + spent.by_perf - fixed_cost;
            figure("recording", cost / dense.count_samples()? as f64);
            std::fs::remove_file(&dense.file)?;
        }
        if Kernel::running() == Kernel::Rust {
            look_closely(name, &work)?;
        }
    }
    Ok(())
}

/// Samples densely, with the end of each walk, and says what the stacks that are not whole were.
pub fn look_closely(name: &str, work: &Work) -> Outcome {
    let period = (1_000_000_000 / DENSE_HERTZ).to_string();
    let record = Record::new(&[]).options(&["-e", EVENT, "-c", &period]);
    let stacks = work.record(&record)?.0.stacks()?;
    emit(format_args!("{name} dense samples"), stacks.len() as f64);
    emit(format_args!("{name} dense whole"), whole_percent(&stacks));
    list_cut(name, &stacks);
    Ok(())
}

pub fn list_cut(name: &str, stacks: &[Stack]) {
    let mut kinds = BTreeMap::<String, f64>::new();
    for stack in stacks.iter().filter(|stack| !is_whole(stack)) {
        let end = stack.end.map_or("not recorded", End::name);
        let [leaf, last] = [stack.frames.first(), stack.frames.last()].map(describe);
        *kinds
            .entry(format!("{name}\t{end}\t{leaf}\t{last}"))
            .or_default() += 1.0;
    }
    for (kind, samples) in kinds {
        emit(format_args!("cut {kind}"), samples);
    }
}

fn describe(frame: Option<&Frame>) -> String {
    match frame.map(|frame| &frame.place) {
        Some(Place::File { path, offset }) => {
            let file = path.file_name().unwrap_or_default().to_string_lossy();
            match Elf::behind(path)
                .as_ref()
                .and_then(|elf| elf.names_at(*offset).next())
            {
                Some(function) => format!("{file} {function}"),
                None => format!("{file}+{offset:#x}"),
            }
        }
        Some(Place::Vdso { .. }) => "vDSO".into(),
        Some(Place::Elsewhere) | None => "unknown".into(),
    }
}

pub fn report(rust: &Figures, c: &Figures) -> Outcome<Vec<Table>> {
    let [dense, cut] = report_close_look(rust, "rust", WHOLE_PERCENT)?;
    Ok(vec![compare_modes(rust, c)?, dense, cut])
}

pub fn report_close_look(figures: &Figures, kernel: &str, percent: f64) -> Outcome<[Table; 2]> {
    let title = format!("Stacks at {DENSE_HERTZ} Hz on the {kernel} kernel");
    let mut dense = Table::new(&title, &["program", "samples", "whole", "target"]);
    for name in NAMES {
        let whole = figures.get(format_args!("{name} dense whole"))?;
        let samples = number(figures.get(format_args!("{name} dense samples"))?);
        let verdict = dense.verdict(format_args!("at least {percent}%"), whole >= percent);
        dense.row([name.into(), samples, format!("{whole:.2}%"), verdict]);
    }
    Ok([dense, report_cut(figures)])
}

pub fn report_cut(figures: &Figures) -> Table {
    let headings = ["program", "end", "first frame", "last frame", "samples"];
    let mut cut = Table::new("Of those, the stacks that are not whole", &headings);
    for (kind, samples) in figures.under("cut ") {
        let cells = kind.splitn(4, '\t').map(String::from);
        cut.row(cells.chain([number(samples)]).collect::<Vec<_>>());
    }
    cut
}

fn compare_modes(rust: &Figures, c: &Figures) -> Outcome<Table> {
    let title = format!("Stacks at {HERTZ} Hz, with the bytes and instructions of a sample (recording: at up to {DENSE_HERTZ} Hz)");
    let headings = [
        "program",
        "kernel",
        "mode",
        "samples",
        "whole",
        "bytes",
        "recording",
        "decoding",
        "target",
    ];
    let mut table = Table::new(&title, &headings);
    for name in NAMES {
        for (kernel, label, figures) in [(Kernel::Rust, "rust", rust), (Kernel::C, "c", c)] {
            for mode in modes(kernel) {
                let get = |what| figures.get(format_args!("{name} {mode} {what}"));
                let bytes = get("bytes")?;
                let verdict = (kernel == Kernel::Rust && COMPACT.contains(&name)).then(|| {
                    table.verdict(
                        format_args!("under {SAMPLE_BYTES} bytes"),
                        bytes < SAMPLE_BYTES as f64,
                    )
                });
                table.row([
                    name.into(),
                    label.into(),
                    mode.to_string(),
                    number(get("samples")?),
                    format!("{:.1}%", get("whole")?),
                    number(bytes),
                    number(get("recording")?),
                    number(get("decoding")?),
                    verdict.unwrap_or_default(),
                ]);
            }
        }
    }
    Ok(table)
}
