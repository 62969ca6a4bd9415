// SPDX-License-Identifier: MIT
//! Records from the running kernel.

mod counters;
pub mod encoding;
pub mod events;
mod feed;
pub(crate) mod mapped_files;
mod opener;
mod plan;
pub mod pmu;
mod present;
pub mod probes;
mod reader;
mod ring;
pub mod runtimes;
pub mod sites;
mod syscall;
pub mod tracefs;

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{anyhow, Result};
use rustix::process::{self, Pid, PidfdFlags, Resource, Rlimit, Signal};

pub use crate::cgroups;
use crate::perf::journal::Journal;
use crate::perf::record::{Parsed, Record};
use crate::text::printable;
use crate::{dump, procfs, Session, Stop};
use counters::Counters;
use feed::{describe_present, describe_threads, encoder_of, feed};
use mapped_files::MappedFiles;
use opener::Directory;
pub use plan::{Plan, Target};
pub(crate) use reader::now;
use reader::{Ending, Entry, Reader};

/// How many batches may wait for the session before the kernel is left to drop records.
const BACKLOG: usize = 64;
/// How long a command gets to obey SIGTERM.
const EXIT_GRACE: Duration = Duration::from_secs(2);

/// A recording in progress. A thread empties the kernel's buffers; [`Recorder::pump`] counts.
pub struct Recorder {
    batches: Receiver<Vec<Entry>>,
    reader: Option<JoinHandle<Ending>>,
    directory: Directory,
    child: Option<Child>,
    stop: Stop,
}

impl Recorder {
    /// Opens the events and starts the command. Requesting `stop` ends the recording.
    pub fn start(mut plan: Plan, session: &mut Session, stop: &Stop) -> Result<Self> {
        // There is a descriptor for each event, thread and CPU, and for each mapped file.
        let file_limit = process::getrlimit(Resource::Nofile);
        _ = process::setrlimit(
            Resource::Nofile,
            Rlimit {
                current: file_limit.maximum,
                ..file_limit
            },
        );

        process::pidfd_open(process::getpid(), PidfdFlags::empty())
            .map_err(|error| anyhow!("cannot watch for exits: {error}; use Linux 5.3 or later"))?;
        session.live = true;
        session.tables.jit.shares_clock = true;
        let (counters, rings, directory) = Counters::open(&plan, session)?;
        // Changes are followed from before the present state is read, so that none falls between.
        counters.start_following(&plan.target);
        if plan.wants_cgroups {
            session.tables.cgroups.extend(cgroups::scan());
        }
        let running = match &plan.target {
            Target::Command => Vec::new(),
            Target::Processes(pids) => pids.iter().map(|&id| procfs::process_of(id)).collect(),
            Target::Everything => procfs::ids_in("/proc").collect(),
        };
        let mut files = MappedFiles::default();
        describe_present(&running, &directory, &mut files, session);
        let timed = running.iter().filter(|_| session.is_wall());
        let threads = timed.flat_map(|&pid| dump::sleeping_stacks(pid)).collect();
        let start = now();
        if plan.target != Target::Command {
            counters.start_sampling();
        }

        let child = plan
            .command
            .take()
            .map(|command| spawn(command, file_limit))
            .transpose()?;
        let awaited = match (&child, &plan.target) {
            (Some(child), _) => vec![child.id()],
            (None, Target::Processes(_)) => running,
            (None, _) => Vec::new(),
        };
        let exit_of =
            |pid: &u32| process::pidfd_open(Pid::from_raw(*pid as i32)?, PidfdFlags::empty()).ok();
        let (sender, batches) = mpsc::sync_channel(BACKLOG);
        let sampled = directory
            .iter()
            .filter(|(_, (event, _))| *event < plan.events.len());
        let reader = Reader {
            counters,
            sampled_ids: sampled.map(|(&id, _)| id).collect(),
            rings,
            files,
            exits: (!awaited.is_empty()).then(|| awaited.iter().filter_map(exit_of).collect()),
            deadline: plan
                .duration
                .and_then(|duration| Instant::now().checked_add(duration)),
            stop: stop.clone(),
            sender,
            unsorted: Vec::new(),
        };
        let reader = Some(std::thread::spawn(|| reader.run()));
        describe_threads(threads, start, &directory, session);
        Ok(Self {
            batches,
            reader,
            directory,
            child,
            stop: stop.clone(),
        })
    }

    /// Feeds `session` what arrives within `timeout`. False once the recording has ended.
    pub fn pump(&mut self, session: &mut Session, timeout: Duration) -> bool {
        match self.batches.recv_timeout(timeout) {
            Ok(batch) => {
                batch
                    .into_iter()
                    .for_each(|entry| feed(entry, &self.directory, session));
                session.journal.iter_mut().for_each(Journal::end_round);
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return false,
        }
        true
    }

    /// Ends the recording and finishes `session`. Returns the command's status, unless it had
    /// to be stopped.
    pub fn finish(mut self, session: &mut Session) -> Result<Option<ExitStatus>> {
        let was_interrupted = self.stop.requested();
        self.stop.request();
        while self.pump(session, Duration::from_secs(1)) {}
        let ending = self.reader.take().and_then(|reader| reader.join().ok());
        let ending =
            ending.ok_or_else(|| anyhow!("the thread that reads the kernel's buffers failed"))?;
        // Losses after a buffer's last record are known only to the events themselves.
        if ending.lost > session.lost {
            session.feed(0, Record::Lost(ending.lost - session.lost));
        }
        for cpu in ending.missed_cpus {
            session.notices.push(format!("CPU {cpu} was offline for a part of the run, and gave no samples after that; record again"));
        }
        session.finish(Some(ending.time));
        if let Some(journal) = &mut session.journal {
            let end = encoder_of(0, &self.directory).end(ending.time, session.lost);
            journal.add(&end, &Parsed::LostSamples(session.lost));
            journal.flush();
        }
        if session.saw_inline_stack
            && !session.saw_cookie
            && session.events.iter().any(|event| event.defers)
            && !syscall::walks_at_once()
        {
            session.notices.push(counters::NO_DEFERRAL.into());
        }
        let cgroups = &session.tables.cgroups;
        let is_root = |id| cgroups.get(&id).is_none_or(|path| path == "/");
        if cgroups.len() > 1 && session.counts().all(|(context, _)| is_root(context.cgroup)) {
            session.notices.extend(cgroups::unattributed());
        }
        let status = self.child.as_mut().and_then(|child| child.try_wait().ok()?);
        Ok(status.filter(|_| !was_interrupted))
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.stop.request();
        if let Some(reader) = self.reader.take() {
            self.batches.iter().for_each(drop);
            _ = reader.join();
        }
        let Some(child) = &mut self.child else { return };
        if matches!(child.try_wait(), Ok(None)) {
            _ = process::kill_process(Pid::from_child(child), Signal::TERM);
        }
        let deadline = Instant::now() + EXIT_GRACE;
        while matches!(child.try_wait(), Ok(None)) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

fn spawn(mut command: Command, file_limit: Rlimit) -> Result<Child> {
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(move || Ok(process::setrlimit(Resource::Nofile, file_limit)?)) };
    command.spawn().map_err(|error| {
        let program = printable(command.get_program().as_encoded_bytes());
        anyhow!("cannot run {program}: {error}; check its name, its mode and PATH")
    })
}
