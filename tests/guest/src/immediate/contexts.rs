// SPDX-License-Identifier: GPL-2.0
//! Where an immediate walk runs, what it shares, and how it is turned off.

use std::io::ErrorKind;

use ustack_ktap::{ensure, ensure_eq, Outcome, Test};
use ustack_selftest::api::{module::Module, script::eventually};
use ustack_selftest::chain::{check_all, Chain};
use ustack_selftest::perf::Record;
use ustack_selftest::programs::{self, MARK_SYSCALL};
use ustack_selftest::stack::End;
use ustack_selftest::stats::Stats;
use ustack_selftest::sysctl::{self, Guard, IMMEDIATE};
use ustack_selftest::tracefs::{Event, Instance, Probe};

use crate::expect::{plain, script};
use crate::storage::disk::Disk;

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("sysctl_and_stats", sysctl_and_stats),
        Test::new("one_walk_for_an_entry", one_walk_for_an_entry),
        Test::new("inside_fork_and_brk", inside_fork_and_brk),
        Test::new("inside_exec_of_32_bits", inside_exec_of_32_bits),
        Test::new(
            "stalled_fetch_ends_with_the_program",
            stalled_fetch_ends_with_the_program,
        ),
    ]
}

fn sysctl_and_stats() -> Outcome {
    ensure_eq!(sysctl::read(IMMEDIATE)?, "1", "the default");
    for refused in ["2", "-1", "on"] {
        let result = sysctl::write(IMMEDIATE, refused).map_err(|error| error.kind());
        ensure_eq!(result, Err(ErrorKind::InvalidInput), "writing {refused}");
    }
    let before = Stats::read()?;
    let off = Guard::set(IMMEDIATE, "0")?;
    script(
        "calls-fp plain",
        [Chain::whole("leaf middle plain main libc any*")],
    )
    .check_marks()?;
    let cut = Record::new(&[Event::mark()])
        .shell("calls plain")?
        .stacks()?;
    ensure!(!plain().has_frames_of(&cut[0]), "whole while turned off");
    ensure_eq!(before.growth()?.get("immediate_unwinds")?, 0);

    drop(off);
    let stops = Chain::ending("leaf with_frame_pointer", &[End::NoRule]);
    script("calls plain plain", [plain(), plain()])
        .line("pointers garbage=0x1000", [stops])
        .check_marks()?;
    let growth = before.growth()?;
    for (name, count) in [("unwinds", 3), ("end_outermost", 2), ("end_no_rule", 1)] {
        ensure_eq!(growth.get(&format!("immediate_{name}"))?, count, "{name}");
        ensure_eq!(growth.get(name)?, 0, "deferred {name}");
    }
    Ok(())
}

/// Two immediate tracers and a deferred one. The deferred one gives the task its buffer at first.
fn one_walk_for_an_entry() -> Outcome {
    const REPEATS: usize = 50;
    let deferring = Instance::with_stacks(&[Event::mark()])?;
    let before = Stats::read()?;
    let record = Record::new(&[Event::mark(), Event::leaving(MARK_SYSCALL)]);
    let recording = record.run(&["calls", &format!("repeat={}", REPEATS + 1)])?;
    let growth = before.growth()?;

    let chain = Chain::from_main("leaf middle repeat");
    check_all(&recording.stacks()?, &vec![chain.clone(); 2 * REPEATS + 2])?;
    check_all(
        &deferring.trace()?.event_stacks()?,
        &vec![chain; REPEATS + 1],
    )?;
    let walks = growth.sum(&["unwinds", "immediate_unwinds"])?;
    ensure!((1..=3).contains(&(walks - REPEATS as u64)), "{growth:?}");
    for name in ["reuses", "immediate_reuses"] {
        ensure!(growth.get(name)? >= REPEATS as u64, "{growth:?}");
    }
    Ok(())
}

fn inside_fork_and_brk() -> Outcome {
    for function in ["copy_page_range", "do_brk_flags"] {
        let probe = Probe::kernel(function)?;
        let recording = Record::new(&[probe.event()]).run(&["calls", "changes_mappings"])?;
        let own = Chain::whole("changes_mappings any*");
        let mut stacks = recording.stacks()?;
        stacks.retain(|stack| own.has_frames_of(stack));
        ensure!(!stacks.is_empty(), "no stack in {function}");
        check_all(
            &stacks,
            &vec![Chain::from_main("changes_mappings"); stacks.len()],
        )?;
    }
    Ok(())
}

/// There the registers are of a 64-bit program, and the mappings of a 32-bit one.
fn inside_exec_of_32_bits() -> Outcome {
    let probe = Probe::kernel("compat_arch_setup_additional_pages")?;
    let record = Record::new(&[probe.event(), Event::mark()]);
    let stacks = record
        .shell("USTACK_REHEARSALS=3 calls-32 plain")?
        .stacks()?;
    ensure_eq!(stacks.len(), 5, "the probe and four marks");
    check_all(&stacks[1..], &vec![plain(); 4])
}

/// The worker borrows the address space, which keeps the program's file busy.
fn stalled_fetch_ends_with_the_program() -> Outcome {
    let device = Module::load("ustack_disk", "")?;
    let _disk = Disk::with("/dev/ustack_disk", "ro", "plugin-small.so")?;
    std::fs::copy(programs::path("absent")?, "program")?;
    let scenario = "exit_on_stalled_disk=disk/plugin-small.so";
    let recorded = Record::new(&[Event::mark()]).run(&["./program", scenario]);
    let is_free = eventually(|| Ok(std::fs::File::options().write(true).open("program").is_ok()));
    let held = device.parameter("held_reads");
    std::fs::write("/sys/module/ustack_disk/parameters/stall", "0")?;
    recorded?;
    ensure!(held? != 0 && is_free?, "the program's file is still busy");
    Ok(())
}
