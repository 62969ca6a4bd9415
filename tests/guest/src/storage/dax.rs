// SPDX-License-Identifier: GPL-2.0
//! Programs in persistent memory, whose files have no page cache.

use std::path::Path;

use rustix::fs::{statx, AtFlags, StatxAttributes, StatxFlags, CWD};
use ustack_ktap::{ensure, ensure_eq, Context, Outcome, Test};
use ustack_selftest::chain::{check_all, Chain};
use ustack_selftest::programs;
use ustack_selftest::symbols::Elf;
use ustack_selftest::tracefs::{Event, Instance};

use super::{check, disk::Disk};
use crate::expect::{plain, script, test, Tracer};

pub fn tests() -> Vec<Test> {
    vec![
        test!("storage", dax_static_program),
        test!("storage", dax_build_id),
        test!("storage", dax_dying_task),
    ]
}

fn dax_with(name: &str) -> Outcome<Disk> {
    let disk = Disk::with("/dev/pmem0", "dax", name)?;
    let path = Path::new("disk").join(name);
    let facts = statx(CWD, path, AtFlags::empty(), StatxFlags::empty())?;
    ensure!(facts.stx_attributes.contains(StatxAttributes::DAX));
    Ok(disk)
}

/// Its table must be scanned, and has more entries than a walk has waits.
fn dax_static_program() -> Outcome {
    let _disk = dax_with("calls-static")?;
    let header = Elf::read(Path::new("disk/calls-static"))?.section(".eh_frame_hdr");
    ensure_eq!(header, None);
    let count = "readelf -wf $USTACK_PROGRAMS/calls-static | grep -c ' FDE '";
    let functions: u32 = programs::shell(count)?.trim().parse()?;
    ensure!(functions > 1024, "only {functions} functions");
    check("disk/calls-static plain plain", &[plain(), plain()])
}

fn dax_build_id() -> Outcome {
    let _disk = dax_with("calls")?;
    let instance = Instance::with_stacks(&[Event::mark()])?;
    programs::shell("disk/calls plain")?;
    let trace = instance.trace()?;
    check_all(&trace.event_stacks()?, &[plain()])?;
    let id = Elf::read(&programs::path("calls")?)?.build_id;
    let expected = format!(" build_id={}", id.context("build ID")?);
    let line = &trace.stacks[0].lines[0];
    ensure!(line.ends_with(&expected), "no{expected} in {line}");
    Ok(())
}

/// The process is first walked when it has been killed, and may wait for nothing.
fn dax_dying_task() -> Outcome {
    let _disk = dax_with("life")?;
    let death = Event::new("sched:sched_process_exit", "comm == \"life\"");
    let whole = Chain::from_main("enter is_killed");
    script("disk/life is_killed execs", [whole]).check(Tracer::Ftrace, &[death])
}
