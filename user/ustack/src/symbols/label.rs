// SPDX-License-Identifier: MIT
//! The parts of call paths.

use crate::code::Source;

pub type LabelId = u32;

/// One element of a call path. Its text is [printable](crate::text::printable).
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Label {
    pub name: String,
    pub module: String,
    pub kind: LabelKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LabelKind {
    User,
    Kernel,
    /// Stands for frames that are not there.
    Gap,
    /// Not code: a thread, a cgroup or the like.
    Group,
}

#[derive(Clone, Copy, Debug)]
pub struct Named {
    pub label: LabelId,
    /// The address as a disassembler shows it, and its distance from the function's start.
    /// `None` if no function is known.
    pub place: Option<(u64, u64)>,
    /// The next frame was interrupted, and so is not a return address.
    pub(super) interrupts: bool,
    /// A later look may find a better name.
    pub(super) provisional: bool,
}

/// What tells apart labels with the same text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Site {
    pub is_inlined: bool,
    /// The rest is filled in only by a namer that keeps sites.
    pub address: u64,
    pub module: Option<crate::code::ModuleId>,
    pub source: Source,
}
