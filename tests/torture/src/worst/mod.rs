// SPDX-License-Identifier: GPL-2.0
//! Measures the most expensive walks that we know how to cause. Needs `qemu/run --icount`.

mod elf;
mod stack;
mod tables;

use std::ffi::c_void;
use std::fs::File;
use std::mem::take;
use std::os::fd::RawFd;
use std::time::Duration;

use rustix::fs::fadvise;
use rustix::mm::{madvise, Advice};
use ustack_ktap::{ensure, ensure_eq, Context, Outcome};
use ustack_selftest::api::script::Tracers;
use ustack_selftest::stack::{End, MAX_FRAMES};
use ustack_selftest::stats::Stats;

use crate::machine;
use stack::{Stack, Top, WORD};
use tables::SCATTERED_FRAME_BYTES;

/// Enough for the worker to use up both of its budgets.
const FETCH_TIME: Duration = Duration::from_millis(300);
const IMMEDIATE_FRAMES: usize = 127;
/// What an immediate walk of that many frames may take.
const IMMEDIATE_INSTRUCTIONS: i64 = 110_000;
const IMMEDIATE_STACK_BYTES: i64 = 1024;

// Its table says that the return address is on top of the stack, whichever stack that is.
std::arch::global_asm!(
    ".globl write_on_stack",
    "write_on_stack:",
    ".cfi_startproc",
    "mov r9, rsp",
    "mov r10, rbp",
    "test rcx, rcx",
    "cmovnz rsp, rcx",
    "test r8, r8",
    "cmovnz rbp, r8",
    "mov eax, 1",
    "syscall",
    "mov rsp, r9",
    "mov rbp, r10",
    "ret",
    ".cfi_endproc",
);

extern "C" {
    /// write(2), with each of these registers unless it is null.
    fn write_on_stack(
        file: RawFd,
        text: *const u8,
        size: usize,
        sp: *mut c_void,
        fp: *mut c_void,
    ) -> isize;
}

struct Meter {
    tracers: Tracers,
    most_instructions: i64,
    most_stack_bytes: i64,
}

impl Meter {
    /// Runs a script of the module on `stack`. Returns its instructions, frames and stack bytes.
    fn measure(&mut self, script: &str, stack: Top) -> Outcome<(i64, usize, i64)> {
        let file = self.tracers.descriptor();
        // SAFETY: this only reads the script, and no signal handler can run on the forged stack.
        let written =
            unsafe { write_on_stack(file, script.as_ptr(), script.len(), stack.sp, stack.fp) };
        ensure_eq!(written, script.len() as isize);
        let log = self.tracers.take_log()?;
        let time = log.only("nanoseconds")?;
        Ok((
            time.result,
            time.stack.depth,
            log.only("stack-bytes")?.result,
        ))
    }

    /// The dearer of two: before the kernel has fetched anything for it, and after. Returns its frames.
    fn walk_at_once(&mut self, name: &str, stack: Top) -> Outcome<usize> {
        let first = self.measure("immediate", stack)?;
        std::thread::sleep(FETCH_TIME);
        let (instructions, frames, stack_bytes) = self.measure("immediate", stack)?.max(first);
        println!("{name:<44} {instructions:>12} {stack_bytes:>11} {frames:>6}");
        ensure!(frames > 0, "{name} was left to Linux");
        std::thread::sleep(FETCH_TIME);
        self.note(instructions, stack_bytes);
        Ok(frames)
    }

    fn note(&mut self, instructions: i64, stack_bytes: i64) {
        self.most_instructions = self.most_instructions.max(instructions);
        self.most_stack_bytes = self.most_stack_bytes.max(stack_bytes);
    }

    /// A walk that does not end as expected is not the one that was meant to be measured.
    fn walk(&mut self, name: &str, stack: Top, expected: End) -> Outcome {
        let before = Stats::read()?;
        let (instructions, frames, stack_bytes) = self.measure("measure", stack)?;
        let growth = before.growth()?;
        println!(
            "{name:<44} {instructions:>12} {stack_bytes:>11} {frames:>6}  {}",
            expected.name()
        );
        ensure!(
            growth.ended(expected)? == 1,
            "{name} ended otherwise: {growth:?}"
        );
        self.note(instructions, stack_bytes);
        Ok(())
    }

    fn print_worst(&mut self) -> (i64, i64) {
        let worst = (
            take(&mut self.most_instructions),
            take(&mut self.most_stack_bytes),
        );
        println!("{:<44} {:>12} {:>11}", "worst", worst.0, worst.1);
        worst
    }

    fn forged(&mut self, name: &str, stack: &Stack, expected: End) -> Outcome {
        self.walk(name, Top::at(stack.map()?.0), expected)
            .context(name)
    }
}

fn ordinary_walks(meter: &mut Meter) -> Outcome {
    machine::drop_caches()?;
    let own = Top::OWN;
    meter.walk(
        "this program, tables not in the page cache",
        own,
        End::Outermost,
    )?;
    meter.walk("this program, again", own, End::Outermost)
}

/// These get no index, so a scan of the table then spends the walk's budget too.
fn spend_the_index_budget(meter: &mut Meter) -> Outcome {
    for (name, make) in [
        (
            "index: shuffled functions",
            tables::shuffled_functions as fn() -> _,
        ),
        ("index: alternating CIEs", tables::alternating_cies),
        ("index: long numbers", tables::long_numbers),
    ] {
        meter.forged(name, &Stack::new()?.frame(&make()?)?, End::Budget)?;
    }
    Ok(())
}

fn spend_the_walk_budget(meter: &mut Meter) -> Outcome {
    let stack = Stack::new()?.frame(&tables::endless_program()?)?;
    meter.forged("walk: endless CFI program", &stack, End::Budget)?;

    let plain = tables::plain()?;
    let stack = (0..MAX_FRAMES).try_fold(Stack::new()?, |stack, _| stack.frame(&plain))?;
    meter.forged("walk: a new mapping for each frame", &stack, End::TooDeep)?;

    let stack =
        Stack::new()?.frames(&tables::scattered_registers()?, 200, SCATTERED_FRAME_BYTES)?;
    meter.forged(
        "walk: registers in holes of a shared stack",
        &stack,
        End::Outermost,
    )?;
    let mapped = stack.map()?;
    // SAFETY: paging out does not change what the mapping holds.
    unsafe { madvise(mapped.0, mapped.1, Advice::LinuxPageOut) }?;
    meter.walk(
        "walk: the same stack, swapped out",
        Top::at(mapped.0),
        End::Unreadable,
    )
}

/// A copy in the working directory that is not in the page cache.
fn uncached(name: &str, mut file: &File) -> Outcome<File> {
    std::io::copy(&mut file, &mut File::create(name)?).context(name)?;
    let copy = File::open(name)?;
    copy.sync_all()?;
    fadvise(&copy, 0, None, rustix::fs::Advice::DontNeed)?;
    Ok(copy)
}

/// The file system's frames come on top of the unwinder's deepest.
fn read_from_deep_within(meter: &mut Meter) -> Outcome {
    let stack = Stack::new()?.frame(&uncached("index", &tables::shuffled_functions()?)?)?;
    meter.forged("uncached: shuffled functions", &stack, End::Budget)?;
    let stack = Stack::new()?.frame(&uncached("program", &tables::endless_program()?)?)?;
    meter.forged("uncached: endless CFI program", &stack, End::Budget)
}

fn spend_both(meter: &mut Meter) -> Outcome {
    let (index, headers) = (
        tables::long_numbers_across_pages()?,
        tables::endless_headers()?,
    );
    let stack = Stack::new()?.frame(&index)?;
    meter.forged("index: long numbers across pages", &stack, End::Outermost)?;
    let stack = Stack::new()?.frame(&headers)?;
    meter.forged("walk: program headers across pages", &stack, End::Budget)?;

    let stack = Stack::new()?.frame(&index)?.frame(&headers)?;
    meter.forged("both: those two", &stack, End::Budget)?;
    let stack = Stack::new()?.frame(&index)?;
    let stack = stack.frames(&tables::scattered_registers()?, 200, SCATTERED_FRAME_BYTES)?;
    meter.forged(
        "both: those two, and registers in holes",
        &stack.frame(&headers)?,
        End::Budget,
    )
}

/// Frames that Linux would give are still taken when the budget has gone.
fn go_on_by_frame_pointers(meter: &mut Meter) -> Outcome {
    let framed = tables::framed()?;
    let cases = [
        ("endless program", tables::endless_program()?, 1),
        ("headers across pages", tables::endless_headers()?, 1),
        ("20 new mappings", tables::framed()?, 20),
    ];
    for (start, dear, count) in &cases {
        let add = |stack: Stack, _| stack.frames(dear, 1, 2 * WORD);
        for rest in ["cached", "new"] {
            let name = format!("{start}, then {rest} frames");
            let stack = (0..*count).try_fold(Stack::new()?, add)?;
            let stack = stack.frames(&framed, 200, 2 * WORD)?;
            let (_mapped, top) = stack.map_linked()?;
            if rest == "cached" {
                let [sp, fp] = [top.sp, top.fp].map(|it| it.wrapping_byte_add(count * 2 * WORD));
                meter.measure("measure", Top { sp, fp })?;
            }
            let frames = meter.walk_at_once(&name, top).context(&name)?;
            ensure_eq!(frames, IMMEDIATE_FRAMES, "frames of {name}");
        }
        // Linux's own walk would get nowhere, so the tables have all the work.
        let stack = Stack::new()?.frames(&tables::unframed()?, 1, 2 * WORD)?;
        let stack = (0..*count).try_fold(stack, add)?;
        let stack = stack.frames(&framed, 200, 2 * WORD)?;
        let (_mapped, top) = stack.map_linked()?;
        let fp = std::ptr::dangling_mut();
        meter.walk_at_once(
            &format!("{start}, below no frame pointer"),
            Top { fp, ..top },
        )?;
    }
    Ok(())
}

fn spend_the_immediate_budget(meter: &mut Meter) -> Outcome {
    meter.walk_at_once("this program", Top::OWN)?;
    let once = |code: Outcome<File>| Stack::new()?.frame(&code?);
    let often = |code: Outcome<File>, bytes| Stack::new()?.frames(&code?, 200, bytes);
    let apart = |code: Outcome<File>| {
        let code = code?;
        (0..200).try_fold(Stack::new()?, |stack, _| stack.frame(&code))
    };
    let cases: [(&str, &dyn Fn() -> Outcome<Stack>); 17] = [
        ("endless CFI program", &|| once(tables::endless_program())),
        ("the same, of restores", &|| once(tables::endless(&[0xc3]))),
        ("the same, of rare forms", &|| {
            once(tables::endless(&[0x08, 3]))
        }),
        ("the same, of remembered states", &|| {
            once(tables::endless(&[0x0a]))
        }),
        ("the same, of saves", &|| once(tables::endless(&[0x83, 1]))),
        ("the same, of epilogues", &|| {
            once(tables::endless(&[0x0a, 0x0b]))
        }),
        ("the same, of epilogues with no end", &|| {
            once(tables::endless(
                &[&[0x0a], &[0x40, 0x0e, 8].repeat(17)[..]].concat(),
            ))
        }),
        ("the same, of two pushes at a time", &|| {
            once(tables::endless(&[0x0e, 8, 0x40, 0x0e, 8, 0]))
        }),
        ("the same, of short pushes", &|| {
            once(tables::endless(&[0x40, 0x0e, 8]))
        }),
        ("the same, of long pushes", &|| {
            once(tables::endless(&[0x40, 0x0e, 0x88, 0]))
        }),
        ("the same, of long numbers", &|| {
            once(tables::endless_long_numbers())
        }),
        ("program headers across pages", &|| {
            once(tables::endless_headers())
        }),
        ("alternating CIEs, no index", &|| {
            once(tables::alternating_cies())
        }),
        ("shuffled functions", &|| once(tables::shuffled_functions())),
        ("a new mapping for each frame", &|| apart(tables::plain())),
        ("registers in holes", &|| {
            often(tables::scattered_registers(), SCATTERED_FRAME_BYTES)
        }),
        ("no table, and a branch in each instruction", &|| {
            often(tables::branches(), 2 * WORD)
        }),
    ];
    for (name, make) in cases {
        let stack = make()?;
        meter
            .walk_at_once(name, Top::at(stack.map()?.0))
            .context(name)?;
    }
    go_on_by_frame_pointers(meter)?;
    let (instructions, stack_bytes) = meter.print_worst();
    ensure!(
        instructions <= IMMEDIATE_INSTRUCTIONS && stack_bytes <= IMMEDIATE_STACK_BYTES,
        "an immediate walk is over its limits"
    );
    Ok(())
}

pub fn run() -> Outcome {
    machine::add_swap()?;
    let mut meter = Meter {
        tracers: Tracers::in_c(0)?,
        most_instructions: 0,
        most_stack_bytes: 0,
    };
    println!("{:<44} instructions stack bytes frames  end", "");
    ordinary_walks(&mut meter)?;
    spend_the_index_budget(&mut meter)?;
    spend_the_walk_budget(&mut meter)?;
    read_from_deep_within(&mut meter)?;
    spend_both(&mut meter)?;
    meter.print_worst();
    println!("\nimmediate walks");
    spend_the_immediate_budget(&mut meter)
}
