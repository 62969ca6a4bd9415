// SPDX-License-Identifier: MIT
//! A session's counts at one moment, named and grouped by keys.

use rustc_hash::FxHashMap;

use crate::live::cgroups;
use crate::profile::{Context, Stat, Tables, Thread, ThreadId};
use crate::symbols::{LabelId, LabelKind, Namer};
use crate::{locks, Session};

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

pub struct Snapshot {
    pub keys: Vec<Key>,
    /// Weights are nanoseconds, not samples.
    pub weighs_time: bool,
    /// Events without samples are left out.
    pub sections: Vec<Section>,
}

impl Snapshot {
    pub fn take(session: &Session, namer: &mut Namer, keys: &[Key]) -> Self {
        Self::group(session, namer, keys, false)
    }

    /// Keeps threads apart without making them a part of the path.
    pub fn take_by_thread(session: &Session, namer: &mut Namer, keys: &[Key]) -> Self {
        Self::group(session, namer, keys, true)
    }

    fn group(session: &Session, namer: &mut Namer, keys: &[Key], by_thread: bool) -> Self {
        type Rows = FxHashMap<(Vec<LabelId>, Option<ThreadId>), Stat>;
        let tables = &session.tables;
        let mut events = std::collections::BTreeMap::<&str, Rows>::new();
        for (context, stat) in session.counts() {
            let mut path = Vec::new();
            for &key in keys {
                extend_path(&mut path, key, context, tables, namer);
            }
            let rows = events
                .entry(&session.events[context.event as usize].name)
                .or_default();
            rows.entry((path, by_thread.then_some(context.thread)))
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
    let start = path.len();
    if key != Key::UserStack {
        path.extend(namer.stack(tables, context.kernel).map(|named| named.label));
    }
    if key != Key::KernelStack {
        path.extend(namer.stack(tables, context.user).map(|named| named.label));
        path.extend(namer.gap(tables, context));
    }
    path[start..].reverse();
    if path.len() == start {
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
            locks::describe(key, context, tables, namer)
        }
        _ => {
            let Some(leaf) = namer.leaf(tables, context) else {
                return namer
                    .gap(tables, context)
                    .map_or("[no user stack]".into(), |gap| namer[gap].name.clone());
            };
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
