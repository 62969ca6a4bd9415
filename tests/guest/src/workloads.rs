// SPDX-License-Identifier: GPL-2.0
//! Real programs at work, and how to tell that one of their stacks is whole.

use std::os::unix::fs::FileExt;
use std::path::Path;

use ustack_ktap::Outcome;

use crate::programs;
use crate::stack::{Place, Stack};
use crate::symbols::Elf;

/// The workloads. `tests/programs/real/workload` defines them.
pub const NAMES: [&str; 6] = ["python3", "sqlite3", "git", "openssl", "cc1", "rust"];
/// Those whose samples must be smaller than [`SAMPLE_BYTES`]. The others are deep by nature.
pub const COMPACT: [&str; 4] = ["python3", "sqlite3", "git", "openssl"];
pub const SAMPLE_BYTES: u64 = 400;

/// Where Go starts a goroutine, a thread, the program, and the scheduler once a goroutine has left.
const GO_ROOTS: [&str; 4] = [
    "runtime.goexit",
    "runtime.mstart",
    "runtime.rt0_go",
    "runtime.mcall",
];

/// Writes a workload's input into the current directory, and returns the command to measure.
/// The work grows with `scale`; 1 takes a few seconds under emulation.
pub fn prepare(name: &str, scale: u32) -> Outcome<Vec<String>> {
    let mut workload = programs::command("workload");
    let words = programs::output(workload.args([name, &scale.to_string()]))?;
    Ok(words.lines().map(str::to_owned).collect())
}

/// Whether the last frame is where a process or thread starts. This looks at the files and not at
/// the end reason, so it holds any unwinder to the same standard.
pub fn is_whole(stack: &Stack) -> bool {
    /// Covers `_start` of a program, and `_start` and `_dl_start_user` of the dynamic linker.
    const START_BYTES: u64 = 0x48;
    let Some(Place::File { path, offset }) = stack.frames.last().map(|frame| &frame.place) else {
        return false;
    };
    let elf = Elf::behind(path);
    let entry = elf.as_ref().and_then(|elf| elf.entry);
    let is_go_root = |name: &str| GO_ROOTS.contains(&name.trim_end_matches(".abi0"));
    entry.is_some_and(|entry| (entry..entry + START_BYTES).contains(offset))
        || is_thread_start(path, *offset)
        || elf.is_some_and(|elf| elf.names_at(*offset).any(is_go_root))
}

/// libc's `clone3` has no symbol, but what follows its call of the thread is unmistakable.
fn is_thread_start(path: &Path, offset: u64) -> bool {
    // mov %rax, %rdi; mov $SYS_exit, %eax; syscall
    const EXIT_THREAD: [u8; 10] = [0x48, 0x89, 0xc7, 0xb8, 60, 0, 0, 0, 0x0f, 0x05];
    let mut code = [0; EXIT_THREAD.len()];
    let read = std::fs::File::open(path).and_then(|file| file.read_exact_at(&mut code, offset));
    read.is_ok() && code == EXIT_THREAD
}
