// SPDX-License-Identifier: GPL-2.0
//! Runs one test in a process of its own: both ends of that arrangement.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode, ExitStatus, Stdio};
use std::time::Duration;

use rustix::event::{poll, PollFd, PollFlags, Timespec};
use rustix::process::{kill_process_group, pidfd_open, Pid, PidfdFlags, Signal};

use crate::kernel::KERNEL_VARIABLE;
use crate::{Context, Failure, Kernel, Outcome, Test};

pub(crate) const CHILD_OPTION: &str = "--in-this-process";

// kselftest's exit codes.
const EXIT_WRONG: u8 = 1;
const EXIT_SKIPPED: u8 = 4;
const EXIT_BROKEN: u8 = 99;

const TIME_TO_DIE: Duration = Duration::from_secs(10);

/// The child's end: the failure's text is the last thing printed, its kind the exit code.
pub(crate) fn run_here(test: &Test) -> ExitCode {
    let Err(failure) = (test.body)() else {
        return ExitCode::SUCCESS;
    };
    println!("{failure}");
    ExitCode::from(match failure {
        Failure::Wrong(_) => EXIT_WRONG,
        Failure::Broken(_) => EXIT_BROKEN,
        Failure::Skipped(_) => EXIT_SKIPPED,
    })
}

/// The runner's end: returns how the test ended and what it printed.
pub(crate) fn run_apart(test: &Test, number: usize) -> (Outcome, String) {
    let home = std::env::temp_dir().join(format!("ktap-{}-{number}", std::process::id()));
    let log = home.with_extension("log");
    let status = supervise(test, &home, &log);
    let output = String::from_utf8_lossy(&fs::read(&log).unwrap_or_default()).into_owned();
    // Leftovers cannot change a result, as every test has a directory of its own.
    let _ = fs::remove_file(&log);
    let _ = fs::remove_dir_all(&home);

    let last_line = output.lines().last().unwrap_or_default().to_owned();
    let outcome = status.and_then(|status| match status.code().map(|code| code as u8) {
        Some(0) => Ok(()),
        Some(EXIT_WRONG) => Err(Failure::Wrong(last_line)),
        Some(EXIT_SKIPPED) => Err(Failure::Skipped(last_line)),
        Some(EXIT_BROKEN) => Err(Failure::Broken("could not run its checks".into())),
        _ => Err(Failure::Broken(status.to_string())),
    });
    (outcome, output)
}

fn supervise(test: &Test, home: &Path, log: &Path) -> Outcome<ExitStatus> {
    fs::create_dir(home).context(home.display())?;
    let log = File::create(log).context(log.display())?;
    let mut child = Command::new(std::env::current_exe()?)
        .args([CHILD_OPTION, &test.name])
        .env(KERNEL_VARIABLE, Kernel::running().name())
        .current_dir(home)
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log)
        .process_group(0)
        .spawn()?;
    let pid = Pid::from_child(&child);
    let in_time = exits_within(pid, test.limit)?;
    // The child is not reaped yet, so the group's id is still ours.
    let _ = kill_process_group(pid, Signal::KILL);
    if in_time {
        return Ok(child.wait()?);
    }
    if !exits_within(pid, TIME_TO_DIE)? {
        return Err(Failure::Broken("TIMEOUT, and cannot be killed".into()));
    }
    child.wait()?;
    Err(Failure::Broken(format!(
        "TIMEOUT after {} s",
        test.limit.as_secs()
    )))
}

fn exits_within(pid: Pid, limit: Duration) -> Outcome<bool> {
    let process = pidfd_open(pid, PidfdFlags::empty())?;
    let limit = Timespec::try_from(limit)?;
    Ok(poll(&mut [PollFd::new(&process, PollFlags::IN)], Some(&limit))? > 0)
}
