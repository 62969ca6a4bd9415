// SPDX-License-Identifier: MIT
//! What is particular to kernel locks: their kinds, names and callers.

use crate::profile::{Context, Frame, Tables};
use crate::symbols::Namer;
use crate::text::printable;
use crate::Key;

// The flags of the `lock:contention_begin` tracepoint.
const SPIN: u64 = 1;
const READ: u64 = 2;
const WRITE: u64 = 4;
const REAL_TIME: u64 = 8;
const PER_CPU: u64 = 16;
const MUTEX: u64 = 32;

/// A kind of lock, by perf's name for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind(&'static str);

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
}

pub(crate) fn describe(key: Key, context: &Context, tables: &Tables, namer: &mut Namer) -> String {
    let Some(lock) = context.lock else {
        return "[no lock]".into();
    };
    match key {
        Key::LockKind => lock.kind.0.into(),
        Key::LockAddress => format!("{:016x}", lock.address.0),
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
