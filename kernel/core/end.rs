// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Why a walk ended.

use super::table;

/// Why a walk ended. The numbers are those of `enum unwind_user_end` and of the tracepoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// The stack is whole.
    Outermost = 0,
    /// There are more frames than fit.
    TooDeep = 1,
    /// No method gave a believable caller.
    NoRule = 2,
    /// An unwind table is malformed.
    BadTable = 3,
    /// The stack or a table could not be read without a wait that is not allowed.
    Unreadable = 4,
    /// The walk used all the work that it may.
    Budget = 5,
}

impl End {
    /// Every reason, in the order of their numbers.
    pub const ALL: [Self; 6] = [
        Self::Outermost,
        Self::TooDeep,
        Self::NoRule,
        Self::BadTable,
        Self::Unreadable,
        Self::Budget,
    ];

    /// What `stats`, the tracepoint and ftrace call it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Outermost => "outermost",
            Self::TooDeep => "too_deep",
            Self::NoRule => "no_rule",
            Self::BadTable => "bad_table",
            Self::Unreadable => "unreadable",
            Self::Budget => "budget",
        }
    }
}

impl From<table::Error> for End {
    fn from(error: table::Error) -> Self {
        match error {
            table::Error::Bad => Self::BadTable,
            table::Error::Unreadable => Self::Unreadable,
            table::Error::Budget => Self::Budget,
        }
    }
}
