// SPDX-License-Identifier: GPL-2.0
//! Every event gets a cookie, every kernel entry one stack, and every tracer the same one.

use ustack_ktap::{ensure, ensure_eq, fail, Context, Outcome, Test};
use ustack_selftest::api::let_any_allocation_fail;
use ustack_selftest::chain::{check_all, Chain};
use ustack_selftest::perf::Record;
use ustack_selftest::programs::{self, MARK_SYSCALL};
use ustack_selftest::stack::End;
use ustack_selftest::stats::Stats;
use ustack_selftest::tracefs::{Event, Instance, Probe, Trace, OPTION, ROOT};

use crate::expect::{plain, recursion, test};

const CLOCK_GETTIME: u32 = 228;
/// The counters are not read at one instant, so a few walks may be counted in part.
const IN_FLIGHT: u64 = 4;

pub fn tests() -> Vec<Test> {
    vec![
        test!("ftrace", perf_and_two_instances_share_one_walk),
        test!("ftrace", every_kind_of_event),
        test!("ftrace", filtered_events_ask_for_nothing),
        test!("ftrace", kernel_threads_have_no_cookie),
        test!("ftrace", trace_cmd),
        test!("ftrace", option_fields),
        test!("ftrace", each_failed_allocation_leaves_one_stack).limit_seconds(300),
        test!("ftrace", all_events_at_once).limit_seconds(300),
    ]
}

fn option_fields() -> Outcome {
    let instance = Instance::with_stacks(&[Event::mark()])?;
    instance.write("options/fields", "1")?;
    programs::shell("calls plain")?;
    check_all(&instance.trace()?.event_stacks()?, &[plain()])
}

fn perf_and_two_instances_share_one_walk() -> Outcome {
    const REPEATS: usize = 50;
    let events = [Event::mark(), Event::leaving(MARK_SYSCALL)];
    let instances = [
        Instance::with_stacks(&events)?,
        Instance::with_stacks(&events)?,
    ];
    let before = Stats::read()?;
    let recording = Record::new(&events).run(&["calls", "plain", &format!("repeat={REPEATS}")])?;
    let growth = before.growth()?;

    let entries = REPEATS as u64 + 1;
    ensure_eq!(growth.get("unwinds")?, entries);
    ensure_eq!(growth.get("callbacks")?, 3 * entries);
    let (cookies, stacks): (Vec<_>, Vec<_>) = recording.deferred_records()?.into_iter().unzip();
    let mut chains = vec![Chain::from_main("leaf middle repeat"); REPEATS + 1];
    chains[0] = plain();
    check_all(&stacks, &chains).context("perf")?;

    for instance in instances {
        let trace = instance.trace()?;
        ensure_eq!(trace.event_stacks()?.len(), 2 * stacks.len(), "events");
        let traced: Vec<u64> = trace.stacks.iter().map(|entry| entry.cookie).collect();
        ensure_eq!(traced, cookies, "cookies");
        for (entry, perfs) in trace.stacks.iter().zip(&stacks) {
            ensure_eq!(
                (entry.stack.places(), entry.stack.end),
                (perfs.places(), perfs.end)
            );
        }
    }
    Ok(())
}

fn every_kind_of_event() -> Outcome {
    let probes = [
        Probe::user("calls", "cpu_time")?,
        Probe::kernel("__x64_sys_clock_gettime")?,
    ];
    let in_one_system_call = [
        Event::entering(CLOCK_GETTIME),
        Event::new("syscalls:sys_enter_clock_gettime", ""),
        probes[1].event(),
        Event::new("syscalls:sys_exit_clock_gettime", ""),
    ];
    let mut events = in_one_system_call
        .map(|event| event.and("comm == \"calls\""))
        .to_vec();
    events.push(probes[0].event());
    let instance = Instance::with_stacks(&events)?;
    programs::shell("calls cpu_time")?;

    let trace = instance.trace()?;
    let mut chains = vec![Chain::from_main("vdso+ clock_gettime cpu_time"); 5];
    chains[0] = Chain::from_main("@cpu_time");
    check_all(&trace.event_stacks()?, &chains)?;
    ensure_eq!(trace.stacks.len(), 2, "stacks for two kernel entries");
    Ok(())
}

fn filtered_events_ask_for_nothing() -> Outcome {
    let instance = Instance::with_stacks(&[Event::mark().and("comm == \"calls-32\"")])?;
    let before = Stats::read()?;
    programs::shell("calls repeat=10; calls-32 plain")?;
    ensure_eq!(before.growth()?.get("requests")?, 1);
    check_all(&instance.trace()?.event_stacks()?, &[plain()])
}

fn kernel_threads_have_no_cookie() -> Outcome {
    let instance = Instance::with_stacks(&[Event::new("sched:sched_switch", "prev_pid == 0")])?;
    std::thread::sleep(std::time::Duration::from_millis(200));
    instance.write("tracing_on", "0")?;
    let trace = instance.trace()?;
    ensure!(!trace.events.is_empty(), "the idle task never ran");
    ensure!(trace.events.iter().all(|event| event.cookie.is_none()) && trace.stacks.is_empty());
    Ok(())
}

fn trace_cmd() -> Outcome {
    let mark = Event::mark();
    let record = format!(
        "-O userstacktrace_delay -e {} -f '{}'",
        mark.name, mark.filter
    );
    // Under a long path the deepest stack would be cut.
    programs::copy_here("calls")?;
    let recorded = programs::shell(&format!(
        "trace-cmd record {record} ./calls plain thread recurse=121"
    ));
    // trace-cmd leaves the top instance as it set it.
    programs::shell(&format!(
        "cd {}; echo 0 >{OPTION}; echo >trace; echo 1 >tracing_on",
        ROOT
    ))?;
    recorded?;

    let report = programs::shell("trace-cmd report")?;
    for entry in ["user_unwind_cookie:", "user_unwind_stack:"] {
        ensure_eq!(
            report.matches(entry).count(),
            3,
            "{entry} entries in\n{report}"
        );
    }
    let deep = Chain::from_main(&format!("{} recurse", recursion(121).join(" ")));
    let chains = [plain(), Chain::from_thread("leaf middle thread_main"), deep];
    check_all(
        &Trace::parse(&report).context(&report)?.event_stacks()?,
        &chains,
    )
}

/// The walks have events of their own: allocations, I/O for tables that start out unread, and a
/// page fault on a stack that is not mapped.
fn all_events_at_once() -> Outcome {
    let everything = Instance::with_stacks(&[])?;
    everything.write("buffer_size_kb", "256")?;
    let marks = Instance::with_stacks(&[Event::mark()])?;
    let on_stack = Event::new("exceptions:page_fault_kernel", "address == 0x1000");
    let faults = Instance::with_stacks(&[on_stack])?;
    let before = Stats::read()?;
    everything.write("events/enable", "1")?;
    let mut absent = programs::command("absent");
    let plugin = programs::path("plugin-small.so")?;
    programs::output(absent.arg(format!("evicted_tables={}", plugin.display())))?;
    programs::output(programs::command("absent").arg("unmapped_stack"))?;
    everything.write("tracing_on", "0")?;
    let growth = before.growth()?;

    let chain = Chain::from_main("leaf evicting plugin_call evicted_tables");
    let stopped = Chain::ending("mark_on_stack", &[End::Unreadable]);
    check_all(&marks.trace()?.event_stacks()?, &[chain, stopped.clone()])?;
    // The fault asks for the stack of the walk that causes it.
    for stack in faults.trace()?.event_stacks()? {
        stopped.check(&stack)?;
    }
    // A loop would call the tracer again and again for one walk.
    let (walks, callbacks) = (growth.get("unwinds")?, growth.get("callbacks")?);
    println!(
        "{} requests, {walks} walks, {callbacks} callbacks",
        growth.get("requests")?
    );
    ensure!(walks > 50 && callbacks <= walks + 1 + IN_FLIGHT);
    ensure!(everything.read("trace")?.contains("<user stack unwind>"));
    Ok(())
}

fn each_failed_allocation_leaves_one_stack() -> Outcome {
    // The allocator's own allocations count too, and vary, so a sweep can miss or repeat a site.
    const SWEEPS: usize = 6;
    let_any_allocation_fail()?;
    for _ in 0..SWEEPS {
        // The task's buffer, before the walk, and the space that the text is made in, after it.
        if walks_of_unavailable_stacks()? == [0, 1] {
            return Ok(());
        }
    }
    fail!("no sweep lost exactly two stacks, one before the walk and one after it")
}

/// Fails each allocation in turn. For each stack that is lost, returns the walks that were made.
fn walks_of_unavailable_stacks() -> Outcome<Vec<u64>> {
    let whole = Chain::from_main("leaf short_of_memory");
    let (mut ends, mut walks) = (Vec::new(), Vec::new());
    for nth in 1.. {
        let (instance, before) = (Instance::with_stacks(&[Event::mark()])?, Stats::read()?);
        let said = programs::shell(&format!("absent short_of_memory={nth}"))?;
        let stacks = instance.trace()?.event_stacks()?;
        if said.trim() != "failed" {
            check_all(&stacks, &[whole])?;
            break;
        }
        // Only the rule cache can be done without.
        let expected = match stacks[0].end {
            Some(End::Unavailable) => {
                walks.push(before.growth()?.get("unwinds")?);
                Chain::ending("", &[End::Unavailable])
            }
            _ => whole.clone(),
        };
        check_all(&stacks, &[expected]).context(format_args!("allocation {nth}"))?;
        ends.extend(stacks[0].end);
    }
    println!("when allocation 1, 2... fails: {ends:?}");
    Ok(walks)
}
