// SPDX-License-Identifier: GPL-2.0
//! ftrace instances that share perf's walk, and their bytes against `userstacktrace`.

use ustack_ktap::{ensure_eq, Context, Kernel, Outcome};
use ustack_selftest::ladder::{Ladder, Output, CALLS, EVENT, ROUNDS, TABLE_EXTRA};
use ustack_selftest::stats::Stats;
use ustack_selftest::tracefs::{Event, Instance};

use crate::figures::{emit, Figures};
use crate::table::{number, Table, Target};

const FRAMES: [usize; 2] = [8, 100];
const TRACERS: [&str; 3] = [
    "perf alone",
    "a second tracer (ftrace) adds",
    "a third tracer (ftrace) adds",
];
const OPTIONS: [&str; 2] = ["userstacktrace", "userstacktrace_delay"];
const EVENT_COUNTS: [usize; 2] = [1, 4];

/// Events that each fire once in the ladder's system call.
fn events(count: usize) -> Vec<Event> {
    const GETPPID: u32 = 110;
    let all = [
        Event::new(EVENT, ""),
        Event::new("syscalls:sys_exit_getppid", ""),
        Event::entering(GETPPID),
        Event::leaving(GETPPID),
    ];
    all[..count].to_vec()
}

pub fn measure() -> Outcome {
    if Kernel::running() == Kernel::C {
        return Ok(());
    }
    // With frame pointers, or `userstacktrace` would have nothing to write.
    let mut ladder = Ladder::start("ladder-fp")?;
    for frames in FRAMES {
        ensure_eq!(ladder.frames(frames - TABLE_EXTRA)?, frames);
        measure_sharing(&mut ladder, frames)?;
        for count in EVENT_COUNTS {
            for option in OPTIONS {
                let bytes = bytes_a_call(&mut ladder, frames, option, count)?;
                emit(
                    format_args!("{option} on {count} of the call's events, {frames}"),
                    bytes,
                );
            }
        }
    }
    Ok(())
}

fn measure_sharing(ladder: &mut Ladder, frames: usize) -> Outcome {
    let mut perf = ladder.perf(Output::SampleAndStack)?;
    let (mut instances, mut so_far) = (vec![], 0.0);
    for (earlier, label) in TRACERS.into_iter().enumerate() {
        if earlier > 0 {
            instances.push(Instance::with_stacks(&events(1))?);
        }
        let before = Stats::read()?;
        let cost = ladder.cost(frames - TABLE_EXTRA)?;
        let (growth, calls) = (before.growth()?, (CALLS * ROUNDS) as u64);
        ensure_eq!(growth.get("unwinds")?, calls);
        ensure_eq!(growth.get("callbacks")?, calls * (earlier as u64 + 1));
        emit(format_args!("{label}, {frames}"), cost - so_far);
        so_far = cost;
        perf.drain()?;
    }
    for instance in instances {
        let trace = instance.read("trace")?;
        let (_, last) = trace
            .rsplit_once("<user stack unwind>")
            .context("a stack")?;
        ensure_eq!(last.matches(" => ").count(), frames);
    }
    Ok(())
}

fn bytes_a_call(ladder: &mut Ladder, frames: usize, option: &str, count: usize) -> Outcome<f64> {
    let instance = Instance::new()?;
    instance.write(&format!("options/{option}"), "1")?;
    events(count)
        .iter()
        .try_for_each(|event| instance.enable(event))?;
    ladder.climb(frames - TABLE_EXTRA, CALLS)?;
    let stats = instance.read("per_cpu/cpu0/stats")?;
    let field = |name: &str| -> Outcome<usize> {
        let value = stats.lines().find_map(|line| line.strip_prefix(name));
        Ok(value.context(name)?.parse()?)
    };
    // A stack for each event, or a cookie for each and one stack.
    let entries = 2 * count + usize::from(option == OPTIONS[1]);
    ensure_eq!(field("entries: ")?, entries * CALLS, "entries of {option}");
    Ok(field("bytes: ")? as f64 / CALLS as f64)
}

pub fn report(rust: &Figures, _c: &Figures) -> Outcome<Vec<Table>> {
    let table = |title, labels: Vec<String>| -> Outcome<Table> {
        let mut table = Table::new(title, &["", "8 frames", "100 frames"]);
        for label in labels {
            let [few, many] = FRAMES.map(|frames| rust.get(format_args!("{label}, {frames}")));
            table.row([label, number(few?), number(many?)]);
        }
        Ok(table)
    };
    let ways = EVENT_COUNTS
        .map(|count| OPTIONS.map(|option| format!("{option} on {count} of the call's events")));
    let mut targets = Table::comparing("One instance, for 8 frames", "rust", "");
    for (label, figure, limit) in [
        ("instructions", TRACERS[1], 5000.0),
        ("bytes", &*ways[0][1], 250.0),
    ] {
        let figure = rust.get(format_args!("{figure}, {}", FRAMES[0]))?;
        targets.compare(label, figure, None, Target::AtMost(limit));
    }
    Ok(vec![
        targets,
        table(
            "Instructions for a system call whose one walk is shared",
            TRACERS.map(String::from).into(),
        )?,
        table(
            "Trace bytes for a system call (userstacktrace keeps 8 frames)",
            ways.concat(),
        )?,
    ])
}
