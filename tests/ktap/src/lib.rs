// SPDX-License-Identifier: GPL-2.0
//! Runs guest selftests, each in a process of its own, and prints KTAP.
//!
//! ```no_run
//! use ustack_ktap::{ensure_eq, Outcome, Test};
//!
//! fn is_linux() -> Outcome {
//!     ensure_eq!(std::fs::read_to_string("/proc/sys/kernel/ostype")?, "Linux\n");
//!     Ok(())
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     ustack_ktap::main(vec![Test::new("demo.is_linux", is_linux)])
//! }
//! ```
//!
//! A test starts in an empty directory that is removed afterwards. What it prints becomes KTAP
//! diagnostics. Processes that it leaves in its process group are killed.

mod child;
mod failure;
mod kernel;
mod runner;

use std::time::Duration;

pub use failure::{Context, Failure, Outcome};
pub use kernel::Kernel;
pub use runner::{main, main_with_cleanup};

/// Generous, because emulated CPUs may share a busy host.
const DEFAULT_LIMIT: Duration = Duration::from_secs(120);

/// What a test does on the `c` kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum OnC {
    Passes,
    Fails(&'static str),
    NotRun,
}

/// One test. Unless told otherwise it must pass on both kernels.
pub struct Test {
    name: String,
    body: Box<dyn Fn() -> Outcome>,
    on_c: OnC,
    limit: Duration,
}

impl Test {
    /// `name` is `suite.test`; it must be unique.
    pub fn new(name: impl Into<String>, body: impl Fn() -> Outcome + 'static) -> Self {
        Self {
            name: name.into(),
            body: Box::new(body),
            on_c: OnC::Passes,
            limit: DEFAULT_LIMIT,
        }
    }

    /// On the `c` kernel the test must end in a [`Failure::Wrong`] whose last line has `reason`, in
    /// which `0x?` is any hexadecimal number and `...` any text. No other failure would show
    /// anything of that kernel.
    #[must_use]
    pub fn fails_on_c(mut self, reason: &'static str) -> Self {
        self.on_c = OnC::Fails(reason);
        self
    }

    /// The test needs a feature that the `c` kernel lacks, and is skipped there.
    #[must_use]
    pub fn rust_only(mut self) -> Self {
        self.on_c = OnC::NotRun;
        self
    }

    /// Skips the test if `why` gives a reason for its name.
    #[must_use]
    pub fn skipped_if(mut self, why: impl Fn(&str) -> Option<&'static str>) -> Self {
        if let Some(reason) = why(&self.name) {
            self.body = Box::new(move || Err(Failure::Skipped(reason.into())));
        }
        self
    }

    /// The same test under `prefix`, with `prepare` run first.
    #[must_use]
    pub fn variant(self, prefix: &str, prepare: impl Fn() -> Outcome + 'static) -> Self {
        let Self { name, body, .. } = self;
        Self {
            name: format!("{prefix}.{name}"),
            body: Box::new(move || prepare().and_then(|()| body())),
            ..self
        }
    }

    /// `suite.test`
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Replaces the default time limit of two minutes.
    #[must_use]
    pub fn limit_seconds(mut self, seconds: u64) -> Self {
        self.limit = Duration::from_secs(seconds);
        self
    }
}
