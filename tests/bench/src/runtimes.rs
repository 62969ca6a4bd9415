// SPDX-License-Identifier: GPL-2.0
//! Whole, named stacks from managed runtimes and a server.

use ustack_ktap::Outcome;
use ustack_selftest::perf::Record;
use ustack_selftest::{programs, sysctl, workloads};

use crate::figures::{emit, Figures};
use crate::stacks::{list_cut, report_cut, whole_percent, WHOLE_PERCENT};
use crate::table::{number, Table};

const HERTZ: u32 = 299;
const MODES: [&str; 2] = ["fp", "fp,defer"];

/// Each workload, its scale, and a function of its own.
const PROGRAMS: [(&str, u32, &str); 5] = [
    ("python3-perf", 10, "py::tree"),
    ("node", 1, "workRound"),
    ("java", 1, "Work.workRound"),
    ("go", 1, "main.workRound"),
    ("redis", 1, "processCommand"),
];

/// How many of the `stacks` hold `function`, in percent.
fn share<'a>(stacks: impl Iterator<Item = (&'a str, f64)>, function: &str) -> f64 {
    let (mut named, mut all) = (0.0, 0.0);
    for (stack, weight) in stacks {
        all += weight;
        named += if stack.contains(function) {
            weight
        } else {
            0.0
        };
    }
    100.0 * named / all
}

/// With none of the runtime's flags, which the tool has to set.
fn share_by_tool(words: &[String], function: &str) -> Outcome<f64> {
    let is_flag =
        |word: &&String| word.starts_with("-X") || word.starts_with("--") || *word == "perf";
    programs::output(
        programs::command("ustack")
            .args(["record", "-F", &HERTZ.to_string(), "-o", "run.folded", "--"])
            .args(words.iter().filter(|word| !is_flag(word))),
    )?;
    let folded = std::fs::read_to_string("run.folded")?;
    let stacks = folded.lines().filter_map(|line| {
        let (stack, weight) = line.rsplit_once(' ')?;
        Some((stack, weight.parse().ok()?))
    });
    Ok(share(stacks, function))
}

pub fn measure() -> Outcome {
    let _deep = sysctl::allow_deep_stacks()?;
    let _fast = sysctl::allow_fast_sampling()?;
    let _hidden = sysctl::Guard::set(sysctl::KERNEL_POINTERS, "2")?;
    for (name, scale, function) in PROGRAMS {
        let words = workloads::prepare(name, scale)?;
        for mode in MODES {
            let record = Record::sampling("cpu-clock:u", HERTZ).call_graph(mode);
            let recording = record.run(&words)?;
            let (stacks, named) = (recording.stacks()?, recording.named_stacks()?);
            let figure = |what, value| emit(format_args!("{name} {mode} {what}"), value);
            figure("samples", stacks.len() as f64);
            figure("whole", whole_percent(&stacks));
            figure(
                "named",
                share(named.iter().map(|stack| (&stack[..], 1.0)), function),
            );
            list_cut(&format!("{name} {mode}"), &stacks);
        }
        emit(
            format_args!("{name} tool"),
            share_by_tool(&words, function)?,
        );
    }
    Ok(())
}

pub fn report(figures: &Figures, _: &Figures) -> Outcome<Vec<Table>> {
    let title =
        format!("Stacks at {HERTZ} Hz, and the share that names the program's own function");
    let headings = [
        "program",
        "mode",
        "samples",
        "whole",
        "named by perf",
        "by ustack",
        "target",
    ];
    let mut table = Table::new(&title, &headings);
    for (name, ..) in PROGRAMS {
        let by_tool = figures.get(format_args!("{name} tool"))?;
        for mode in MODES {
            let get = |what| figures.get(format_args!("{name} {mode} {what}"));
            let (whole, named) = (get("whole")?, get("named")?);
            let verdict = table.verdict(
                format_args!("at least {WHOLE_PERCENT}% whole, and names"),
                whole >= WHOLE_PERCENT && named > 0.0 && by_tool > 0.0,
            );
            table.row([
                name.into(),
                mode.into(),
                number(get("samples")?),
                format!("{whole:.1}%"),
                format!("{named:.0}%"),
                format!("{by_tool:.0}%"),
                verdict,
            ]);
        }
    }
    Ok(vec![table, report_cut(figures)])
}
