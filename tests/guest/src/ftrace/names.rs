// SPDX-License-Identifier: GPL-2.0
//! A buffer is told a file's name once, and what is printed stays the same.

use std::fs::File;

use ustack_ktap::{ensure, ensure_eq, Context, Outcome, Test};
use ustack_selftest::programs;
use ustack_selftest::tracefs::{Event, Instance};

use crate::expect::test;

/// Enough for names to be told again.
const STACKS: usize = 100;

pub fn tests() -> Vec<Test> {
    vec![
        test!("ftrace", numbered_files_print_as_spelled_ones),
        test!("ftrace", a_cleared_buffer_is_told_again),
        test!("ftrace", a_moved_file_has_its_new_path_at_once),
    ]
}

fn make_stacks(count: usize) -> Outcome {
    let scenarios = " plain".repeat(count);
    programs::shell(&format!("taskset -c 0 calls {scenarios}")).map(drop)
}

fn bytes(instance: &Instance) -> Outcome<usize> {
    let stats = instance.read("per_cpu/cpu0/stats")?;
    let bytes = stats.lines().find_map(|line| line.strip_prefix("bytes: "));
    Ok(bytes.context("bytes")?.parse()?)
}

fn numbered_files_print_as_spelled_ones() -> Outcome {
    let numbered = Instance::with_stacks(&[Event::mark()])?;
    let spelled = Instance::with_stacks(&[Event::mark()])?;
    let _reader = File::open(spelled.path("per_cpu/cpu0/trace_pipe_raw"))?;
    make_stacks(STACKS)?;

    let lines = |instance: &Instance| -> Outcome<Vec<_>> {
        Ok(Vec::from_iter(
            instance.trace()?.stacks.into_iter().map(|it| it.lines),
        ))
    };
    ensure_eq!(lines(&spelled)?.len(), STACKS);
    ensure_eq!(lines(&numbered)?, lines(&spelled)?);
    let (short, long) = (bytes(&numbered)?, bytes(&spelled)?);
    ensure!(short * 2 < long, "{short} bytes against {long}");
    Ok(())
}

fn a_moved_file_has_its_new_path_at_once() -> Outcome {
    let instance = Instance::with_stacks(&[Event::mark()])?;
    programs::shell(&format!(
        "mkdir old; cp {} old/calls; ln old/calls old/link; taskset -c 0 sh -ec '
         old/calls plain; old/link plain; mv old new; new/link plain'",
        programs::path("calls")?.display()
    ))?;
    let stacks = instance.trace()?.stacks;
    let paths = ["/old/calls+", "/old/link+", "/new/link+"];
    ensure_eq!(stacks.len(), paths.len());
    for (stack, path) in stacks.iter().zip(paths) {
        let lines = &stack.lines;
        ensure!(lines.iter().any(|line| line.contains(path)), "{lines:?}");
    }
    Ok(())
}

fn a_cleared_buffer_is_told_again() -> Outcome {
    ["trace", "per_cpu/cpu0/trace"]
        .into_iter()
        .try_for_each(told_again_after_clearing)
}

fn told_again_after_clearing(file: &str) -> Outcome {
    let instance = Instance::with_stacks(&[Event::mark()])?;
    make_stacks(2)?;
    instance.write(file, "")?;
    make_stacks(2)?;
    let raw = instance.path("per_cpu/cpu0/trace_pipe_raw");
    let text = programs::shell(&format!("dd if={} bs=4096 count=1", raw.display()))?;
    let told = format!("={}+0x", programs::path("calls")?.display());
    ensure_eq!(text.matches("end=outermost").count(), 2, "{text:?}");
    ensure_eq!(text.matches(&told).count(), 1, "{text:?}");
    Ok(())
}
