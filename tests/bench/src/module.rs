// SPDX-License-Identifier: GPL-2.0
//! `ustack.ko` on Debian's kernel: its frames against the built-in form's, what it costs a process
//! that nobody samples, and its share of whole stacks.

use std::process::Command;

use ustack_ktap::{ensure, ensure_eq, Kernel, Outcome};
use ustack_selftest::ladder::{least, Ladder, Output, TABLE_EXTRA};
use ustack_selftest::workloads::NAMES;

use crate::figures::{emit, Figures};
use crate::stacks::{look_closely, report_close_look, scale};
use crate::table::{Table, Target};
use crate::work::{steady_the_guest, Work};

const SHALLOW: usize = 9;
const FURTHER: usize = 96;
const BUILDS: [(&str, &str); 2] = [
    ("ladder", "no frame pointers"),
    ("ladder-fp", "frame pointers"),
];
const UNSAMPLED: [&str; 2] = ["a system call", "a short process, to its exit"];

fn run(line: &[&str]) -> Outcome {
    let status = Command::new(line[0]).args(&line[1..]).status()?;
    ensure!(status.success(), "{line:?}: {status}");
    Ok(())
}

fn measure_unsampled(state: &str) -> Outcome {
    let call = Ladder::start("ladder")?.cost(SHALLOW)?;
    let nothing = Work::prepare("nothing", 1)?;
    let life = least(|| nothing.untraced())?;
    emit(format_args!("{state}: {}", UNSAMPLED[0]), call);
    emit(format_args!("{state}: {}", UNSAMPLED[1]), life);
    Ok(())
}

pub fn measure() -> Outcome {
    // First, as an enabled system-call event slows every task's calls.
    if Kernel::is_module() {
        run(&["modprobe", "-r", "ustack"])?;
        measure_unsampled("without")?;
        run(&["modprobe", "ustack"])?;
        measure_unsampled("with")?;
    }
    for (build, name) in BUILDS {
        let mut ladder = Ladder::start(build)?;
        let deep = SHALLOW + FURTHER;
        ensure_eq!(ladder.frames(deep)?, deep + TABLE_EXTRA, "{name}");
        let _perf = ladder.perf(Output::Sample)?;
        let shallow = ladder.cost(SHALLOW)?;
        emit(name, (ladder.cost(deep)? - shallow) / FURTHER as f64);
    }
    if Kernel::is_module() {
        let _steady = steady_the_guest()?;
        for name in NAMES {
            look_closely(name, &Work::prepare(name, scale(name))?)?;
        }
    }
    Ok(())
}

pub fn report(rust: &Figures, module: &Figures) -> Outcome<Vec<Table>> {
    let mut frames = Table::comparing("Instructions for a warm frame", "module", "in tree");
    for (_, name) in BUILDS {
        let in_tree = Some(rust.get(name)?);
        frames.compare(name, module.get(name)?, in_tree, Target::Times(1.15));
    }
    let title = "Instructions of a process that nobody samples";
    let mut unsampled = Table::comparing(title, "loaded", "not loaded");
    for name in UNSAMPLED {
        let [with, without] =
            ["with", "without"].map(|it| module.get(format_args!("{it}: {name}")));
        unsampled.compare(name, with?, Some(without?), Target::Times(1.01));
    }
    let [dense, cut] = report_close_look(module, "debian", 99.9)?;
    Ok(vec![frames, unsampled, dense, cut])
}
