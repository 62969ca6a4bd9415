// SPDX-License-Identifier: GPL-2.0
//! Bad tables, and the reasons that walks end for.

use std::ops::Range;

use ustack_ktap::{ensure_eq, Context, Outcome, Test};
use ustack_selftest::chain::Chain;
use ustack_selftest::programs;
use ustack_selftest::stack::{End, MAX_FRAMES};
use ustack_selftest::stats::Stats;
use ustack_selftest::symbols::Elf;
use ustack_selftest::sysctl;

use super::files::through_plugin;
use crate::expect::{plain, recursion, script, test, Script};

const PLUGIN: &str = "plugin-small.so";
const UP_TO_PLUGIN: &str = "callback plugin_call";

pub fn tests() -> Vec<Test> {
    vec![
        test!("walk", corrupted_tables).rust_only(),
        test!("walk", every_table_byte_flipped).rust_only(),
        test!("walk", each_end_is_counted).rust_only(),
        test!("walk", rules_are_cached).rust_only(),
    ]
}

fn section(name: &str) -> Outcome<Range<usize>> {
    Elf::read(&programs::path(PLUGIN)?)?
        .section(name)
        .context(name)
}

/// Writes a changed copy of the plugin, and returns the scenarios that call through it.
fn damaged(folder: &str, damage: impl FnOnce(&mut [u8])) -> Outcome<String> {
    let mut bytes = std::fs::read(programs::path(PLUGIN)?)?;
    damage(&mut bytes);
    std::fs::create_dir(folder)?;
    std::fs::write(format!("{folder}/{PLUGIN}"), bytes)?;
    Ok(format!(" add={folder}/{PLUGIN} call"))
}

fn with_unknown_opcodes() -> Outcome<String> {
    // plugin_call's rules: advance_loc 4, def_cfa_offset 32.
    const RULES: [u8; 3] = [0x44, 0x0e, 32];
    const UNASSIGNED_OPCODE: u8 = 0x3f;
    let table = section(".eh_frame")?;
    let bytes = std::fs::read(programs::path(PLUGIN)?)?;
    let rules = bytes[table.clone()]
        .windows(RULES.len())
        .position(|window| window == RULES);
    let rules = rules.context("plugin_call's rules")?;
    damaged("opcodes", |bytes| {
        bytes[table][rules..][..RULES.len()].fill(UNASSIGNED_OPCODE)
    })
}

/// The sound library afterwards shows that the process is none the worse.
fn corrupted_tables() -> Outcome {
    let (table, header) = (section(".eh_frame")?, section(".eh_frame_hdr")?);
    let scenarios = [
        with_unknown_opcodes()?,
        damaged("lengths", |bytes| bytes[table].fill(0x7f))?,
        damaged("entries", |bytes| {
            bytes[header][8..12].copy_from_slice(&[0xff, 0xff, 0xff, 0x7f])
        })?,
    ];
    let bad = Chain::ending(UP_TO_PLUGIN, &[End::BadTable]);
    let line = format!(
        "libraries{} add=$USTACK_PROGRAMS/{PLUGIN} call",
        scenarios.concat()
    );
    script(line, [bad.clone(), bad.clone(), bad, through_plugin()]).check_marks()
}

/// A flipped byte can leave a valid table that lies, so only the frames before it are certain.
fn every_table_byte_flipped() -> Outcome {
    let bytes = section(".eh_frame_hdr")?.chain(section(".eh_frame")?);
    let flip = |at: usize| damaged(&at.to_string(), |bytes| bytes[at] ^= 0xff);
    let scenarios = bytes.map(flip).collect::<Outcome<Vec<_>>>()?;
    let mut chains =
        vec![Chain::ending(format!("{UP_TO_PLUGIN} any*"), &End::of_walks()); scenarios.len()];
    chains.push(through_plugin());
    println!("{} bytes", scenarios.len());
    let line = format!(
        "libraries{} add=$USTACK_PROGRAMS/{PLUGIN} call",
        scenarios.concat()
    );
    script(line, chains).check_marks()
}

/// Each reason comes about a different number of times, so that mixed-up counters show.
fn each_end_is_counted() -> Outcome {
    let _deep = sysctl::allow_deep_stacks()?;
    let too_deep = recursion(600)[..MAX_FRAMES].join(" ");
    let bad_table = format!("libraries{}", with_unknown_opcodes()?);
    let cases = [
        (
            End::Outermost,
            "calls plain",
            "leaf middle plain main libc __libc_start_main _start",
        ),
        (End::TooDeep, "calls recurse=600", &too_deep),
        (
            End::NoRule,
            "pointers garbage=0x1000",
            "leaf with_frame_pointer",
        ),
        (End::BadTable, &bad_table, UP_TO_PLUGIN),
        (End::Unreadable, "absent unmapped_stack", "mark_on_stack"),
        (
            End::Budget,
            "libraries add=$USTACK_PROGRAMS/plugin-endless.so call",
            UP_TO_PLUGIN,
        ),
    ];
    let mut script = Script::default();
    for (times, (end, line, frames)) in (1..).zip(cases) {
        let last_scenario = format!(" {}", line.rsplit(' ').next().context("scenario")?);
        let line = line.to_owned() + &last_scenario.repeat(times - 1);
        script = script.line(line, vec![Chain::ending(frames, &[end]); times]);
    }
    let before = Stats::read()?;
    script.check_marks()?;
    let growth = before.growth()?;
    for (times, (end, ..)) in (1..).zip(cases) {
        ensure_eq!(growth.ended(end)?, times, "end_{}", end.name());
    }
    ensure_eq!(growth.get("unwinds")?, (1..=6).sum::<u64>());
    Ok(())
}

/// Each of the seven frames is looked up in the first walk, and never again.
fn rules_are_cached() -> Outcome {
    const WALKS: usize = 100;
    let before = Stats::read()?;
    let line = format!("calls{}", " plain".repeat(WALKS));
    script(line, vec![plain(); WALKS]).check_marks()?;
    let growth = before.growth()?;
    ensure_eq!(growth.get("cache_misses")?, 7);
    ensure_eq!(growth.get("cache_hits")?, 7 * (WALKS as u64 - 1));
    Ok(())
}
