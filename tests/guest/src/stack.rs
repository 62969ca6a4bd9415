// SPDX-License-Identifier: GPL-2.0
//! A user stack, as any tracer reports it.

use std::path::PathBuf;

use ustack_ktap::{Context, Outcome};

/// The most frames that one walk gives.
pub const MAX_FRAMES: usize = 510;

macro_rules! ends {
    ($($end:ident $name:literal,)*) => {
        /// Why a stack ends where it does.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum End { $($end),* }
        const ENDS: &[(End, &str)] = &[$((End::$end, $name)),*];
    };
}

// The names and numbers are ABI, so the tests spell them out instead of asking the core.
ends! {
    Outermost "outermost",
    TooDeep "too_deep",
    NoRule "no_rule",
    BadTable "bad_table",
    Unreadable "unreadable",
    Budget "budget",
    // Only in ftrace: the entry could not hold all frames, or there is no stack.
    Cut "cut",
    Unavailable "unavailable",
}

impl End {
    /// The reasons that a walk can have, in the order of the tracepoint's numbers.
    pub fn of_walks() -> Vec<Self> {
        ENDS[..Self::Cut as usize].iter().map(|it| it.0).collect()
    }

    /// The kernel's word for it.
    pub fn name(self) -> &'static str {
        ENDS[self as usize].1
    }

    /// The reverse of [`End::name`].
    pub fn parse(word: &str) -> Outcome<Self> {
        let found = ENDS.iter().find(|(_, name)| *name == word);
        Ok(found.context(format_args!("end reason {word:?}"))?.0)
    }
}

/// What a frame's address is in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    /// A mapped file. The path has no ` (deleted)`.
    File { path: PathBuf, offset: u64 },
    /// The vDSO.
    Vdso { offset: u64 },
    /// Anonymous memory, or nothing that the tracer knows of.
    Elsewhere,
}

/// One frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    /// ftrace gives it only for [`Place::Elsewhere`].
    pub address: Option<u64>,
    pub place: Place,
}

/// The frames, innermost first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stack {
    pub frames: Vec<Frame>,
    /// `None` if the tracer did not learn it.
    pub end: Option<End>,
}

impl Stack {
    /// The frames without their addresses, which makes perf's and ftrace's comparable.
    pub fn places(&self) -> Vec<&Place> {
        self.frames.iter().map(|frame| &frame.place).collect()
    }

    /// The addresses that are known.
    pub fn addresses(&self) -> Vec<u64> {
        self.frames
            .iter()
            .filter_map(|frame| frame.address)
            .collect()
    }
}

/// Parses hexadecimal digits, with or without `0x`.
pub fn hex(text: &str) -> Outcome<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).context(format_args!("{text:?}"))
}
