// SPDX-License-Identifier: GPL-2.0
//! Suite `life`: no request loses its stack, or gets another, whatever becomes of the task.

mod load;
mod perf;
mod probes;
mod tasks;

use ustack_ktap::{Kernel, Outcome, Test};
use ustack_selftest::chain::Chain;
use ustack_selftest::tracefs::Event;

use crate::expect::{Script, Tracer};

pub fn tests() -> Vec<Test> {
    let parts = [
        tasks::tests(),
        probes::tests(),
        perf::tests(),
        load::tests(),
    ];
    parts.into_iter().flatten().collect()
}

/// A program's builds with and without frame pointers. The `c` kernel would fail on the second
/// for want of tables, which would hide whether it fails for the reason under test.
fn builds(program: &str) -> Vec<String> {
    let mut builds = vec![format!("{program}-fp")];
    if Kernel::running() == Kernel::Rust {
        builds.push(program.into());
    }
    builds
}

/// Checks the events that each build of the program causes in these scenarios.
fn check(tracer: Tracer, events: &[Event], command: &str, chains: &[Chain]) -> Outcome {
    let (program, scenarios) = command.split_once(' ').unwrap_or((command, ""));
    let own = format!("comm ~ \"{program}*\"");
    let events: Vec<Event> = events.iter().map(|event| event.and(&own)).collect();
    let builds = builds(program);
    let builds: Vec<&str> = builds.iter().map(String::as_str).collect();
    Script::default()
        .each(&builds, scenarios, chains)
        .check(tracer, &events)
}

fn fails(reason: &'static str) -> impl Fn(Test) -> Test {
    move |test| test.fails_on_c(reason)
}

/// `life.NAME.perf` and `life.NAME.ftrace`; `on_c` says what the first does on the `c` kernel.
fn with_both_tracers(
    name: &str,
    body: fn(Tracer) -> Outcome,
    on_c: impl Fn(Test) -> Test,
) -> [Test; 2] {
    [
        on_c(Test::new(format!("life.{name}.perf"), move || {
            body(Tracer::Perf)
        })),
        Test::new(format!("life.{name}.ftrace"), move || body(Tracer::Ftrace)).rust_only(),
    ]
}
