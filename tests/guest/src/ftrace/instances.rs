// SPDX-License-Identifier: GPL-2.0
//! Each instance is a tracer of its own.

use std::io::{ErrorKind, Read, Write};
use std::process::{Child, Stdio};
use std::time::Duration;

use ustack_ktap::{ensure, ensure_eq, fail, Context, Outcome, Test};
use ustack_selftest::chain::{check_all, Chain};
use ustack_selftest::programs;
use ustack_selftest::tracefs::{Event, Instance, OPTION, ROOT};

use crate::expect::{plain, test};

/// 62 tracers, of which perf is one.
const SLOTS: usize = 61;

pub fn tests() -> Vec<Test> {
    vec![
        test!("ftrace", instances_are_independent),
        test!("ftrace", new_instances_do_not_inherit),
        test!("ftrace", option_off_with_a_request_pending),
        test!("ftrace", instance_removed_with_a_request_pending),
        test!("ftrace", option_toggled_under_load),
        test!("ftrace", slots_run_out).limit_seconds(300),
    ]
}

fn ensure_no_stacks(instance: &Instance, events: usize) -> Outcome {
    let trace = instance.trace()?;
    ensure_eq!(trace.events.len(), events, "events");
    ensure!(
        trace.events.iter().all(|event| event.cookie.is_none()),
        "an event has a cookie"
    );
    ensure!(trace.stacks.is_empty(), "there is a stack");
    Ok(())
}

fn instances_are_independent() -> Outcome {
    let marks = Instance::with_stacks(&[Event::mark()])?;
    let quiet = Instance::with_stacks(&[])?;
    let turned_off = Instance::with_stacks(&[Event::mark()])?;
    // Neither a second "on" nor a second "off" may touch a slot.
    for (instance, value) in [(&marks, "1"), (&turned_off, "0"), (&turned_off, "0")] {
        instance.write(OPTION, value)?;
    }
    programs::shell("calls plain")?;
    check_all(&marks.trace()?.event_stacks()?, &[plain()])?;
    ensure_no_stacks(&quiet, 0)?;
    ensure_no_stacks(&turned_off, 1)
}

fn new_instances_do_not_inherit() -> Outcome {
    let top = format!("{ROOT}/{OPTION}");
    std::fs::write(&top, "1").context(&top)?;
    let instance = Instance::new();
    std::fs::write(&top, "0")?;
    let instance = instance?;
    ensure_eq!(instance.read(OPTION)?, "0\n");
    instance.enable(&Event::mark())?;
    programs::shell("calls plain")?;
    ensure_no_stacks(&instance, 1)?;

    instance.write("trace", "")?;
    instance.write("trace_options", "userstacktrace_delay")?;
    programs::shell("calls plain")?;
    check_all(&instance.trace()?.event_stacks()?, &[plain()])
}

/// `calls echo`, which waits in `read` until it is told to go on.
struct Reader(Child);

impl Reader {
    fn event() -> Event {
        Event::new("syscalls:sys_enter_read", "comm == \"calls\" && fd == 0")
    }

    /// Returns once `instance` has asked for the stack of its `read`.
    fn blocked_in(instance: &Instance) -> Outcome<Self> {
        let mut command = programs::command("calls");
        let reader = Self(
            command
                .arg("echo")
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()?,
        );
        while !instance.read("trace")?.contains("cookie=") {
            std::thread::sleep(Duration::from_millis(20));
        }
        ensure!(
            instance.trace()?.stacks.is_empty(),
            "the request is not pending"
        );
        Ok(reader)
    }

    /// Lets the `read` return, and the program mark once and end.
    fn finish(mut self) -> Outcome {
        self.0.stdin.take().context("input")?.write_all(b"x")?;
        let mut echoed = String::new();
        self.0
            .stdout
            .take()
            .context("output")?
            .read_to_string(&mut echoed)?;
        ensure!(
            self.0.wait()?.success() && echoed == "x",
            "the program did not go on"
        );
        Ok(())
    }
}

fn option_off_with_a_request_pending() -> Outcome {
    let stays = Instance::with_stacks(&[Reader::event()])?;
    let leaves = Instance::with_stacks(&[Reader::event()])?;
    let reader = Reader::blocked_in(&leaves)?;
    leaves.write(OPTION, "0")?;
    reader.finish()?;
    ensure!(
        leaves.trace()?.stacks.is_empty(),
        "a stack came after the option went off"
    );
    check_all(
        &stays.trace()?.event_stacks()?,
        &vec![Chain::from_main("echo"); 2],
    )
}

/// The next instance takes the freed slot, and must not get the stack that the first asked for.
fn instance_removed_with_a_request_pending() -> Outcome {
    let first = Instance::with_stacks(&[Reader::event()])?;
    let reader = Reader::blocked_in(&first)?;
    let folder = first.path("");
    drop(first);
    ensure!(!folder.exists(), "the instance could not be removed");
    let next = Instance::with_stacks(&[Event::mark()])?;
    reader.finish()?;
    check_all(
        &next.trace()?.event_stacks()?,
        &[Chain::from_main("leaf middle echo")],
    )
}

fn option_toggled_under_load() -> Outcome {
    let instance = Instance::with_stacks(&[Event::mark()])?;
    instance.write("buffer_size_kb", "64")?;
    let mut busy = programs::command("calls")
        .arg("repeat=2000000000")
        .spawn()?;
    for value in ["0", "1"].repeat(20) {
        instance.write(OPTION, value)?;
        std::thread::sleep(Duration::from_millis(5));
    }
    busy.kill()?;
    busy.wait()?;
    ensure!(
        instance.read("trace")?.contains("end=outermost"),
        "the load left no stack"
    );
    instance.write("trace", "")?;
    programs::shell("calls plain")?;
    check_all(&instance.trace()?.event_stacks()?, &[plain()])
}

fn slots_run_out() -> Outcome {
    let mut holders = Vec::new();
    let refused = loop {
        let instance = Instance::new()?;
        instance.write("buffer_size_kb", "8")?;
        match std::fs::write(instance.path(OPTION), "1") {
            Ok(()) if holders.len() < SLOTS => holders.push(instance),
            Err(error) if error.kind() == ErrorKind::ResourceBusy => break instance,
            result => fail!("instance {} got {result:?}", holders.len() + 1),
        }
    };
    ensure_eq!(holders.len(), SLOTS);
    ensure_eq!(refused.read(OPTION)?, "0\n");

    holders[0].write(OPTION, "0")?;
    refused
        .write(OPTION, "1")
        .context("taking the freed slot")?;
    let lowest_and_highest = [&refused, &holders[SLOTS - 1]];
    lowest_and_highest
        .iter()
        .try_for_each(|instance| instance.enable(&Event::mark()))?;
    programs::shell("calls plain")?;
    for instance in lowest_and_highest {
        check_all(&instance.trace()?.event_stacks()?, &[plain()])?;
    }
    Ok(())
}
