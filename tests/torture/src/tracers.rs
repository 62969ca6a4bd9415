// SPDX-License-Identifier: GPL-2.0
//! The tracers that come and go. A lane's function is one life of one, and returns its stacks.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::Read;
use std::time::Duration;

use fastrand::Rng;
use ustack_ktap::{ensure, ensure_eq, Outcome};
use ustack_selftest::api::module::Module;
use ustack_selftest::perf::{
    deferring_attribute, tracepoint_attribute, Attribute, Ring, RingRecord, END_EVENT,
};
use ustack_selftest::stats::Stats;
use ustack_selftest::tracefs::{Event, Instance};

use crate::{machine, stress::CPUS, victims::forking};

// From tests/modules/torture/checked_call.h and linux/perf_event.h.
pub const CHECKED_CALL: u32 = 4243;
const PERF_TYPE_SOFTWARE: u32 = 1;
const PERF_COUNT_SW_CPU_CLOCK: u64 = 0;

/// Fires in the NMIs that the module sends.
const IN_NMI: &str = "nmi:nmi_handler";

pub fn pause(random: &mut Rng, most_milliseconds: u64) {
    std::thread::sleep(Duration::from_millis(random.u64(..most_milliseconds)));
}

/// Samples every task on one CPU, from the timer and as it leaves the CPU, exits or execs.
pub fn perf(random: &mut Rng) -> Outcome<u64> {
    let cpu = random.i32(0..CPUS);
    let period = random.u64(10_000_000..50_000_000);
    let tracepoints = [
        "sched:sched_switch",
        "sched:sched_process_exit",
        "sched:sched_prepare_exec",
    ];
    let attributes = [
        deferring_attribute(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK, period),
        tracepoint_attribute(tracepoints[random.usize(..tracepoints.len())])?,
    ];
    sample(random, cpu, &attributes)
}

pub fn perf_in_nmis(random: &mut Rng) -> Outcome<u64> {
    let cpu = random.i32(0..CPUS);
    sample(random, cpu, &[tracepoint_attribute(IN_NMI)?])
}

fn sample(random: &mut Rng, cpu: i32, attributes: &[Attribute]) -> Outcome<u64> {
    let rings = attributes.iter().map(|it| Ring::open(*it, -1, cpu));
    let rings = rings.collect::<Outcome<Vec<_>>>()?;
    pause(random, 6000);
    let stacks = |mut ring: Ring| answers(ring.drain()?);
    rings.into_iter().map(stacks).sum()
}

/// Counts the stacks that answer a sample. Each must be the only one, and be of the same task.
fn answers(records: Vec<RingRecord>) -> Outcome<u64> {
    let (mut askers, mut seen, mut answers) = (HashMap::new(), HashSet::new(), 0);
    for record in records {
        match record {
            RingRecord::Sample {
                pid,
                tid,
                cookie: Some(cookie),
                ..
            } => {
                ensure!(!seen.contains(&cookie), "a sample after stack {cookie:x}");
                // A thread that execs takes its process's id.
                askers.insert(cookie, [tid, pid]);
            }
            RingRecord::Deferred { tid, cookie, .. } => {
                ensure!(seen.insert(cookie), "perf got two stacks for {cookie:x}");
                if let Some(asker) = askers.get(&cookie) {
                    ensure!(asker.contains(&tid), "{asker:?} got the stack of {tid}");
                    answers += 1;
                }
            }
            _ => {}
        }
    }
    Ok(answers)
}

pub fn ftrace(random: &mut Rng) -> Outcome<u64> {
    let events = [
        Event::entering(CHECKED_CALL),
        Event::new("sched:sched_switch", "prev_comm ~ \"victim*\""),
        Event::new("sched:sched_process_exit", ""),
        Event::new("sched:sched_process_exec", ""),
        // The module's timer, which leaves a slow machine time for other things.
        Event::new(
            "timer:hrtimer_expire_entry",
            "function.function == on_timer",
        ),
    ];
    trace(random, &events)
}

pub fn ftrace_in_nmis(random: &mut Rng) -> Outcome<u64> {
    trace(random, &[Event::new(IN_NMI, "handled == 1")])
}

/// An instance that is removed with the option on, or just after it was turned off.
fn trace(random: &mut Rng, events: &[Event]) -> Outcome<u64> {
    let instance = Instance::new()?;
    // Reading a large buffer would take most of the run.
    instance.write("buffer_size_kb", "16")?;
    instance.write(ustack_selftest::tracefs::OPTION, "1")?;
    events.iter().try_for_each(|event| instance.enable(event))?;
    pause(random, 6000);
    if random.bool() {
        instance.write(ustack_selftest::tracefs::OPTION, "0")?;
    }
    let _no_copies = forking();
    // While tracing goes on, the file may have no end.
    let mut text = Vec::new();
    File::open(instance.path("trace"))?
        .take(32 << 10)
        .read_to_end(&mut text)?;
    Ok(String::from_utf8_lossy(&text).matches("\nend=").count() as u64)
}

/// A module that is unloaded while every sleeping task has its requests pending.
pub fn module_in_c(random: &mut Rng) -> Outcome<u64> {
    let parameters = format!("tracers={} syscall=-1", random.u32(1..4));
    let module = Module::load("ustack_bench", &parameters)?;
    pause(random, 3000);
    let stacks = module.parameter("callbacks")?;
    module.unload()?;
    Ok(stacks)
}

pub fn module_in_rust(random: &mut Rng) -> Outcome<u64> {
    let module = Module::load("ustack_test_rust", "")?;
    let no_copies = forking();
    std::fs::write(
        module.file("run"),
        "register 0; register 1; request 0; request 1",
    )?;
    let log = std::fs::read_to_string(module.file("log"))?;
    drop(no_copies);
    let stacks = log.matches("callback").count() as u64;
    ensure!(
        stacks == 2,
        "two Rust tracers requested, and logged:\n{log}"
    );
    pause(random, 3000);
    module.unload()?;
    Ok(stacks)
}

/// Checks that nothing is traced while `run` runs. Closing a perf event cancels no request, so a
/// thread that has slept since then still makes one walk.
pub fn none_during(run: impl FnOnce() -> Outcome) -> Outcome {
    let (mut older, walks, before) = (machine::threads()?, Instance::new()?, Stats::read()?);
    walks.enable(&Event::new(END_EVENT, ""))?;
    run()?;
    let requests = before.growth()?.get("requests")?;
    ensure_eq!(requests, 0, "requests with no tracer");
    for walk in walks.trace()?.events {
        ensure!(older.remove(&walk.tid), "a walk with no tracer: {walk:?}");
        println!("thread {} woke with a request of perf's", walk.tid);
    }
    Ok(())
}
