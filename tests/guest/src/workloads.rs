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
    let entry = Elf::behind(path).and_then(|elf| elf.entry);
    entry.is_some_and(|entry| (entry..entry + START_BYTES).contains(offset))
        || is_thread_start(path, *offset)
}

/// libc's `clone3` has no symbol, but what follows its call of the thread is unmistakable.
fn is_thread_start(path: &Path, offset: u64) -> bool {
    // mov %rax, %rdi; mov $SYS_exit, %eax; syscall
    const EXIT_THREAD: [u8; 10] = [0x48, 0x89, 0xc7, 0xb8, 60, 0, 0, 0, 0x0f, 0x05];
    let mut code = [0; EXIT_THREAD.len()];
    let read = std::fs::File::open(path).and_then(|file| file.read_exact_at(&mut code, offset));
    read.is_ok() && code == EXIT_THREAD
}
