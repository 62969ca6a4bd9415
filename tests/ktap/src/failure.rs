// SPDX-License-Identifier: GPL-2.0
//! The ways a test can end early.

use std::fmt::Display;

/// What a test, or a step of one, returns.
pub type Outcome<T = ()> = Result<T, Failure>;

/// Why a test did not pass.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// A check did not hold. Made by [`ensure!`], [`ensure_eq!`] and [`fail!`].
    Wrong(String),
    /// The test could not get as far as its checks. Made by `?` and [`Context`].
    Broken(String),
    /// The machine lacks something that the test needs. Made by [`skip!`].
    Skipped(String),
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Broken(error.to_string())
    }
}

impl Display for Failure {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (Self::Wrong(text) | Self::Broken(text) | Self::Skipped(text)) = self;
        out.write_str(text)
    }
}

/// Says what was being done when an error happened, or what a `None` should have been.
pub trait Context<T> {
    /// Puts `what` in front of the failure's text. The kind of failure stays.
    fn context(self, what: impl Display) -> Outcome<T>;
}

impl<T, E: Into<Failure>> Context<T> for Result<T, E> {
    fn context(self, what: impl Display) -> Outcome<T> {
        self.map_err(|error| match error.into() {
            Failure::Wrong(text) => Failure::Wrong(format!("{what}: {text}")),
            Failure::Broken(text) => Failure::Broken(format!("{what}: {text}")),
            skipped @ Failure::Skipped(_) => skipped,
        })
    }
}

impl<T> Context<T> for Option<T> {
    fn context(self, what: impl Display) -> Outcome<T> {
        self.ok_or_else(|| Failure::Broken(format!("{what}: missing")))
    }
}

/// Ends the test as wrong, with a formatted message.
#[macro_export]
macro_rules! fail {
    ($($message:tt)+) => {
        return Err($crate::Failure::Wrong(
            format!("{}:{}: {}", file!(), line!(), format_args!($($message)+)),
        ))
    };
}

/// Ends the test as wrong unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr $(,)?) => {
        $crate::ensure!($condition, "{}", stringify!($condition))
    };
    ($condition:expr, $($message:tt)+) => {
        match $condition {
            true => {}
            false => $crate::fail!($($message)+),
        }
    };
}

/// Ends the test as wrong unless the first value equals the second, the expected one.
#[macro_export]
macro_rules! ensure_eq {
    ($got:expr, $expected:expr $(,)?) => {
        $crate::ensure_eq!($got, $expected, "{}", stringify!($got))
    };
    ($got:expr, $expected:expr, $($message:tt)+) => {
        match (&$got, &$expected) {
            (got, expected) => $crate::ensure!(
                *got == *expected,
                "{}: got {got:?}, expected {expected:?}",
                format_args!($($message)+)
            ),
        }
    };
}

/// Ends the test as skipped, with a formatted reason.
#[macro_export]
macro_rules! skip {
    ($($reason:tt)+) => {
        return Err($crate::Failure::Skipped(format!($($reason)+)))
    };
}
