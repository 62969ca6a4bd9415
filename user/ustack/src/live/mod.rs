// SPDX-License-Identifier: MIT
//! Records from the running kernel.

pub mod cgroups;
mod counters;
pub mod events;
mod mapped_files;
pub mod probes;
pub(crate) mod procfs;
mod reader;
mod ring;
pub mod sites;
pub mod tracefs;

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{anyhow, Result};
use rustix::process::{self, Pid, PidfdFlags, Resource, Rlimit, Signal};

use crate::perf::record::{Header, Record, HEADER_BYTES};
use crate::text::printable;
use crate::{Session, Stop};
use counters::{Counters, Directory};
use events::EventSpec;
use mapped_files::MappedFiles;
use reader::{Ending, Entry, Reader};

/// How many batches may wait for the session before the kernel is left to drop records.
const BACKLOG: usize = 64;
/// How long a command gets to obey SIGTERM.
const EXIT_GRACE: Duration = Duration::from_secs(2);

/// Whose events are recorded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// The plan's command and its descendants.
    Command,
    /// These processes and their new descendants.
    Processes(Vec<u32>),
    Everything,
}

pub struct Plan {
    pub events: Vec<EventSpec>,
    pub target: Target,
    /// Recording ends when this does.
    pub command: Option<Command>,
    pub duration: Option<Duration>,
    pub wants_cgroups: bool,
    /// The size of each CPU's buffer, a power of two. By default, as much as is allowed.
    pub buffer_pages: Option<usize>,
}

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
        let (counters, rings, directory) = Counters::open(&plan, session)?;
        // Changes are followed from before the present state is read, so that none falls between.
        counters.start_following(&plan.target);
        if plan.wants_cgroups {
            session.tables.cgroups.extend(cgroups::scan());
        }
        let running = match &plan.target {
            Target::Command => Vec::new(),
            Target::Processes(pids) => pids
                .iter()
                .map(|&id| procfs::status_id(id, "Tgid:").unwrap_or(id))
                .collect(),
            Target::Everything => procfs::ids_in("/proc").collect(),
        };
        let mut files = MappedFiles::default();
        for &pid in &running {
            procfs::describe_process(pid, session, &mut files);
        }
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
        let reader = Reader {
            counters,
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
            Ok(batch) => batch
                .into_iter()
                .for_each(|entry| self.feed(entry, session)),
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
        session.lost = session.lost.max(ending.lost);
        session.finish(Some(ending.time));
        if session.saw_inline_stack
            && !session.saw_cookie
            && session.events.iter().any(|event| event.defers)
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

    fn feed(&self, entry: Entry, session: &mut Session) {
        let Some(header) = Header::parse(&entry.bytes) else {
            return;
        };
        let Some(&(event, layout)) = self.directory.get(&entry.event_id) else {
            return;
        };
        match layout.parse(header.kind, header.misc, &entry.bytes[HEADER_BYTES..]) {
            Some(Record::Mmap(mut mmap)) => {
                let (identity, file) = entry.file.map(|opened| *opened).unzip();
                mmap.identity = identity.unwrap_or(mmap.identity);
                session.map(mmap, file.flatten());
            }
            Some(record) => session.feed(event, record),
            None => session.malformed += 1,
        }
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
