// SPDX-License-Identifier: GPL-2.0
//! Tables that come from a block device through the page cache.

use ustack_ktap::{ensure, ensure_eq, Context, Outcome, Test};
use ustack_selftest::api::{module::Module, script::eventually};
use ustack_selftest::chain::{check_all, Chain};
use ustack_selftest::programs;
use ustack_selftest::stack::hex;
use ustack_selftest::tracefs::{Event, Instance};

use super::{check, disk::Disk};
use crate::expect::test;

const PLUGIN: &str = "plugin-small.so";

// From linux/kernel-page-flags.h.
const REFERENCED: u64 = 1 << 2;
const ACTIVE: u64 = 1 << 6;
const COMPOUND_TAIL: u64 = 1 << 16;

pub fn tests() -> Vec<Test> {
    vec![
        test!("storage", cold_then_dropped),
        test!("storage", large_folio),
        test!("storage", pages_are_marked_as_used),
        test!("storage", slow_device),
        test!("storage", rewritten_in_place),
    ]
}

fn disk_with(name: &str) -> Outcome<Disk> {
    Disk::with("/dev/vda", "rw", name)
}

/// The library is evicted before each walk. The second needs a rule that the first did not read.
fn cold_then_dropped() -> Outcome {
    let _disk = disk_with("library-twice.so")?;
    let whole = Chain::from_main("leaf evicting plugin_call evicted_tables");
    check(
        "absent evicted_tables=disk/library-twice.so",
        &[whole.clone(), whole],
    )
}

/// The flags of the page with the plugin's tables, before and after a walk.
fn flags_around_a_walk() -> Outcome<(u64, u64)> {
    check(
        &format!("absent watched_tables=disk/{PLUGIN} >flags"),
        &[Chain::from_main("leaf plugin_call watched_tables")],
    )?;
    let flags = std::fs::read_to_string("flags")?;
    let (before, after) = flags.split_once(' ').context("flags")?;
    Ok((hex(before)?, hex(after)?))
}

fn large_folio() -> Outcome {
    let _disk = disk_with(PLUGIN)?;
    // A write gets folios as large as itself.
    let mut bytes = std::fs::read(programs::path(PLUGIN)?)?;
    bytes.resize(1 << 16, 0);
    std::fs::write(format!("disk/{PLUGIN}"), bytes)?;
    let (before, after) = flags_around_a_walk()?;
    ensure!(before & after & COMPOUND_TAIL != 0, "flags {after:#x}");
    Ok(())
}

/// Otherwise reclaim would take the busiest tables first.
fn pages_are_marked_as_used() -> Outcome {
    let _disk = disk_with(PLUGIN)?;
    let (before, after) = flags_around_a_walk()?;
    ensure_eq!(before & (REFERENCED | ACTIVE), 0, "before the walk");
    ensure!(after & (REFERENCED | ACTIVE) != 0, "flags {after:#x}");
    Ok(())
}

fn slow_device() -> Outcome {
    let device = Module::load("ustack_disk", "")?;
    let _disk = Disk::with("/dev/ustack_disk", "ro", PLUGIN)?;
    let instance = Instance::with_stacks(&[Event::mark()])?;
    let mut child = programs::command("absent")
        .arg(format!("tables_on_stalled_disk=disk/{PLUGIN}"))
        .spawn()?;
    let held = eventually(|| Ok(device.parameter("held_reads")? != 0));
    let meanwhile = instance.trace();
    std::fs::write("/sys/module/ustack_disk/parameters/stall", "0")?;
    ensure!(child.wait()?.success() && held?);
    let meanwhile = meanwhile.map(|trace| (trace.events.len(), trace.stacks.len()))?;
    ensure_eq!(meanwhile, (1, 0), "marks and stacks during the stall");
    let whole = Chain::from_main("leaf stalling_disk plugin_call tables_on_stalled_disk");
    check_all(&instance.trace()?.event_stacks()?, &[whole])
}

/// The two plugins differ only in the size of their frame, so a stale rule breaks the chain.
fn rewritten_in_place() -> Outcome {
    let _disk = disk_with(PLUGIN)?;
    let file = format!("disk/{PLUGIN}");
    let [small, large] =
        [PLUGIN, "plugin-large.so"].map(|name| format!("rewrite={file},$USTACK_PROGRAMS/{name}"));
    check(
        &format!("libraries load={file} call {large} call unload {small} load={file} call"),
        &vec![Chain::from_main("callback plugin_call call"); 3],
    )
}
