// SPDX-License-Identifier: GPL-2.0
//! Finding and running the small programs of `tests/programs`, and other commands.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use ustack_ktap::{Context, Failure, Outcome};

/// The system call that the programs make where they want a stack taken. No kernel implements it,
/// so nothing else makes it, and it has the same number for 32-bit tasks. See `mark.h`.
pub const MARK_SYSCALL: u32 = 4242;

/// `$USTACK_PROGRAMS`, or `../programs` from this executable.
pub fn directory() -> PathBuf {
    if let Some(directory) = std::env::var_os("USTACK_PROGRAMS") {
        return directory.into();
    }
    let executable = std::env::current_exe().unwrap_or_default();
    let prefix = executable.ancestors().nth(2).unwrap_or(Path::new("."));
    prefix.join("programs")
}

/// The path of a built program.
pub fn path(name: &str) -> Outcome<PathBuf> {
    let path = directory().join(name);
    path.canonicalize()
        .context(format_args!("{} (run qemu/programs)", path.display()))
}

/// Copies a built program into the current directory, and returns the copy's full path.
pub fn copy_here(name: &str) -> Outcome<PathBuf> {
    let copy = std::env::current_dir()?.join(name);
    std::fs::copy(path(name)?, &copy)?;
    Ok(copy)
}

/// A command that finds the programs on its `PATH`, and their directory in `$USTACK_PROGRAMS`.
pub fn command(program: &str) -> Command {
    let mut search = OsString::from(directory());
    search.push(":");
    search.push(std::env::var_os("PATH").unwrap_or_default());
    let mut command = Command::new(program);
    command
        .env("PATH", search)
        .env("USTACK_REHEARSALS", crate::mode::rehearsals().to_string())
        .env("USTACK_PROGRAMS", directory());
    command
}

/// Runs a command that must succeed, and returns its standard output.
pub fn output(command: &mut Command) -> Outcome<String> {
    let result = command
        .output()
        .context(format_args!("{:?}", command.get_program()))?;
    if result.status.success() {
        return Ok(String::from_utf8_lossy(&result.stdout).into_owned());
    }
    let arguments: Vec<_> = command.get_args().collect();
    Err(Failure::Broken(format!(
        "{:?} {arguments:?}: {}\n{}",
        command.get_program(),
        result.status,
        String::from_utf8_lossy(&result.stderr).trim_end()
    )))
}

/// Runs a shell script that must succeed at every step, and returns its standard output.
pub fn shell(script: &str) -> Outcome<String> {
    output(command("sh").args(["-ec", script]))
}

/// Makes the mark system call from this process.
#[inline(always)]
pub fn mark() {
    // SAFETY: the call does not exist, so the kernel changes only the registers named here.
    unsafe {
        std::arch::asm!(
            "syscall",
            inout("rax") u64::from(MARK_SYSCALL) => _,
            out("rcx") _,
            out("r11") _,
            options(nostack),
        );
    }
}
