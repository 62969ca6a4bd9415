// SPDX-License-Identifier: GPL-2.0
//! How a frame prints.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use ustack_ktap::{ensure, ensure_eq, fail, Context, Outcome, Test};
use ustack_selftest::chain::{check_all, Chain};
use ustack_selftest::programs;
use ustack_selftest::stack::{End, Place, Stack, MAX_FRAMES};
use ustack_selftest::symbols::Elf;
use ustack_selftest::tracefs::{Event, Instance, Trace};

use super::trace_marks;
use crate::expect::{plain, recursion, script, test, Tracer};

/// The longest path that is printed whole.
const MAX_PATH: usize = 512;

pub fn tests() -> Vec<Test> {
    vec![
        test!("ftrace", path_offset_and_build_id),
        test!("ftrace", frames_without_a_file),
        test!("ftrace", deleted_and_replaced_files),
        test!("ftrace", hostile_paths),
        test!("ftrace", longest_paths),
        test!("ftrace", many_files),
        test!("ftrace", deep_stacks),
        test!("ftrace", end_reasons),
    ]
}

fn path_of(stack: &Stack, depth: usize) -> Option<&Path> {
    match &stack.frames.get(depth)?.place {
        Place::File { path, .. } => Some(path),
        _ => None,
    }
}

/// In the last two programs a file offset is neither an address nor one less the load address.
fn path_offset_and_build_id() -> Outcome {
    let names = ["calls", "calls-32", "calls-no-pie", "calls-far-segment"];
    let trace = trace_marks(&names.map(|name| format!("{name} plain\n")).concat())?;
    check_all(&trace.event_stacks()?, &vec![plain(); names.len()])?;
    for (entry, name) in trace.stacks.iter().zip(names) {
        ensure_eq!(
            path_of(&entry.stack, 0),
            Some(programs::path(name)?.as_path())
        );
        let mut seen = HashSet::new();
        for (frame, line) in entry.stack.frames.iter().zip(&entry.lines) {
            let Place::File { path, offset } = &frame.place else {
                fail!("{line} is in no file");
            };
            let id = Elf::behind(path)
                .and_then(|elf| elf.build_id.clone())
                .context("build ID")?;
            let id = if seen.insert(path) {
                format!(" build_id={id}")
            } else {
                String::new()
            };
            ensure_eq!(*line, format!("{}+{offset:#x}{id}", path.display()));
        }
    }
    Ok(())
}

fn frames_without_a_file() -> Outcome {
    script(
        "pointers jit",
        [Chain::from_main("leaf anon runtime_call anon jit")],
    )
    .line(
        "calls-32 through_libc",
        [Chain::from_main("vdso syscall through_libc")],
    )
    .check(Tracer::Ftrace, &[Event::mark()])
}

/// One path stands for two programs, and each stack keeps its own build ID.
fn deleted_and_replaced_files() -> Outcome {
    let trace = trace_marks(
        "cp $USTACK_PROGRAMS/calls .
        ./calls plain shell='rm calls' plain
        cp $USTACK_PROGRAMS/calls-clang calls
        ./calls plain",
    )?;
    let path = std::env::current_dir()?.join("calls");
    let expected = [("calls", ""), ("calls", " (deleted)"), ("calls-clang", "")];
    ensure_eq!(trace.stacks.len(), expected.len());
    for (entry, (original, remark)) in trace.stacks.iter().zip(expected) {
        let id = Elf::read(&programs::path(original)?)?
            .build_id
            .context("build ID")?;
        let line = entry.lines.first().context("frame")?;
        ensure!(
            line.starts_with(&format!("{}{remark}+0x", path.display())),
            "{line}"
        );
        ensure!(line.ends_with(&format!(" build_id={id}")), "{line}");
    }
    Ok(())
}

/// Runs a copy of `calls` from each folder.
fn trace_copies(folders: &[PathBuf]) -> Outcome<(Trace, Vec<PathBuf>)> {
    let instance = Instance::with_stacks(&[Event::mark()])?;
    let mut copies = Vec::new();
    for folder in folders {
        let copy = std::env::current_dir()?.join(folder).join("calls");
        std::fs::create_dir_all(folder)?;
        std::fs::copy(programs::path("calls")?, &copy)?;
        programs::output(std::process::Command::new(&copy).arg("plain"))?;
        copies.push(copy);
    }
    Ok((instance.trace()?, copies))
}

fn check_copies(folders: &[PathBuf]) -> Outcome {
    let (trace, copies) = trace_copies(folders)?;
    let stacks = trace.event_stacks()?;
    check_all(&stacks, &vec![plain(); copies.len()])?;
    for (stack, copy) in stacks.iter().zip(&copies) {
        ensure_eq!(path_of(stack, 0), Some(copy.as_path()));
    }
    Ok(())
}

fn hostile_paths() -> Outcome {
    let folders = [
        "a\n => forged+0x1\nend=outermost\n   init-1  [000] .....  1.000000: forged: \n",
        "escape\x1b[2J\r\t\x7f\x01",
        "back\\012slash\\",
        "%s%n%pS +0x10 build_id=00 größe",
    ];
    check_copies(&folders.map(PathBuf::from))
}

/// Of a long path only the end is kept, after `...`, even if every byte of it needs an escape.
fn longest_paths() -> Outcome {
    let used = std::env::current_dir()?.join("a/b/calls").as_os_str().len() - "ab".len();
    let rest = MAX_PATH - used;
    let just_fits = PathBuf::from("a".repeat(rest / 2)).join("b".repeat(rest - rest / 2));
    check_copies(&[just_fits])?;

    let folders = ["x", "\n"].map(|letter| PathBuf::from(vec![letter.repeat(250); 15].join("/")));
    let (trace, copies) = trace_copies(&folders)?;
    let stacks = trace.event_stacks()?;
    ensure_eq!(stacks.len(), copies.len());
    for (stack, copy) in stacks.iter().zip(&copies) {
        match stack.end {
            Some(End::Cut) => Chain::ending("leaf middle plain any*", &[End::Cut]).check(stack)?,
            _ => plain().check(stack)?,
        }
        let copy = copy.to_string_lossy();
        let shortened = format!("...{}", &copy[copy.len() - MAX_PATH..]);
        ensure_eq!(path_of(stack, 0), Some(Path::new(&shortened)));
    }
    Ok(())
}

/// Far more path text than the buffer holds: the newest stacks are right, and the kernel keeps
/// nothing for the rest.
fn many_files() -> Outcome {
    const FILES: usize = 1000;
    const PATH_BYTES: usize = 440;
    let folder = std::env::current_dir()?.join(vec!["d".repeat(PATH_BYTES / 4); 4].join("/"));
    let plugin = |number: usize| folder.join(format!("{number}/plugin-small.so"));
    let contents = std::fs::read(programs::path("plugin-small.so")?)?;
    let mut command = programs::command("libraries");
    for path in (0..FILES).map(plugin) {
        std::fs::create_dir_all(path.parent().context("folder")?)?;
        std::fs::write(&path, &contents)?;
        command.args([
            format!("load={}", path.strip_prefix(&folder)?.display()),
            "call".into(),
        ]);
    }
    let instance = Instance::with_stacks(&[Event::mark()])?;
    instance.write("buffer_size_kb", "64")?;
    let before = unreclaimable_bytes()?;
    programs::output(command.current_dir(&folder))?;
    let grown = unreclaimable_bytes()?.saturating_sub(before);
    println!("kernel memory grew by {grown} bytes");
    ensure!(
        grown < FILES * PATH_BYTES,
        "kernel memory grows with the paths"
    );

    // The oldest entry may have lost its start.
    let text = instance.read("trace")?;
    let newest = Trace::parse(&text[text.rfind("\n       libraries-").context("an entry")?..])?;
    let stack = &newest.stacks.last().context("a stack")?.stack;
    Chain::from_main("callback plugin_call call").check(stack)?;
    ensure_eq!(path_of(stack, 1), Some(plugin(FILES - 1).as_path()));
    Ok(())
}

fn unreclaimable_bytes() -> Outcome<usize> {
    let meminfo = std::fs::read_to_string("/proc/meminfo")?;
    let kilobytes = |name: &str| -> Outcome<usize> {
        let line = meminfo
            .lines()
            .find_map(|line| line.strip_prefix(name))
            .context(name)?;
        Ok(line.trim_end_matches("kB").trim().parse()?)
    };
    Ok((kilobytes("SUnreclaim:")? + kilobytes("VmallocUsed:")?) * 1024)
}

fn deep_stacks() -> Outcome {
    /// perf's default limit.
    const AS_DEEP_AS_PERF: usize = 127;
    // How many frames fit depends on the length of the path.
    programs::copy_here("calls")?;
    let stacks = trace_marks("./calls recurse=121 recurse=400 recurse=10000")?.event_stacks()?;
    ensure_eq!(stacks.len(), 3);
    for (stack, depth) in stacks.iter().zip([121, 400, 10_000]) {
        println!(
            "depth {depth}: {} frames, end {:?}",
            stack.frames.len(),
            stack.end
        );
        ensure!(
            stack.frames.len() >= AS_DEEP_AS_PERF,
            "only {} frames",
            stack.frames.len()
        );
        let mut frames = recursion(depth);
        frames.extend(["recurse", "main", "libc", "libc", "_start"]);
        let end = match stack.frames.len() {
            all if all >= frames.len() => End::Outermost,
            MAX_FRAMES => End::TooDeep,
            _ => End::Cut,
        };
        frames.truncate(stack.frames.len());
        Chain::ending(frames.join(" "), &[end]).check(stack)?;
    }
    Ok(())
}

fn end_reasons() -> Outcome {
    script(
        "pointers garbage=0x1000",
        [Chain::ending("leaf with_frame_pointer", &[End::NoRule])],
    )
    .line(
        "absent unmapped_stack",
        [Chain::ending("mark_on_stack", &[End::Unreadable])],
    )
    .line(
        "libraries add=$USTACK_PROGRAMS/plugin-endless.so call",
        [Chain::ending("callback plugin_call", &[End::Budget])],
    )
    .check(Tracer::Ftrace, &[Event::mark()])
}
