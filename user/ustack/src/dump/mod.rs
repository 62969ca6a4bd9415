// SPDX-License-Identifier: MIT
//! The stacks that a process's threads have now, by the kernel's own walker run in user space.
//!
//! Reading a process can block for as long as its memory map is locked or its file system hangs.
//! `ustack dump` therefore calls [`inspect`] in a process that it can abandon.

mod frame_pointer;
mod no_storage;
mod pages;
mod space;
mod stop;
mod task;

use std::io;

use anyhow::{anyhow, ensure, Result};
use rustc_hash::FxHashMap;
use ustack_core::arch::Arch;
use ustack_core::end::End;

use crate::live::mapped_files::{self, MappedFiles};
pub use crate::procfs::process_of;
use crate::profile::{Fate, StackId};
use crate::{procfs, Mode, Namer, Session};
use space::{Space, Stack};
use task::Task;

/// How often a thread that wakes up while it is read gets another chance before it is stopped.
const TRIES: usize = 3;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Thread {
    pub tid: u32,
    pub name: String,
    /// As in `D (disk sleep)`.
    pub state: String,
    /// The system call that it is blocked in, and the first argument. Both are empty if none.
    pub call: String,
    pub argument: String,
    /// A line for each frame, innermost first. The kernel's are known only to root.
    pub kernel: Vec<String>,
    /// `None` until it has been read.
    pub user: Option<Vec<String>>,
    /// The runtime addresses that `user` names.
    pub addresses: Vec<u64>,
}

#[derive(Clone, Copy, Default)]
#[non_exhaustive]
pub struct Options {
    /// Stop no thread, at the price of the stacks of those that run.
    pub never_stops: bool,
    pub no_inline: bool,
}

/// Gives `found` each thread twice: first all without their user stacks, which takes no lock on
/// the process's memory, and then with them.
pub fn inspect(
    pid: u32,
    options: Options,
    found: &mut dyn FnMut(&Thread) -> io::Result<()>,
) -> Result<()> {
    let denied = |error: io::Error| {
        match error.kind() {
        io::ErrorKind::PermissionDenied => anyhow!("no permission to read process {pid}; run as root, or as its owner with the sysctl kernel.yama.ptrace_scope at 0"),
        _ => anyhow!("cannot read process {pid}: {error}"),
    }
    };
    let mut tasks = Vec::new();
    for tid in procfs::threads_of(pid) {
        match Task::read(pid, tid) {
            Ok(task) => {
                found(&task.describe(None))?;
                tasks.push(task);
            }
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                return Err(denied(error))
            }
            // It has exited.
            Err(_) => {}
        }
    }
    ensure!(
        !tasks.is_empty(),
        "there is no process {pid}; find its id with ps"
    );
    let space = Space::open(pid).map_err(denied)?;
    let mut names = Names::new(pid, space.as_ref(), options);
    for mut task in tasks {
        let (user, addresses) = match &space {
            Some(space) if !task.is_dead() => match user_stack(&mut task, space, options) {
                Ok(stack) => (names.of(&stack), stack.frames),
                Err(reason) => (vec![format!("[stack missing: {reason}]")], Vec::new()),
            },
            _ => Default::default(),
        };
        found(&Thread {
            user: Some(user),
            addresses,
            ..task.describe(space.as_ref().map(|space| space.arch))
        })?;
    }
    Ok(())
}

/// A number that grows whenever the process `pid` gets anything done. `None` while it runs.
pub fn activity(pid: u32) -> Option<u64> {
    let status = task::Status::read(pid, pid).unwrap_or_default();
    (!status.state.starts_with('R')).then_some(status.switches)
}

/// Renews `task` if its thread has moved on.
fn user_stack(task: &mut Task, space: &Space, options: Options) -> Result<Stack, &'static str> {
    let asleep = sleeping_stack(task, space);
    let is_final = asleep
        .as_ref()
        .is_some_and(|stack| matches!(stack.end, End::Outermost | End::TooDeep));
    if is_final || options.never_stops || !task.can_stop() {
        return asleep.ok_or("the thread is running");
    }
    let stopped = stop::while_stopped(task.tid, |registers| space.walk(registers));
    stopped
        .or(asleep)
        .ok_or("the thread is running, and could not be stopped")
}

fn sleeping_stack(task: &mut Task, space: &Space) -> Option<Stack> {
    for _ in 0..TRIES {
        let stack = space.walk_blocked(task.blocked.as_ref()?);
        if task.is_unmoved() {
            return Some(stack);
        }
        *task = Task::read(task.pid, task.tid).ok()?;
    }
    None
}

/// For each thread: `pid`, its id and, if it is blocked, its user stack. None is stopped.
pub(crate) fn sleeping_stacks(pid: u32) -> Vec<(u32, u32, Option<Vec<u64>>)> {
    let Ok(Some(space)) = Space::open(pid) else {
        return Vec::new();
    };
    let stack = |tid| {
        let mut task = Task::read(pid, tid).ok().filter(|task| !task.is_dead())?;
        Some((
            pid,
            tid,
            sleeping_stack(&mut task, &space).map(|stack| stack.frames),
        ))
    };
    procfs::threads_of(pid).filter_map(stack).collect()
}

struct Names {
    pid: u32,
    session: Session,
    namer: Namer,
    known: FxHashMap<StackId, Vec<String>>,
}

impl Names {
    fn new(pid: u32, space: Option<&Space>, options: Options) -> Self {
        let pid = space.map_or(pid, |space| space.tid);
        let (mut session, mut namer) = (Session::new(Mode::Count), Namer::default());
        (namer.inlines, namer.keeps_sites) = (!options.no_inline, true);
        let maps = space.map_or(&[][..], |space| &space.maps);
        let mut files = MappedFiles::default();
        mapped_files::of_maps(pid, maps).for_each(|mmap| files.announce(mmap, &mut session));
        Self {
            pid,
            session,
            namer,
            known: FxHashMap::default(),
        }
    }

    fn of(&mut self, stack: &Stack) -> Vec<String> {
        let words: Vec<_> = stack
            .frames
            .iter()
            .flat_map(|ip| ip.to_le_bytes())
            .collect();
        let id = self.session.place_user_frames(self.pid, &words);
        let (tables, namer) = (&self.session.tables, &mut self.namer);
        let lines = self.known.entry(id).or_insert_with(|| {
            let frames: Vec<_> = namer.stack(tables, id).collect();
            let line = |named| {
                let (name, label) = (namer.with_offset(named), named.label);
                let (module, source) = (&namer[label].module, &namer.site(label).source);
                match source.line {
                    0 => format!("{name} ({module})"),
                    line => format!("{name} ({module}) {}:{line}", source.file),
                }
            };
            frames.into_iter().map(line).collect()
        });
        let fate = Fate::of(ustack_trace_text::End::NAMES[stack.end as usize].0);
        lines.iter().cloned().chain(fate.marker()).collect()
    }
}

fn arch_of(highest_address: u64) -> Arch {
    match highest_address >> 32 {
        0 => Arch::I386,
        _ => Arch::X86_64,
    }
}
