// SPDX-License-Identifier: GPL-2.0
//! Runs the programs that are traced, as an unprivileged user, and kills some of them.

use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::event::{poll, PollFd, PollFlags, Timespec};
use rustix::process::{kill_process_group, pidfd_open, Pid, PidfdFlags, Signal};
use ustack_ktap::{ensure, ensure_eq, Context, Outcome};
use ustack_selftest::{fuse, programs};

use crate::{machine, tracers::pause};

const NOBODY: u32 = 65534;
const FUSE_MOUNT: &str = "/tmp/stalled";
const FUSE_FILE: &str = "library-88.so";
/// Very generous: this finds a task that hangs, not one that is slow.
const TIME_TO_END: Duration = Duration::from_secs(300);

/// A build of the victim and one of its scenarios, or a real program.
const SCENARIOS: [(&str, &str); 23] = [
    ("victim", "held"),
    ("victim", "mappings"),
    ("victim", "processes"),
    ("victim-static", "failing"),
    ("victim", "signals"),
    ("victim", "cramped"),
    ("victim", "libraries"),
    ("victim", "mutated"),
    ("victim", "rewritten"),
    ("sqlite3", "query"),
    ("victim", "wild"),
    ("victim", "threads"),
    ("victim", "swapped"),
    ("victim", "userfault"),
    ("victim", "blocked"),
    ("victim", "fuse"),
    ("victim", "calls"),
    ("victim", "starved"),
    ("victim", "failing"),
    ("victim-32", "signals"),
    ("victim-32", "threads"),
    ("victim-32", "swapped"),
    ("victim-static", "threads"),
];

/// Held from a fork to its exec, and while a file is open that a child's copy would keep busy.
pub fn forking() -> MutexGuard<'static, ()> {
    static FORKING: Mutex<()> = Mutex::new(());
    FORKING.lock().expect("no panic")
}

/// One run of a scenario.
#[derive(Clone, Copy, Debug)]
struct Run {
    program: &'static str,
    scenario: &'static str,
    seed: u32,
}

impl Run {
    /// Killed, or refused a thread.
    fn lacked_memory(self, status: ExitStatus) -> bool {
        machine::has_small_cgroup(self.scenario) && (was_killed(status) || status.code() == Some(1))
    }
}

fn was_killed(status: ExitStatus) -> bool {
    status.signal() == Some(Signal::KILL.as_raw())
}

pub struct Victims {
    directory: PathBuf,
    fuse: fuse::Mount,
    started: AtomicUsize,
    first_pass_done: AtomicUsize,
    killed: AtomicUsize,
    /// Each run that came to its end, by the order of starting, and what it printed.
    results: Mutex<Vec<(usize, Run, String)>>,
}

impl Victims {
    pub fn new() -> Outcome<Self> {
        let directory = programs::directory();
        let library = directory.join(FUSE_FILE);
        let library = std::fs::read(&library).context(library.display())?;
        let fuse = fuse::Mount::serve(Path::new(FUSE_MOUNT), FUSE_FILE, library)?;
        fuse.stall(true);
        Ok(Self {
            directory,
            fuse,
            started: AtomicUsize::new(0),
            first_pass_done: AtomicUsize::new(0),
            killed: AtomicUsize::new(0),
            results: Mutex::default(),
        })
    }

    pub fn all_have_run(&self) -> bool {
        self.first_pass_done.load(Ordering::Relaxed) == SCENARIOS.len()
    }

    /// Runs the next scenario in turn. Its seed depends only on `seed` and the turn.
    pub fn run_next(&self, seed: u64) -> Outcome {
        let turn = self.started.fetch_add(1, Ordering::Relaxed);
        let mut random = Rng::with_seed(seed ^ (turn as u64) << 32);
        let (program, scenario) = SCENARIOS[turn % SCENARIOS.len()];
        let run = Run {
            program,
            scenario,
            seed: random.u32(..),
        };
        let first_pass = turn < SCENARIOS.len();
        let result = if scenario == "blocked" || !first_pass && random.u8(..4) == 0 {
            self.kill_midway(run, &mut random).map(|()| None)
        } else {
            self.run_to_end(run)
        };
        if let Some(output) = result.context(format_args!("{run:?}"))? {
            self.results
                .lock()
                .expect("no panic")
                .push((turn, run, output));
        }
        self.first_pass_done
            .fetch_add(first_pass.into(), Ordering::Relaxed);
        ensure_eq!(
            self.fuse.stalled_reads(),
            0,
            "reads that walks asked of FUSE"
        );
        Ok(())
    }

    fn start(&self, run: Run) -> Outcome<Child> {
        let mut command;
        if run.program == "sqlite3" {
            command = Command::new(run.program);
            command.arg(":memory:").arg(format!(
                "with recursive r(n, x) as (select 1, {} union all \
                 select n + 1, x * 48271 % 2147483647 from r where n < 2000) \
                 select count(distinct x % 999), sum(x), max(hex(x)) from r",
                run.seed
            ));
        } else {
            command = Command::new(self.directory.join(run.program));
            command.arg(run.scenario).arg(run.seed.to_string());
        }
        command.env("STALLED_FILE", Path::new(FUSE_MOUNT).join(FUSE_FILE));
        command.uid(NOBODY).gid(NOBODY).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let alone = forking();
        let mut child = command.spawn()?;
        drop(alone);
        if machine::has_small_cgroup(run.scenario) {
            machine::cramp(child.id(), run.scenario)?;
        }
        child.stdin = None;
        Ok(child)
    }

    /// `None` if it was in a small cgroup and ran out of memory.
    fn run_to_end(&self, run: Run) -> Outcome<Option<String>> {
        let child = self.start(run)?;
        ensure!(ends_in_time(&child)?, "it hangs");
        let output = child.wait_with_output()?;
        if run.lacked_memory(output.status) {
            return Ok(None);
        }
        ensure!(output.status.success(), "{}", output.status);
        Ok(Some(String::from_utf8(output.stdout)?))
    }

    fn kill_midway(&self, run: Run, random: &mut Rng) -> Outcome {
        let mut child = self.start(run)?;
        let mut output = child.stdout.take().context("stdout")?;
        if run.scenario == "blocked" {
            ensure!(ready_in_time(&output)?, "it hangs");
            output.read_exact(&mut [0])?;
        }
        pause(random, 1500);
        // It is not reaped yet, so the group's id is still its own.
        kill_process_group(Pid::from_child(&child), Signal::KILL)?;
        ensure!(ends_in_time(&child)?, "it cannot be killed");
        let status = child.wait()?;
        let killed = was_killed(status);
        ensure!(
            killed || status.success() || run.lacked_memory(status),
            "{status}"
        );
        self.killed.fetch_add(killed.into(), Ordering::Relaxed);
        Ok(())
    }

    /// With no tracer left, repeats each scenario once and then more runs for `extra_time`.
    pub fn compare_with_untraced(&self, extra_time: Duration) -> Outcome {
        let mut results = self.results.lock().expect("no panic");
        results.sort_unstable_by_key(|(turn, ..)| *turn);
        let (mut compared, mut end) = (0, Instant::now() + extra_time);
        for (turn, run, traced) in results.iter() {
            if *turn >= SCENARIOS.len() && Instant::now() > end {
                break;
            }
            if let Some(untraced) = self.run_to_end(*run).context(format_args!("{run:?}"))? {
                ensure!(!untraced.is_empty(), "{run:?} printed nothing");
                ensure_eq!(*traced, untraced, "traced, {run:?}");
                compared += 1;
            }
            if *turn < SCENARIOS.len() {
                end = Instant::now() + extra_time;
            }
        }
        println!(
            "{} programs run, {} killed midway, {compared} run again untraced with the same result",
            self.started.load(Ordering::Relaxed),
            self.killed.load(Ordering::Relaxed),
        );
        Ok(())
    }
}

fn ends_in_time(child: &Child) -> Outcome<bool> {
    ready_in_time(pidfd_open(Pid::from_child(child), PidfdFlags::empty())?)
}

fn ready_in_time(file: impl AsFd) -> Outcome<bool> {
    let limit = Timespec::try_from(TIME_TO_END)?;
    Ok(poll(&mut [PollFd::new(&file, PollFlags::IN)], Some(&limit))? > 0)
}
