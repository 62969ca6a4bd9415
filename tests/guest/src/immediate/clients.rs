// SPDX-License-Identifier: GPL-2.0
//! Unmodified tools show true callers.

use ustack_ktap::{ensure, ensure_eq, Outcome, Test};
use ustack_selftest::programs::{self, shell};
use ustack_selftest::stack::hex;
use ustack_selftest::symbols::Elf;
use ustack_selftest::tracefs::{event_id, Event, Instance};

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("perf_top", perf_top),
        Test::new("perf_trace", perf_trace),
        Test::new("userstacktrace", userstacktrace),
        Test::new("bpf_helpers", bpf_helpers),
        Test::new("bpftrace", bpftrace).limit_seconds(400),
    ]
}

const BUSY: [&str; 5] = ["busy_leaf", "busy", "main", "__libc_start_main", "_start"];

/// The output of `command`, while `calls busy` runs as `$busy`.
fn while_busy(command: &str) -> Outcome<String> {
    shell(&format!(
        "calls busy >/dev/null & busy=$!; trap 'kill $busy' EXIT; {command}"
    ))
}

fn ensure_in_order(text: &str, names: &[&str]) -> Outcome {
    let mut words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
    let found = names.iter().all(|name| words.any(|word| word == *name));
    ensure!(found, "not {names:?} in:\n{text}");
    Ok(())
}

/// It shows the callers as rows of their own, with no time of their own.
fn perf_top() -> Outcome {
    let text = while_busy(
        "mkfifo keys; touch screen
        (until grep -q ' _start' screen; do sleep 1; done; echo q) >keys &
        timeout 90 stdbuf -oL perf top -g --stdio -d 1 -e cpu-clock:u -F 199 -p $busy \
            <keys >screen || :
        cat screen",
    )?;
    BUSY.iter()
        .try_for_each(|name| ensure_in_order(&text, &[name]))
}

/// On one CPU, as it reads each CPU's records in turn and may meet the event before the mappings.
fn perf_trace() -> Outcome {
    let text = shell(
        "taskset 1 perf trace --call-graph fp -e poll --max-events 1 -- \
            timeout 10 calls busy 2>&1 || :",
    )?;
    ensure_in_order(&text, &BUSY)
}

fn userstacktrace() -> Outcome {
    let instance = Instance::new()?;
    instance.write("options/userstacktrace", "1")?;
    instance.enable(&Event::mark())?;
    shell("calls-no-pie plain")?;
    let text = instance.read("trace")?;
    let frames = text
        .lines()
        .filter_map(|line| line.split_once('<')?.1.strip_suffix('>'));
    let frames: Vec<u64> = frames.filter_map(|digits| hex(digits).ok()).collect();
    ensure_eq!(frames.len(), 7, "frames in:\n{text}");
    // The program is linked for this address.
    let elf = Elf::read(&programs::path("calls-no-pie")?)?;
    let name = |index: usize| elf.names_at(frames[index] - 0x40_0001).next();
    ensure_eq!(
        [0, 1, 2, 3, 6].map(name),
        ["leaf", "middle", "plain", "main", "_start"].map(Some)
    );
    Ok(())
}

fn bpf_helpers() -> Outcome {
    let id = event_id("syscalls:sys_enter_getpgrp")?;
    ensure_eq!(
        shell(&format!("stacks_for_bpf {id}"))?,
        "bpf_get_stack\nbpf_get_stackid\n"
    );
    Ok(())
}

fn bpftrace() -> Outcome {
    let text = while_busy(
        r#"bpftrace -e '
            profile:hz:99 /comm == "calls"/ { @running[ustack] = count(); }
            tracepoint:sched:sched_switch /comm == "calls"/ { @waiting[ustack] = count(); }
            interval:s:3 { exit(); }'"#,
    )?;
    for map in ["@running[", "@waiting["] {
        // They are in ascending order.
        let most_common = text.rsplit_once(map).map_or("", |(_, rest)| rest);
        ensure_in_order(most_common.split(']').next().unwrap_or_default(), &BUSY)?;
    }
    Ok(())
}
