// SPDX-License-Identifier: MIT
//! What a session counts: samples by thread and unnamed stack.

use std::collections::BTreeSet;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use ustack_trace_text::End;

use crate::address::{ElfAddress, FileOffset, RuntimeAddress};
use crate::code::{elf::Elf, JitMaps, Kernel, ModuleId, Modules};
use crate::intern::Interner;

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

impl Fate {
    /// What stands in for the outer part of a stack that is not whole.
    pub(crate) fn marker(self) -> Option<String> {
        Some(match self {
            Self::Cut(Cut::Unknown) => "[cut]".into(),
            Self::Cut(reason) => format!("[cut: {}]", reason.name()),
            Self::Pending => "[stack pending]".into(),
            Self::Missing => "[stack missing]".into(),
            Self::NotRecorded => "[stack not recorded]".into(),
            Self::Whole | Self::KernelOnly | Self::Unjudged => return None,
        })
    }

    pub(crate) fn of_marker(name: &str) -> Option<Self> {
        name.starts_with('[').then_some(())?;
        let cuts = End::NAMES.into_iter().map(|(end, _)| Self::of(end));
        cuts.chain([Self::Pending, Self::Missing, Self::NotRecorded])
            .find(|fate| fate.marker().is_some_and(|marker| marker == name))
    }

    pub(crate) fn of(end: End) -> Self {
        Self::Cut(match end {
            End::Outermost => return Self::Whole,
            End::TooDeep => Cut::TooDeep,
            End::NoRule => Cut::NoRule,
            End::BadTable => Cut::BadTable,
            End::Unreadable => Cut::Unreadable,
            End::Budget => Cut::Budget,
            End::Cut => Cut::MaxStack,
            End::Unavailable | End::Unknown => Cut::Unknown,
        })
    }
}

impl Cut {
    pub fn name(self) -> &'static str {
        match (
            self,
            End::NAMES
                .iter()
                .find(|(end, _)| Fate::of(*end) == Fate::Cut(self)),
        ) {
            (Self::MaxStack, _) => "max_stack",
            (Self::Unknown, _) | (_, None) => "unknown",
            (_, Some((_, name))) => name,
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

/// A sum of samples. Each weighs 1, its period if those differ, or the nanoseconds that it waited.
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

impl Tables {
    /// The files that some frame is in.
    pub fn sampled_modules(&self) -> BTreeSet<ModuleId> {
        let module = |frame: &Frame| match frame {
            Frame::File { module, .. } => Some(*module),
            _ => None,
        };
        self.frames.values().iter().filter_map(module).collect()
    }

    /// The code at which a user stack ends, if an ELF image has it.
    pub(crate) fn last_code(&self, stack: StackId) -> Option<(Rc<Elf>, ElfAddress)> {
        let frames = &self.stacks[stack];
        let &Frame::File { module, offset } = &self.frames[*frames.last()?] else {
            return None;
        };
        let call = FileOffset(offset.0.wrapping_sub((frames.len() > 1).into()));
        (!self.jit.is_dump(module)).then(|| self.modules.code(module, call))?
    }

    /// Whether the last frame of a user stack is in a function that has no caller.
    pub(crate) fn ends_outermost(&self, stack: StackId) -> bool {
        self.last_code(stack)
            .is_some_and(|(elf, call)| elf.is_outermost(call))
    }
}
