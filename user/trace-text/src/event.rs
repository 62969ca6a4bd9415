// SPDX-License-Identifier: MIT
//! What the text holds.

use std::rc::Rc;

/// One trace event with its stacks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub comm: Vec<u8>,
    /// What ftrace calls the pid.
    pub tid: u32,
    /// Known with the `record-tgid` option.
    pub tgid: Option<u32>,
    pub cpu: u32,
    pub name: String,
    /// Function names, innermost first; known with the `stacktrace` option.
    pub kernel_stack: Vec<String>,
    pub user_stack: UserStack,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UserStack {
    /// No cookie followed the event, as for a kernel thread.
    NotRequested,
    /// The text has no stack for the event's cookie.
    Missing,
    Joined(Rc<Stack>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stack {
    /// Innermost first.
    pub frames: Vec<Frame>,
    pub end: End,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frame {
    File {
        path: Rc<[u8]>,
        offset: u64,
        build_id: Option<Rc<[u8]>>,
    },
    /// A runtime address that no file backs.
    Address(u64),
}

/// Why a stack ends where it does. Only `Outermost` is whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Outermost,
    TooDeep,
    NoRule,
    BadTable,
    Unreadable,
    Budget,
    /// The trace entry could not hold all frames.
    Cut,
    Unavailable,
    /// The text breaks off inside the stack, or gives a reason that this reader does not know.
    Unknown,
}

impl End {
    /// The kernel's words. Those for the end of a walk come first, in the order of their numbers.
    pub const NAMES: [(Self, &'static str); 8] = [
        (Self::Outermost, "outermost"),
        (Self::TooDeep, "too_deep"),
        (Self::NoRule, "no_rule"),
        (Self::BadTable, "bad_table"),
        (Self::Unreadable, "unreadable"),
        (Self::Budget, "budget"),
        (Self::Cut, "cut"),
        (Self::Unavailable, "unavailable"),
    ];
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// The number of events handed to the caller.
    pub events: u64,
    pub cookies: u64,
    /// Entries that the kernel says it dropped or overwrote.
    pub lost: u64,
    pub unknown_lines: u64,
    /// Counted from 1.
    pub first_unknown_line: Option<u64>,
    /// The text ends inside a stack or an unfinished line.
    pub cut_off: bool,
}
