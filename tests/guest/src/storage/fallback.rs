// SPDX-License-Identifier: GPL-2.0
//! Where a table fails, frame pointers give what they give on stock Linux. A frame may be missing
//! then, so the walk keeps the table's end reason.

use std::path::Path;

use ustack_ktap::{ensure, Context, Outcome, Test};
use ustack_selftest::api::module::Module;
use ustack_selftest::chain::{check_all, Chain, START};
use ustack_selftest::fuse::Mount;
use ustack_selftest::programs;
use ustack_selftest::stack::End;
use ustack_selftest::symbols::Elf;
use ustack_selftest::tracefs::Event;

use super::check;
use super::disk::{Disk, BLOCK_BYTES};
use crate::expect::{test, Tracer};

const LIBRARY: &str = "library-fp.so";
const OVER_BAD_SECTOR: &str = "leaf failing_disk plugin_call tables_on_failing_disk";
/// As in `absent.c`.
const FAILING_WALKS: usize = 200;

pub fn tests() -> Vec<Test> {
    vec![
        test!("storage", library_on_fuse),
        test!("storage", program_on_fuse),
        test!("storage", corrupted_table),
        test!("storage", endless_table),
        test!("storage", bad_sector),
        test!("storage", bad_sector_skips_a_frame),
        test!("storage", bad_sector_is_seldom_read),
    ]
}

fn despite(end: End, frames: &str) -> Chain {
    Chain::ending(format!("{frames} main {START}"), &[end])
}

fn on_fuse(name: &str) -> Outcome<Mount> {
    let contents = std::fs::read(programs::path(name)?)?;
    Mount::serve(Path::new("fuse"), name, contents)
}

/// The callers have no frame pointers, so tables must take over again. The second end reason shows
/// that the step was not cached.
fn library_on_fuse() -> Outcome {
    let _mount = on_fuse(LIBRARY)?;
    let frames = "leaf stalling plugin_call stalled_tables";
    check(
        &format!("absent stalled_tables=fuse/{LIBRARY}"),
        &[despite(End::Unreadable, frames), Chain::from_main(frames)],
    )
}

fn program_on_fuse() -> Outcome {
    let _mount = on_fuse("absent-fp")?;
    check(
        "fuse/absent-fp evicted_own_tables=fuse/absent-fp",
        &[despite(End::Unreadable, "leaf evicting evicted_own_tables")],
    )
}

fn corrupted_table() -> Outcome {
    for name in [LIBRARY, "calls-fp"] {
        let copy = programs::copy_here(name)?;
        let table = Elf::read(&copy)?.section(".eh_frame").context("table")?;
        let mut bytes = std::fs::read(&copy)?;
        bytes[table].fill(0x7f);
        std::fs::write(copy, bytes)?;
    }
    check(
        &format!("libraries load=./{LIBRARY} call; ./calls-fp plain"),
        &["callback plugin_call call", "leaf middle plain"].map(|f| despite(End::BadTable, f)),
    )
}

/// No budget is left for the callers' tables, so they need frame pointers, which libc lacks.
fn endless_table() -> Outcome {
    let frames = "leaf plugin_call watched_tables main libc __libc_start_main? _start?";
    check(
        "absent-fp watched_tables=$USTACK_PROGRAMS/library-fp-endless.so",
        &[Chain::ending(frames, &[End::Budget])],
    )
}

/// Walks while the sector under a library's table fails, which must give `meanwhile`, and then
/// until a walk has read it. Returns the number of failed reads.
fn over_a_bad_sector(program: &str, library: &str, meanwhile: Chain) -> Outcome<u64> {
    let device = Module::load("ustack_disk", "")?;
    let _disk = Disk::with("/dev/ustack_disk", "ro", library)?;
    let table = Elf::read(&programs::path(library)?)?.section(".eh_frame");
    let block = table.context("table")?.start / BLOCK_BYTES;
    let stacks = Tracer::quickest().stacks(
        &[Event::mark()],
        &format!(
            "block=$(debugfs -R 'bmap {library} {block}' /dev/ustack_disk)
            echo $((block * {BLOCK_BYTES} / 512)) >/sys/module/ustack_disk/parameters/bad_sector
            {program} tables_on_failing_disk=disk/{library}"
        ),
    )?;
    let mut chains = vec![meanwhile; FAILING_WALKS.max(stacks.len() - 1)];
    chains.push(Chain::from_main(OVER_BAD_SECTOR));
    check_all(&stacks, &chains)?;
    device.parameter("failed_reads")
}

fn bad_sector() -> Outcome {
    over_a_bad_sector("absent", LIBRARY, despite(End::Unreadable, OVER_BAD_SECTOR)).map(drop)
}

/// The library leaves its caller's frame pointer in place, so the caller is missed.
fn bad_sector_skips_a_frame() -> Outcome {
    let meanwhile = despite(End::Unreadable, "leaf failing_disk plugin_call");
    over_a_bad_sector("absent-fp", "plugin-small.so", meanwhile).map(drop)
}

/// Nothing here has a frame pointer, so no frame may follow the library's.
fn bad_sector_is_seldom_read() -> Outcome {
    let cut = Chain::ending("leaf failing_disk plugin_call", &[End::Unreadable]);
    let reads = over_a_bad_sector("absent", "plugin-small.so", cut)?;
    println!("{reads} failed reads in {FAILING_WALKS} walks");
    // The pauses double, so the test's time limit has room for only seven tries.
    ensure!((1..=28).contains(&reads), "{reads} failed reads");
    Ok(())
}
