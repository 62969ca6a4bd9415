// SPDX-License-Identifier: GPL-2.0
//! A user stack, as any tracer reports it.

use std::path::PathBuf;

use ustack_ktap::{Context, Outcome};

/// The most frames that one walk gives.
pub const MAX_FRAMES: usize = 510;

/// Why a stack ends where it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Outermost,
    TooDeep,
    NoRule,
    BadTable,
    Unreadable,
    Budget,
    /// ftrace only: the entry could not hold all frames.
    Cut,
    /// ftrace only: there is no stack.
    Unavailable,
}

impl End {
    /// The reasons that a walk can have, in the order of the tracepoint's numbers.
    pub const OF_WALKS: [Self; 6] = [
        Self::Outermost,
        Self::TooDeep,
        Self::NoRule,
        Self::BadTable,
        Self::Unreadable,
        Self::Budget,
    ];

    /// The kernel's word for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Outermost => "outermost",
            Self::TooDeep => "too_deep",
            Self::NoRule => "no_rule",
            Self::BadTable => "bad_table",
            Self::Unreadable => "unreadable",
            Self::Budget => "budget",
            Self::Cut => "cut",
            Self::Unavailable => "unavailable",
        }
    }

    /// The reverse of [`End::name`].
    pub fn parse(word: &str) -> Outcome<Self> {
        let mut all = Self::OF_WALKS
            .into_iter()
            .chain([Self::Cut, Self::Unavailable]);
        all.find(|end| end.name() == word)
            .context(format_args!("end reason {word:?}"))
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
