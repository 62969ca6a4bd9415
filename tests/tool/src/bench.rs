// SPDX-License-Identifier: GPL-2.0
//! The measuring half of `tests/tool/bench`. Its argument is the directory of recordings.

use std::collections::HashMap;
use std::io::{self, Write};
use std::process::{Command, ExitCode};
use std::time::Instant;

const RUNS: usize = 5;
const LEAST_SPEEDUP: f64 = 3.0;
/// Allows for the records that wait to be sorted, whose number depends on perf's timing.
const MOST_GROWTH: f64 = 1.5;

const REPORT: &str = "/cache/guest/bin/ustack report --kallsyms kallsyms --format folded -i";
/// The fastest form: only the fields that folding needs, and no search for inlined functions.
const SCRIPT: &str = "perf script --kallsyms kallsyms -F comm,ip,sym --no-inline -f -i";

#[derive(Clone, Copy)]
struct Cost {
    seconds: f64,
    cpu_seconds: f64,
    peak_kib: f64,
    samples: u64,
}

/// Folds `perf script` output, doing as little as a collapser can.
fn collapse() -> io::Result<()> {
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
    counts
        .iter()
        .try_for_each(|(path, count)| writeln!(out, "{path} {count}"))
}

/// Runs a script as our only child, and prints what it cost after what it printed.
fn measure(script: &str) -> io::Result<()> {
    let start = Instant::now();
    assert!(
        Command::new("sh").args(["-c", script]).status()?.success(),
        "{script}"
    );
    let seconds = start.elapsed().as_secs_f64();
    // SAFETY: `rusage` is all integers, and the pointer to it is valid to write.
    let usage = unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    let cpu: f64 = [usage.ru_utime, usage.ru_stime]
        .iter()
        .map(|time| time.tv_sec as f64 + time.tv_usec as f64 / 1e6)
        .sum();
    println!("{seconds} {cpu} {}", usage.ru_maxrss);
    Ok(())
}

fn run(script: &str) -> io::Result<Cost> {
    let output = Command::new(std::env::current_exe()?)
        .args(["--measure", script])
        .output()?;
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let text = String::from_utf8_lossy(&output.stdout);
    let mut lines = text.lines().rev();
    let costs: Vec<f64> = lines
        .next()
        .unwrap_or_default()
        .split(' ')
        .flat_map(str::parse)
        .collect();
    let samples = lines
        .filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok())
        .sum();
    assert!(samples > 0, "no samples from {script}");
    Ok(Cost {
        seconds: costs[0],
        cpu_seconds: costs[1],
        peak_kib: costs[2],
        samples,
    })
}

/// The best of several runs of each. They alternate, so that both meet the same machine.
fn best_of(scripts: [String; 2]) -> io::Result<[Cost; 2]> {
    let mut best = [run(&scripts[0])?, run(&scripts[1])?];
    for _ in 1..RUNS {
        for (best, script) in best.iter_mut().zip(&scripts) {
            let cost = run(script)?;
            best.seconds = best.seconds.min(cost.seconds);
            best.cpu_seconds = best.cpu_seconds.min(cost.cpu_seconds);
            best.peak_kib = best.peak_kib.min(cost.peak_kib);
        }
    }
    Ok(best)
}

fn verdict(is_met: bool) -> &'static str {
    if is_met {
        "met"
    } else {
        "MISSED"
    }
}

fn compare() -> io::Result<bool> {
    let collapser = format!("{} --collapse", std::env::current_exe()?.display());
    let mut all_met = true;
    for file in ["python.data", "calls-300000.data"] {
        let [ours, perf] = best_of([
            format!("{REPORT} {file}"),
            format!("{SCRIPT} {file} | {collapser}"),
        ])?;
        assert_eq!(ours.samples, perf.samples, "the samples in {file}");
        let (speedup, cpu_speedup) = (
            perf.seconds / ours.seconds,
            perf.cpu_seconds / ours.cpu_seconds,
        );
        all_met &= speedup >= LEAST_SPEEDUP;
        println!(
            "report on {file}, {} samples: {speedup:.1}x as fast as perf script and a collapser \
             ({:.3} s, {:.3} s; {cpu_speedup:.1}x in CPU time); at least {LEAST_SPEEDUP}x: {}",
            ours.samples,
            ours.seconds,
            perf.seconds,
            verdict(speedup >= LEAST_SPEEDUP)
        );
    }
    let [few, many] =
        best_of([30_000, 300_000].map(|calls| format!("{REPORT} calls-{calls}.data")))?;
    let (samples, growth) = (
        many.samples as f64 / few.samples as f64,
        many.peak_kib / few.peak_kib,
    );
    let is_met = growth <= MOST_GROWTH && samples >= 9.0;
    println!(
        "report's peak memory with {samples:.1}x the samples: {growth:.2}x ({} KiB, {} KiB); at most {MOST_GROWTH}x: {}",
        few.peak_kib, many.peak_kib, verdict(is_met)
    );
    Ok(all_met && is_met)
}

fn main() -> io::Result<ExitCode> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["--collapse"] => collapse()?,
        ["--measure", script] => measure(script)?,
        [directory] => {
            std::env::set_current_dir(directory)?;
            return Ok(ExitCode::from(u8::from(!compare()?)));
        }
        _ => return Err(io::Error::other("usage: tool-bench DIRECTORY")),
    }
    Ok(ExitCode::SUCCESS)
}
