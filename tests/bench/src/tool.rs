// SPDX-License-Identifier: GPL-2.0
//! `ustack report` against `perf script` and a collapser, and its memory at ten times the samples.
//! `record-for-bench` makes the recordings in the guest; they are read natively. Also `ustack dump`
//! against `eu-stack`.

use std::collections::HashMap;
use std::io::{self, BufRead, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Instant;

use ustack_ktap::{ensure, ensure_eq, Context, Outcome};

use crate::table::{number, Table, Target};

const RUNS: usize = 5;
const LEAST_SPEEDUP: f64 = 3.0;
const LEAST_INLINE_SPEEDUP: f64 = 5.0;
const LEAST_DEBUG_BYTES: u64 = 100_000_000;
const LEAST_DUMP_SPEEDUP: f64 = 3.0;
const THREADS: u64 = 1000;
/// Allows for the records that wait to be sorted, whose number depends on perf's timing.
const MOST_GROWTH: f64 = 1.5;

const REPORT: &str = "/cache/guest/bin/ustack report --kallsyms kallsyms --format folded -i";
/// The fastest form: only the fields that folding needs.
const SCRIPT: &str = "perf script --kallsyms kallsyms -F comm,ip,sym -f";

#[derive(Clone, Copy)]
struct Cost {
    seconds: f64,
    cpu_seconds: f64,
    peak_kib: f64,
    samples: u64,
}

/// Folds `perf script` output, doing as little as a collapser can.
pub fn collapse() -> Outcome {
    let mut counts = HashMap::<String, u64>::new();
    let mut frames = Vec::new();
    for line in io::stdin().lines() {
        let line = line?;
        if !line.is_empty() {
            let text = line.trim();
            frames.push(
                text.split_once(' ')
                    .map_or(text, |(_, name)| name)
                    .to_owned(),
            );
        } else if !frames.is_empty() {
            frames[1..].reverse();
            *counts.entry(frames.join(";")).or_default() += 1;
            frames.clear();
        }
    }
    let mut out = io::BufWriter::new(io::stdout());
    for (path, count) in counts {
        writeln!(out, "{path} {count}")?;
    }
    Ok(())
}

/// How many samples or threads a line of output stands for.
type Count = fn(&str) -> Option<u64>;

fn folded(line: &str) -> Option<u64> {
    line.rsplit_once(' ')?.1.parse().ok()
}

fn threads(line: &str) -> Option<u64> {
    match line.split_once(' ')? {
        ("TID", _) => Some(1),
        (number, _) => number.parse().ok(),
    }
}

fn run(script: &str, count: Count) -> Outcome<Cost> {
    let start = Instant::now();
    let mut shell = Command::new("sh");
    shell.args(["-c", script]).stderr(Stdio::null());
    let mut child = shell.stdout(Stdio::piped()).spawn()?;
    let mut samples = 0;
    // Not kept, as a child's peak memory starts from ours.
    for line in io::BufReader::new(child.stdout.take().context("pipe")?).lines() {
        samples += count(&line?).unwrap_or(0);
    }
    let mut status = -1;
    // SAFETY: `rusage` is all integers, and both pointers are valid to write.
    let usage = unsafe {
        let mut usage = std::mem::zeroed();
        libc::wait4(child.id() as i32, &mut status, 0, &mut usage);
        usage
    };
    ensure!(status == 0 && samples > 0, "no samples from {script}");
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    Ok(Cost {
        seconds: start.elapsed().as_secs_f64(),
        cpu_seconds: seconds(usage.ru_utime) + seconds(usage.ru_stime),
        peak_kib: usage.ru_maxrss as f64,
        samples,
    })
}

/// The best of several runs of each. They alternate, so that both meet the same machine.
fn best_of(scripts: [String; 2], count: Count) -> Outcome<[Cost; 2]> {
    let mut best = [run(&scripts[0], count)?, run(&scripts[1], count)?];
    for _ in 1..RUNS {
        for (best, script) in best.iter_mut().zip(&scripts) {
            let cost = run(script, count)?;
            best.seconds = best.seconds.min(cost.seconds);
            best.cpu_seconds = best.cpu_seconds.min(cost.cpu_seconds);
            best.peak_kib = best.peak_kib.min(cost.peak_kib);
        }
    }
    Ok(best)
}

fn compare(table: &mut Table, label: String, [ours, theirs]: [Cost; 2], speedup: f64) -> Outcome {
    ensure_eq!(ours.samples, theirs.samples, "{label}");
    table.compare(
        label,
        ours.seconds * 1e3,
        Some(theirs.seconds * 1e3),
        Target::Faster(speedup),
    );
    let [ours, theirs] = [ours, theirs].map(|cost| cost.cpu_seconds * 1e3);
    table.compare("the same in CPU time", ours, Some(theirs), Target::None);
    Ok(())
}

fn output(script: &str) -> Outcome<String> {
    Ok(String::from_utf8(
        Command::new("sh").args(["-c", script]).output()?.stdout,
    )?)
}

fn inlined(collapser: &str) -> Outcome<Table> {
    let sections = output("size -A /cache/guest/programs/templates | grep ^.debug")?;
    let size = |line: &str| line.split_whitespace().nth(1)?.parse::<u64>().ok();
    let bytes: u64 = sections.lines().filter_map(size).sum();
    ensure!(
        bytes >= LEAST_DEBUG_BYTES,
        "only {bytes} bytes of debug information"
    );
    // Once each, as perf takes minutes. Going first, we read the program for both.
    let costs = [
        run(&format!("{REPORT} templates.data | tee ours"), folded)?,
        run(
            &format!("{SCRIPT} --inline -i templates.data | {collapser} | tee theirs"),
            folded,
        )?,
    ];
    ensure_eq!(output("grep -l '(inlined)' ours theirs")?, "ours\ntheirs\n");
    let mut table = Table::comparing(
        "Milliseconds to fold with inlined frames",
        "ustack report",
        "perf script --inline",
    );
    let label = format!(
        "{} MB of debug information, {} samples",
        bytes / 1_000_000,
        number(costs[0].samples as f64)
    );
    compare(&mut table, label, costs, LEAST_INLINE_SPEEDUP)?;
    Ok(table)
}

fn dump() -> Outcome<Table> {
    let mut work = Command::new("/cache/guest/tool/work");
    work.args([
        &format!("idlers={}", THREADS - 1),
        "nap=500",
        "say=ready",
        "hang",
    ]);
    // SAFETY: the closure makes one system call. It lets a sibling trace the program under Yama.
    unsafe {
        work.pre_exec(|| {
            libc::prctl(libc::PR_SET_PTRACER, libc::PR_SET_PTRACER_ANY);
            Ok(())
        })
    };
    let mut target = work.stdout(Stdio::piped()).spawn()?;
    io::BufReader::new(target.stdout.take().context("pipe")?).read_line(&mut String::new())?;
    let commands = ["/cache/guest/bin/ustack dump", "eu-stack -p"];
    let costs = best_of(
        commands.map(|command| format!("{command} {}", target.id())),
        threads,
    );
    target.kill()?;
    target.wait()?;
    let costs = costs?;
    ensure_eq!(costs[0].samples, THREADS);
    let mut table = Table::comparing(
        "Milliseconds to show each thread's stack",
        "ustack dump",
        "eu-stack",
    );
    compare(
        &mut table,
        format!("{} threads", number(THREADS as f64)),
        costs,
        LEAST_DUMP_SPEEDUP,
    )?;
    Ok(table)
}

pub fn report(directory: &str) -> Outcome<Vec<Table>> {
    std::env::set_current_dir(directory)?;
    let collapser = format!("{} collapse", std::env::current_exe()?.display());
    let mut time = Table::comparing("Milliseconds to fold", "ustack report", "perf script");
    for file in ["python.data", "calls-300000.data"] {
        let scripts = [
            format!("{REPORT} {file}"),
            format!("{SCRIPT} --no-inline -i {file} | {collapser}"),
        ];
        let costs = best_of(scripts, folded)?;
        let label = format!("{file}, {} samples", number(costs[0].samples as f64));
        compare(&mut time, label, costs, LEAST_SPEEDUP)?;
    }
    let scripts = [30_000, 300_000].map(|calls| format!("{REPORT} calls-{calls}.data"));
    let [few, many] = best_of(scripts, folded)?;
    ensure!(many.samples >= 9 * few.samples);
    let mut memory = Table::comparing("Peak KiB", "300,000 samples", "30,000 samples");
    let target = Target::Times(MOST_GROWTH);
    memory.compare("ustack report", many.peak_kib, Some(few.peak_kib), target);
    Ok(vec![time, memory, inlined(&collapser)?, dump()?])
}
