// SPDX-License-Identifier: MIT
//! A session's counts at one moment, named and grouped by keys.

use rustc_hash::FxHashMap;

use crate::profile::{Context, Frame, Stat, Tables, Thread, ThreadId};
use crate::selection::{Selection, Selector, IDLE};
use crate::symbols::{LabelId, LabelKind, Namer};
use crate::text::printable;
use crate::{cgroups, locks, Mode, Session};

/// The one section of a snapshot of [`Timing::Wall`](crate::Timing::Wall).
pub const WALL: &str = "wall";

const LOCK_WAITS: &str = "lock waits";

/// What samples are grouped by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Key {
    /// The user stack, then the kernel stack
    Stack,
    /// The user stack
    #[value(name = "ustack")]
    UserStack,
    /// The kernel stack
    #[value(name = "kstack")]
    KernelStack,
    /// The innermost function, by name alone
    #[value(alias = "func")]
    Function,
    /// The innermost function with its module
    #[value(alias = "sym")]
    Symbol,
    /// The innermost function with the offset in it
    #[value(alias = "symoff")]
    Address,
    /// The program, library or kernel module of the innermost function
    #[value(alias = "dso")]
    Module,
    /// The thread's name
    Comm,
    /// The thread's name and id
    #[value(alias = "tid")]
    Thread,
    /// The process's name and id
    #[value(alias = "pid")]
    Process,
    /// The cgroup's full path
    Cgroup,
    #[value(skip)]
    LockKind,
    #[value(skip)]
    LockCaller,
    #[value(skip)]
    LockAddress,
    #[value(skip)]
    LockSymbol,
    #[value(skip)]
    ThreadId,
}

impl Key {
    /// What kind of time it was: with [`Timing::Wall`](crate::Timing::Wall), running, blocked or
    /// preempted. Programs match on every key, so it is no new one.
    pub const STATE: Self = Self::LockKind;

    pub fn is_stack(self) -> bool {
        matches!(self, Self::Stack | Self::UserStack | Self::KernelStack)
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Stack | Self::UserStack | Self::KernelStack => "stack",
            Self::Function => "function",
            Self::Symbol | Self::LockSymbol => "symbol",
            Self::Address | Self::LockAddress => "address",
            Self::Module => "module",
            Self::Comm => "comm",
            Self::Thread => "thread",
            Self::Process => "process",
            Self::Cgroup => "cgroup",
            Self::LockKind => "type",
            Self::LockCaller => "caller",
            Self::ThreadId => "pid",
        }
    }
}

pub struct Row {
    /// One label for each key, except that a stack gives all its frames, outermost first.
    pub path: Vec<LabelId>,
    pub stat: Stat,
    /// Set in a snapshot [by thread](Snapshot::take_by_thread).
    pub thread: Option<Thread>,
}

/// The samples of one event.
pub struct Section {
    pub event: String,
    pub total: Stat,
    /// Heaviest first. No two have the same path and thread, and none is empty.
    pub rows: Vec<Row>,
}

impl Section {
    /// Its samples weigh their periods, which differ.
    pub fn weighs_events(&self) -> bool {
        self.total.total != self.total.count
    }
}

pub struct Snapshot {
    pub keys: Vec<Key>,
    /// Weights are nanoseconds, not samples.
    pub weighs_time: bool,
    /// Events without samples are left out.
    pub sections: Vec<Section>,
}

impl Snapshot {
    /// Whether it is grouped by the states of threads.
    pub fn has_states(&self) -> bool {
        self.keys.contains(&Key::STATE) && self.sections.iter().any(|it| it.event != LOCK_WAITS)
    }

    pub fn take(session: &Session, namer: &mut Namer, keys: &[Key]) -> Self {
        Self::select(session, namer, keys, &Selection::default())
    }

    /// Keeps threads apart without making them a part of the path.
    pub fn take_by_thread(session: &Session, namer: &mut Namer, keys: &[Key]) -> Self {
        Self::select(
            session,
            namer,
            keys,
            &Selection {
                by_thread: true,
                ..Selection::default()
            },
        )
    }

    /// What the weights of `section` count: `time`, `events` or `samples`.
    pub fn weight_name(&self, section: &Section) -> &'static str {
        match () {
            () if self.weighs_time => "time",
            () if section.weighs_events() => "events",
            () => "samples",
        }
    }

    /// Totals are those of the selected samples.
    pub fn select(
        session: &Session,
        namer: &mut Namer,
        keys: &[Key],
        selection: &Selection,
    ) -> Self {
        let mut selector = Selector::new(selection);
        type Rows = FxHashMap<(Vec<LabelId>, Option<ThreadId>), Stat>;
        let tables = &session.tables;
        let mut events = std::collections::BTreeMap::<&str, Rows>::new();
        for (context, stat) in session.counts() {
            let Some(path) = path_of(context, keys, session, &mut selector, namer) else {
                continue;
            };
            let event = match session.mode {
                _ if session.is_wall() && !selection.splits_states => WALL,
                // Waits for all kinds of lock add up.
                Mode::Locks { .. } => LOCK_WAITS,
                _ => &session.events[context.event as usize].name,
            };
            let rows = events.entry(event).or_default();
            rows.entry((path, selection.by_thread.then_some(context.thread)))
                .or_default()
                .add(stat);
        }
        let section = |(event, rows): (&str, Rows)| {
            let row = |((path, thread), stat): ((_, Option<ThreadId>), _)| Row {
                path,
                stat,
                thread: thread.map(|id| tables.threads[id].clone()),
            };
            let mut rows: Vec<Row> = rows.into_iter().map(row).collect();
            rows.sort_unstable_by(|a, b| {
                let tid = |row: &Row| row.thread.as_ref().map(|thread| thread.tid);
                let by_name = || namer.compare(&a.path, &b.path).then(tid(a).cmp(&tid(b)));
                b.stat.total.cmp(&a.stat.total).then_with(by_name)
            });
            let mut total = Stat::default();
            rows.iter().for_each(|row| total.add(row.stat));
            Section {
                event: event.into(),
                total,
                rows,
            }
        };
        let sections = events.into_iter().map(section).collect();
        Self {
            keys: keys.into(),
            weighs_time: session.mode.weighs_time(),
            sections,
        }
    }
}

/// `None` if the sample is not selected.
pub(crate) fn path_of(
    context: &Context,
    keys: &[Key],
    session: &Session,
    selector: &mut Selector,
    namer: &mut Namer,
) -> Option<Vec<LabelId>> {
    let tables = &session.tables;
    selector.keeps(context, tables, namer).then_some(())?;
    let mut path = Vec::new();
    for &key in keys {
        match key {
            Key::STATE if session.is_wall() => {
                let state = &session.events[context.event as usize].name;
                path.push(namer.label(format!("[{state}]"), "", LabelKind::Group));
            }
            Key::Symbol if keys.contains(&Key::Module) => {
                extend_path(&mut path, Key::Function, context, tables, namer)
            }
            _ => extend_path(&mut path, key, context, tables, namer),
        }
    }
    let path = selector.trim(path, namer)?;
    Some(match selector.is_idle(context, tables, namer) {
        true => vec![namer.label(IDLE, "", LabelKind::Gap)],
        false => path,
    })
}

/// Appends the labels that `key` gives to a sample. There is always at least one.
pub fn extend_path(
    path: &mut Vec<LabelId>,
    key: Key,
    context: &Context,
    tables: &Tables,
    namer: &mut Namer,
) {
    if !key.is_stack() {
        let name = describe(key, context, tables, namer);
        return path.push(namer.label(name, "", LabelKind::Group));
    }
    let mut frames = Vec::new();
    if key != Key::UserStack {
        frames.extend(namer.stack(tables, context.kernel).map(|named| named.label));
    }
    if key != Key::KernelStack {
        frames.extend(namer.stack(tables, context.user).map(|named| named.label));
        frames.extend(namer.gap(tables, context));
    }
    frames.dedup_by(|a, b| a == b && namer.is_hidden(*a));
    path.extend(frames.iter().rev());
    if frames.is_empty() {
        let name = if key == Key::KernelStack {
            "[user mode]"
        } else {
            "[no user stack]"
        };
        path.push(namer.label(name, "", LabelKind::Gap));
    }
}

fn describe(key: Key, context: &Context, tables: &Tables, namer: &mut Namer) -> String {
    let thread = &tables.threads[context.thread];
    match key {
        Key::Comm => thread.name.to_string(),
        Key::Thread => format!("{} ({})", thread.name, thread.tid as i32),
        Key::ThreadId => (thread.tid as i32).to_string(),
        Key::Process => format!("{} ({})", thread.process_name, thread.pid as i32),
        Key::Cgroup => tables
            .cgroups
            .get(&context.cgroup)
            .cloned()
            .unwrap_or_else(|| cgroups::unnamed(context.cgroup)),
        Key::LockKind | Key::LockCaller | Key::LockAddress | Key::LockSymbol => {
            describe_lock(key, context, tables, namer)
        }
        _ => {
            let Some(leaf) = namer.leaf(tables, context) else {
                return namer
                    .gap(tables, context)
                    .map_or("[no user stack]".into(), |gap| namer[gap].name.clone());
            };
            if key == Key::Address && namer.addresses_as_lines {
                return namer
                    .leaf_line(tables, context)
                    .unwrap_or_else(|| namer[leaf.label].name.clone());
            }
            let label = &namer[leaf.label];
            match key {
                Key::Module => label.module.clone(),
                Key::Symbol => format!("{} ({})", label.name, label.module),
                Key::Address => namer.with_offset(leaf),
                _ => label.name.clone(),
            }
        }
    }
}

fn describe_lock(key: Key, context: &Context, tables: &Tables, namer: &mut Namer) -> String {
    let Some(lock) = context.lock else {
        return "[no lock]".into();
    };
    match key {
        Key::LockKind => lock.kind.0.into(),
        Key::LockAddress => format!("{:016x}", lock.address.0),
        Key::LockSymbol if lock.kind.is_futex() => {
            let Thread {
                pid, process_name, ..
            } = &tables.threads[context.thread];
            let name = tables
                .modules
                .futexes
                .get(&(*pid, lock.address))
                .cloned()
                .flatten();
            name.unwrap_or_else(|| format!("[dynamic] in {process_name} ({pid})"))
        }
        Key::LockCaller if lock.kind.is_futex() => {
            let (frames, own) = locks::futex_frames(context.user, tables, namer);
            frames
                .get(own)
                .or(frames.last())
                .map_or("[unknown]".into(), |&named| namer.with_offset(named))
        }
        Key::LockSymbol => match tables
            .kernel
            .symbols()
            .find(lock.address)
            .filter(|symbol| !symbol.is_code)
        {
            Some(symbol) if symbol.start == lock.address => printable(symbol.name.as_bytes()),
            Some(symbol) => format!(
                "{}+{:#x}",
                printable(symbol.name.as_bytes()),
                lock.address.0 - symbol.start.0
            ),
            None => "[dynamic]".into(),
        },
        _ => caller(context, tables, namer).unwrap_or("[unknown]".into()),
    }
}

/// The code that called the innermost run of locking functions.
fn caller(context: &Context, tables: &Tables, namer: &mut Namer) -> Option<String> {
    let symbols = tables.kernel.symbols();
    let is_lock_code = |&frame| matches!(tables.frames[frame], Frame::Kernel(address) if symbols.is_lock_code(address));
    let frames = &tables.stacks[context.kernel];
    // The tracepoint's own functions come before the run.
    let start = frames.iter().position(is_lock_code)?;
    let depth = start
        + frames[start..]
            .iter()
            .position(|frame| !is_lock_code(frame))?;
    let named = namer.stack(tables, context.kernel).nth(depth)?;
    Some(namer.with_offset(named))
}
