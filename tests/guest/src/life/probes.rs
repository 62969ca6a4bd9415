// SPDX-License-Identifier: GPL-2.0
//! uprobes move the instruction pointer and replace return addresses. Neither may show.

use ustack_ktap::{ensure, Outcome, Test};
use ustack_selftest::chain::Chain;
use ustack_selftest::tracefs::{Event, Instance, Probe};

use super::{builds, check, fails, with_both_tracers};
use crate::expect::Tracer;

const FORK: u32 = 57;
/// The kernel turns a probe on one of these into a call.
pub const NOPS: [&str; 2] = ["probed_nop", "probed_long_nop"];

pub fn tests() -> Vec<Test> {
    let rows = [
        with_both_tracers("uprobe_at_entry", at_entry, fails("got [outer main")),
        with_both_tracers("uprobe_on_call", on_call, fails("got [callee main")),
        with_both_tracers("uprobe_on_nop", on_nop, Test::rust_only),
        with_both_tracers(
            "uprobe_being_stepped",
            being_stepped,
            fails("got [0x? faults"),
        ),
        with_both_tracers(
            "uretprobes_in_the_middle",
            returns_in_the_middle,
            fails("got [leaf inner 0x? 0x? main"),
        ),
        with_both_tracers("uretprobe_hit", return_hit, Test::rust_only),
        with_both_tracers("uretprobe_in_a_new_child", new_child, Test::rust_only),
        with_both_tracers("steps_through_probes", steps_through, Test::rust_only),
        with_both_tracers("uprobe_trampoline", in_trampoline, Test::rust_only),
        with_both_tracers(
            "signal_in_trampolines",
            signal_in_trampolines,
            Test::rust_only,
        ),
    ];
    rows.into_iter().flatten().collect()
}

/// Probes at these symbols in every build.
pub fn probes(make: fn(&str, &str) -> Outcome<Probe>, symbols: &[&str]) -> Outcome<Vec<Probe>> {
    let builds = builds("probed");
    builds
        .iter()
        .flat_map(|build| symbols.iter().map(move |symbol| make(build, symbol)))
        .collect()
}

fn events(probes: &[Probe]) -> Vec<Event> {
    probes.iter().map(Probe::event).collect()
}

/// Arms the probes without asking for stacks, as someone else's tracer might.
pub fn arm(probes: &[Probe]) -> Outcome<Instance> {
    let instance = Instance::new()?;
    events(probes)
        .iter()
        .try_for_each(|event| instance.enable(event))?;
    Ok(instance)
}

/// Checks other events, while the probes are in the program's way.
fn check_while_armed(
    probes: &[Probe],
    tracer: Tracer,
    events: &[Event],
    command: &str,
    chains: &[Chain],
) -> Outcome {
    let _armed = arm(probes)?;
    check(tracer, events, command, chains)
}

fn at_entry(tracer: Tracer) -> Outcome {
    let probes = probes(Probe::user, &["outer", "inner"])?;
    let chains = ["@outer calls", "@inner outer calls"].map(Chain::from_main);
    check(tracer, &events(&probes), "probed calls", &chains)
}

fn on_call(tracer: Tracer) -> Outcome {
    let probes = probes(Probe::user, &["probed_call"])?;
    check(
        tracer,
        &events(&probes),
        "probed has_call",
        &[Chain::from_main("@probed_call")],
    )
}

fn on_nop(tracer: Tracer) -> Outcome {
    let probes = probes(Probe::user, &NOPS)?;
    let chains = [NOPS; 3]
        .concat()
        .into_iter()
        .map(|nop| Chain::from_main(&format!("@{nop}")));
    let chains: Vec<Chain> = chains.collect();
    check(
        tracer,
        &events(&probes),
        "probed has_nop has_nop has_nop",
        &chains,
    )
}

fn being_stepped(tracer: Tracer) -> Outcome {
    let probes = probes(Probe::user, &["probed_store"])?;
    let fault = Event::new("exceptions:page_fault_user", "address == 0x10000000");
    check_while_armed(
        &probes,
        tracer,
        &[fault],
        "probed faults",
        &[Chain::from_main("@probed_store faults")],
    )
}

fn returns_in_the_middle(tracer: Tracer) -> Outcome {
    let probes = probes(Probe::user_return, &["outer", "inner"])?;
    // Twice, so that the second walk meets cached rules.
    let chains = vec![Chain::from_main("leaf inner outer calls"); 2];
    check_while_armed(
        &probes,
        tracer,
        &[Event::mark()],
        "probed calls calls",
        &chains,
    )
}

/// The stack is that of the place returned to, where another return is still probed.
fn return_hit(tracer: Tracer) -> Outcome {
    let probes = probes(Probe::user_return, &["outer", "inner"])?;
    check(
        tracer,
        &events(&probes),
        "probed calls",
        &["outer calls", "calls"].map(Chain::from_main),
    )
}

/// The child's first walk comes before its trampoline is mapped.
fn new_child(tracer: Tracer) -> Outcome {
    let probes = probes(Probe::user_return, &["forking"])?;
    let in_child = Event::leaving(FORK).and("ret == 0");
    check_while_armed(
        &probes,
        tracer,
        &[in_child],
        "probed forks",
        &[Chain::from_main("forking forks")],
    )
}

/// The trampoline's system call has lost its number by its end.
fn in_trampoline(tracer: Tracer) -> Outcome {
    let probes = probes(Probe::user, &NOPS)?;
    let returning = Event::new("raw_syscalls:sys_exit", "id < 0");
    let chains = vec![Chain::from_main("has_nop"); 2];
    check_while_armed(
        &probes,
        tracer,
        &[returning],
        "probed has_nop has_nop has_nop",
        &chains,
    )
}

/// A trap comes after each instruction, as a timer could: also inside an optimised probe.
fn steps_through(tracer: Tracer) -> Outcome {
    let probes = probes(Probe::user, &NOPS)?;
    let _armed = arm(&probes)?;
    let trap = Event::new("signal:signal_generate", "sig == 5 && code > 0");
    let stacks = tracer.stacks(&[trap], "probed steps")?;
    ensure!(stacks.len() >= 8, "only {} steps", stacks.len());
    let whole = Chain::from_main("callee? has_nop? steps");
    stacks.iter().try_for_each(|stack| whole.check(stack))
}

/// A signal arrives at each instruction of the two trampolines.
fn signal_in_trampolines(tracer: Tracer) -> Outcome {
    let mut all = probes(Probe::user, &NOPS)?;
    all.extend(probes(Probe::user_return, &["has_nop"])?);
    let _armed = arm(&all)?;
    let chains = ["has_nop steps", "steps"]
        .map(|frames| Chain::from_main(&format!("on_step libc {frames}")));
    for build in builds("probed") {
        let stacks = tracer.stacks(&[Event::mark()], &format!("{build} steps"))?;
        let in_probe = stacks
            .iter()
            .take_while(|stack| chains[0].has_frames_of(stack))
            .count();
        let (in_probe, in_return) = stacks.split_at(in_probe);
        in_return
            .iter()
            .try_for_each(|stack| chains[1].check(stack))?;
        // The processor does not trap after `syscall`.
        ensure!(
            in_probe.len() >= 8 && in_return.len() >= 7,
            "{} and {} steps",
            in_probe.len(),
            in_return.len()
        );
    }
    Ok(())
}
