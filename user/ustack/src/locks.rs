// SPDX-License-Identifier: MIT
//! The kinds of lock: the kernel's, and those that programs make of futexes.

use crate::profile::{StackId, Tables};
use crate::symbols::{Label, Named, Namer};
use crate::text::matches;

// The flags of the `lock:contention_begin` tracepoint.
const SPIN: u64 = 1;
const READ: u64 = 2;
const WRITE: u64 = 4;
const REAL_TIME: u64 = 8;
const PER_CPU: u64 = 16;
const MUTEX: u64 = 32;

pub(crate) const FUTEX: Kind = Kind("futex");
pub(crate) const USER_MUTEX: Kind = Kind("futex:mutex");
pub(crate) const JOIN: Kind = Kind("futex:join");
const CONDITION: Kind = Kind("futex:cond");
const PARK: Kind = Kind("futex:park");

/// What a word in the name of a library's function says about the futex that it waits for.
const FUTEX_WORDS: [(&str, Kind); 9] = [
    ("mutex", USER_MUTEX),
    ("lll_lock", USER_MUTEX),
    ("runtime.lock", USER_MUTEX),
    ("rwlock", Kind("futex:rwlock")),
    ("sem_", Kind("futex:sem")),
    ("cond", CONDITION),
    ("barrier", CONDITION),
    ("join", JOIN),
    ("runtime.note", PARK),
];
const LOCK_MODULES: [&str; 5] = ["libc.so", "libc-", "libpthread", "libstdc++", "ld-musl"];
/// How the functions start that are between a program and its futex, after any `_` or `<`.
const LOCK_FUNCTIONS: [&str; 19] = [
    "futex",
    "lll_",
    "pthread_",
    "gthread_",
    "GI_",
    "sem_",
    "new_sem",
    "syscall",
    "internal_syscall",
    "std::",
    "core::",
    "parking_lot",
    "lock_api::",
    "runtime.futex",
    "runtime.lock",
    "runtime.note",
    "runtime.sema",
    "sync.",
    "internal/sync.",
];

/// A kind of lock, by perf's name for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind(pub(crate) &'static str);

impl Kind {
    pub fn from_flags(flags: u64) -> Self {
        Self(match (flags & !(READ | WRITE), flags & (READ | WRITE)) {
            _ if flags & MUTEX != 0 => "mutex",
            (0, 0) => "semaphore",
            (0, READ) => "rwsem:R",
            (0, WRITE) => "rwsem:W",
            (SPIN, 0) => "spinlock",
            (SPIN, READ) => "rwlock:R",
            (SPIN, WRITE) => "rwlock:W",
            (REAL_TIME, 0) => "rt-mutex",
            (REAL_TIME, READ) => "rwlock-rt:R",
            (REAL_TIME, WRITE) => "rwlock-rt:W",
            (PER_CPU, READ) => "pcpu-sem:R",
            (PER_CPU, WRITE) => "pcpu-sem:W",
            _ => "unknown",
        })
    }

    pub(crate) fn is_futex(self) -> bool {
        self.0.starts_with(FUTEX.0)
    }

    /// False for the waits of threads that have nothing to do: for a condition, a thread or a message.
    pub fn is_lock(self) -> bool {
        ![CONDITION, JOIN, PARK].contains(&self)
    }

    /// `rwsem` stands for `rwsem:R` too. An empty list stands for all that are locks.
    pub(crate) fn is_among(self, types: &[String]) -> bool {
        let family = self.0.split(':').next().unwrap_or_default();
        let is_meant = |name: &String| matches(name, self.0) || name == family;
        types.iter().any(is_meant) || (types.is_empty() && self.is_lock())
    }

    pub(crate) fn spins(self) -> bool {
        matches!(self.0, "spinlock" | "rwlock:R" | "rwlock:W")
    }
}

fn kinds() -> impl Iterator<Item = Kind> {
    let futexes = FUTEX_WORDS.into_iter().map(|(_, kind)| kind);
    (0..2 * MUTEX)
        .map(Kind::from_flags)
        .chain(futexes)
        .chain([FUTEX])
}

/// Whether `types` covers any lock of the kernel's, and any futex.
pub fn covered_by(types: &[String]) -> (bool, bool) {
    let covers = |futex| kinds().any(|kind| kind.is_futex() == futex && kind.is_among(types));
    (covers(false), covers(true))
}

fn is_lock_code(label: &Label) -> bool {
    let name = label.name.trim_start_matches(['_', '<']);
    LOCK_MODULES
        .iter()
        .any(|start| label.module.starts_with(start))
        || LOCK_FUNCTIONS.iter().any(|start| name.starts_with(start))
}

/// The frames of a futex wait, innermost first, and how many of them only implement the lock.
pub(crate) fn futex_frames(
    stack: StackId,
    tables: &Tables,
    namer: &mut Namer,
) -> (Vec<Named>, usize) {
    let frames: Vec<_> = namer.stack(tables, stack).collect();
    let own = frames
        .iter()
        .take_while(|named| is_lock_code(&namer[named.label]))
        .count();
    (frames, own)
}

pub(crate) fn kind_of_futex(stack: StackId, tables: &Tables, namer: &mut Namer) -> Option<Kind> {
    let (frames, own) = futex_frames(stack, tables, namer);
    let names: Vec<_> = frames[..own]
        .iter()
        .map(|named| namer[named.label].name.to_lowercase())
        .collect();
    let by_word = |name: &String| {
        // The types of a C++ function's parameters say nothing.
        let name = name.split('(').next()?;
        Some(FUTEX_WORDS.iter().find(|(word, _)| name.contains(word))?.1)
    };
    // Some locks are made of parking, so that comes last.
    let parks = || {
        names
            .iter()
            .any(|name| name.contains("park"))
            .then_some(PARK)
    };
    names.iter().find_map(by_word).or_else(parks)
}
