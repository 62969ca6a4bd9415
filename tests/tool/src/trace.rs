// SPDX-License-Identifier: GPL-2.0
//! `ustack trace`.

use std::fs;
use std::time::Duration;

use ustack_ktap::{ensure, ensure_eq, Context, Kernel, Outcome, Test};

use crate::folded::{start_of, Folded};
use crate::shell::{refused, run, start};

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("trace.each_event", each_event).rust_only(),
        Test::new("trace.kernel_probe", || kernel_probe("ustack")),
        Test::new("trace.kernel_probe_from_i686", || {
            kernel_probe("ustack-i686")
        })
        .limit_seconds(300),
        Test::new("trace.user_probe", user_probe).rust_only(),
        Test::new("trace.probes_are_always_removed", probes_are_always_removed),
        Test::new("trace.paths_filters_and_returns", paths_filters_and_returns),
        Test::new("trace.latency_and_arguments", latency_and_arguments).rust_only(),
        Test::new("trace.bad_input", bad_input),
    ]
}

fn installed_probes() -> Outcome<usize> {
    Ok(fs::read_to_string("/sys/kernel/tracing/dynamic_events")?
        .matches("ustack_")
        .count())
}

/// The names in one printed event, innermost first.
fn frames(event: &str) -> Vec<&str> {
    event
        .lines()
        .filter_map(|line| line.strip_prefix('\t')?.split(['+', ' ']).next())
        .collect()
}

fn each_event() -> Outcome {
    let ran =
        run("ustack trace -e sched:sched_switch,syscalls:sys_exit_getppid -- work call=3 nap=10")?;
    let events: Vec<_> = ran.out.split_terminator("\n\n").collect();
    ensure_eq!(events.len() as u64, ran.taken()?);
    let calls: Vec<_> = events
        .iter()
        .filter(|event| event.contains("syscalls:sys_exit_getppid: ret="))
        .collect();
    ensure_eq!(calls.len(), 3);
    for call in calls {
        ensure!(
            frames(call).join(" ").contains("getppid probed call main"),
            "{call}"
        );
    }
    let nap = events
        .iter()
        .find(|event| frames(event).contains(&"do_nanosleep"))
        .context(&ran.out)?;
    ensure!(
        nap.starts_with("work ") && nap.contains("sched:sched_switch: prev_comm=work prev_pid="),
        "{nap}"
    );
    ensure!(
        frames(nap).join(" ").contains("usleep nap main") && frames(nap).ends_with(&["_start"]),
        "{nap}"
    );

    let ran = run("ustack trace -e syscalls:sys_enter_getppid --max-events 2 -- work call=5 hang")?;
    ensure_eq!(ran.out.matches("sys_enter_getppid:").count(), 2);
    Ok(())
}

fn kernel_probe(tool: &str) -> Outcome {
    let symbols = fs::read_to_string("/proc/kallsyms")?;
    let address = symbols
        .lines()
        .find_map(|line| line.strip_suffix(" T schedule"))
        .context("no schedule")?;
    let listed = run(&format!("{tool} trace --list --probe schedule"))?.out;
    ensure!(
        listed.starts_with(&format!("0x{address}  schedule ([kernel])")),
        "{listed}"
    );

    let (stacks, _) = Folded::of(&format!(
        "{tool} trace --probe schedule --format folded -- work-fp nap=5 nap=5 nap=5"
    ))?;
    ensure_eq!(stacks.weight("schedule"), stacks.weight(""));
    ensure!(stacks.weight("") >= 3, "{stacks:#?}");
    let is_nap = |path: &&String| match Kernel::running() {
        Kernel::Rust => path.contains(";_start;") && path.contains(";main;nap;usleep;"),
        // Upstream's unwinder does not get out of libc.
        Kernel::C => path.contains("libc.so.6"),
    };
    let naps = stacks.0.iter().filter(|(path, _)| is_nap(path));
    ensure!(
        naps.map(|(_, count)| count).sum::<u64>() >= 3,
        "{stacks:#?}"
    );
    ensure_eq!(installed_probes()?, 0);

    // At a function's first instruction the kernel may not find the callers. Here it does.
    let (stacks, _) = Folded::of(&format!(
        "{tool} trace -e sched:sched_switch -s kstack --format folded -- work nap=5"
    ))?;
    ensure!(
        stacks.weight("do_nanosleep;schedule;__schedule") >= 1,
        "{stacks:#?}"
    );
    Ok(())
}

fn user_probe() -> Outcome {
    for program in ["work", "work-fixed", "work-32"] {
        // The shell forks, and the program has a space in its path.
        let (stacks, _) = Folded::of(&format!(
            "mkdir -p 'a b'; cp $P/{program} 'a b'
             ustack trace --probe 'a b/{program}:probed' --format folded -- sh -c 'a?b/{program} call=12; :'"
        ))?;
        ensure_eq!(
            stacks.weight(&format!("{};call;probed", start_of(program))),
            12,
            "{stacks:#?}"
        );
        ensure_eq!(stacks.weight(""), 12);
    }
    ensure_eq!(installed_probes()?, 0);
    Ok(())
}

fn probes_are_always_removed() -> Outcome {
    for signal in ["INT", "KILL"] {
        let mut running = start("exec ustack trace --summary --probe schedule --probe work:probed -- work say=ready await=end")?;
        running.await_line("ready")?;
        ensure_eq!(installed_probes()?, 2);
        running.signal(signal)?;
        for _ in 0..300 {
            if installed_probes()? != 0 {
                std::thread::sleep(Duration::from_millis(100));
            }
        }
        ensure_eq!(installed_probes()?, 0, "after SIG{signal}");
        fs::write("end", "")?;
        running.finish()?;
        fs::remove_file("end")?;
    }
    refused(
        "ustack trace --probe work:probed -- ./nonesuch",
        &["cannot run"],
    )?;
    ensure_eq!(installed_probes()?, 0, "after an error");
    Ok(())
}

fn paths_filters_and_returns() -> Outcome {
    let ran = run("ustack trace -e syscalls:sys_enter_openat -- cat /proc/uptime")?;
    ensure!(
        ran.out.contains("dfd=-100 filename=/proc/uptime "),
        "{}",
        ran.out
    );
    let ran =
        run("ustack trace -e sys_enter_write --filter 'count == 4' -- work say=a say=abc say=ab")?;
    ensure_eq!(ran.taken()?, 1);
    refused(
        "ustack trace -e sys_enter_write --filter 'nonesuch == 4' -- true",
        &["refuses the filter"],
    )?;
    let ran = run("exec ustack trace --probe libc:getppid%return -- work call=2")?;
    ensure_eq!(
        ran.out.matches("getppid__return: ret=").count(),
        2,
        "{}",
        ran.out
    );
    // The kernel refuses to probe the first steps of a fault.
    let ran = run("ustack trace --summary --probe '*page_fault*' -- true")?;
    ensure!(ran.err.contains("skipped "), "{}", ran.err);
    Ok(())
}

fn latency_and_arguments() -> Outcome {
    let ran = run("ustack trace --latency --probe work:nap --probe do_nanosleep -e sys_enter_clock_nanosleep -- work nap=1 nap=1 nap=200")?;
    ensure_eq!(ran.out.matches(": 3 calls; min ").count(), 3, "{}", ran.out);
    let slow = ran
        .out
        .lines()
        .filter(|line| line.contains(" 200 ms ") && line.ends_with('#'));
    let slower = ran
        .out
        .lines()
        .filter(|line| line.contains(" s ") && line.ends_with('#'));
    ensure!(slow.count() + slower.count() >= 3, "{}", ran.out);
    ensure!(
        ran.out.contains("\tnap (work)\n\tmain (work)\n"),
        "{}",
        ran.out
    );

    for program in ["work", "work-32"] {
        let ran = run(&format!("ustack trace --probe {program}:recurse --args 1 --filter 'arg1 > 2' -- {program} deep=4"))?;
        let calls: Vec<_> = ran
            .out
            .lines()
            .filter_map(|line| Some(line.split_once("recurse: ")?.1))
            .collect();
        ensure_eq!(calls, ["arg1=4", "arg1=3"]);
    }
    Ok(())
}

fn bad_input() -> Outcome {
    refused(
        "ustack trace --probe nonesuch -- true",
        &["no function nonesuch", "--list"],
    )?;
    refused(
        "ustack trace --probe work:probed --probe do_int3 -- true",
        &["refuses to probe do_int3"],
    )?;
    ensure_eq!(installed_probes()?, 0);
    Ok(())
}
