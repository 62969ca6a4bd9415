// SPDX-License-Identifier: MIT
//! What a session counts: samples by thread and unnamed stack.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::address::{FileOffset, RuntimeAddress};
use crate::intern::Interner;
use crate::symbols::{JitMaps, Kernel, ModuleId, Modules};

pub type FrameId = u32;
pub type StackId = u32;
pub type ThreadId = u32;

/// A place in code, in a form that outlives the process and its mappings.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Frame {
    File {
        module: ModuleId,
        offset: FileOffset,
    },
    Anonymous {
        pid: u32,
        address: RuntimeAddress,
    },
    Kernel(RuntimeAddress),
    /// ftrace prints kernel frames by name.
    KernelFunction(Rc<str>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Thread {
    pub pid: u32,
    pub tid: u32,
    pub name: Rc<str>,
    pub process_name: Rc<str>,
}

/// What became of a sample's user stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Fate {
    Whole,
    Cut(Cut),
    /// It came without the kernel's verdict, and is judged by its last frame when named.
    Unjudged,
    /// It may still come.
    Pending,
    Missing,
    /// The task has none: a kernel thread, or a task late in its exit.
    KernelOnly,
    /// The recording did not ask for it.
    NotRecorded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cut {
    TooDeep,
    NoRule,
    BadTable,
    Unreadable,
    Budget,
    /// The walk found more frames than the record holds.
    MaxStack,
    Unknown,
}

impl Cut {
    pub fn name(self) -> &'static str {
        match self {
            Self::TooDeep => "too_deep",
            Self::NoRule => "no_rule",
            Self::BadTable => "bad_table",
            Self::Unreadable => "unreadable",
            Self::Budget => "budget",
            Self::MaxStack => "max_stack",
            Self::Unknown => "unknown",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lock {
    pub address: RuntimeAddress,
    pub kind: crate::locks::Kind,
}

/// Everything that tells one sample from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Context {
    /// An index into the session's events.
    pub event: u32,
    pub thread: ThreadId,
    /// Zero if it was not recorded.
    pub cgroup: u64,
    pub kernel: StackId,
    /// Until the stack comes this holds the sampled address, if that is in user space.
    pub user: StackId,
    pub fate: Fate,
    pub lock: Option<Lock>,
}

/// A sum of samples. Each weighs 1, or the nanoseconds that it waited.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stat {
    pub count: u64,
    pub total: u64,
    pub min: u64,
    pub max: u64,
}

impl Stat {
    pub fn of(weight: u64) -> Self {
        Self {
            count: 1,
            total: weight,
            min: weight,
            max: weight,
        }
    }

    pub fn add(&mut self, other: Self) {
        self.min = if self.count == 0 {
            other.min
        } else {
            self.min.min(other.min)
        };
        self.max = self.max.max(other.max);
        self.count += other.count;
        self.total = self.total.saturating_add(other.total);
    }

    pub fn average(&self) -> u64 {
        self.total / self.count.max(1)
    }
}

/// What the ids in a [`Context`] stand for, and where names come from.
#[derive(Default)]
pub struct Tables {
    pub frames: Interner<Frame>,
    /// Innermost frame first.
    pub stacks: Interner<Rc<[FrameId]>>,
    pub threads: Interner<Thread>,
    pub cgroups: FxHashMap<u64, String>,
    pub modules: Modules,
    pub kernel: Kernel,
    pub jit: JitMaps,
}
