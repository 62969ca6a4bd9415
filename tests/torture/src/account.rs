// SPDX-License-Identifier: GPL-2.0
//! The kernel module that makes the requests, and the account that it keeps of them.

use std::fs;

use ustack_ktap::{ensure_eq, Context, Outcome};
use ustack_selftest::api::module::Module;
use ustack_selftest::stats::Stats;

/// The tracers that can be cancelled and registered again; tracer 0 stays.
pub const RENEWED_TRACERS: std::ops::Range<u32> = 1..16;

/// A run in which one of these is zero did not test what it claims.
const MUST_HAPPEN: [&str; 14] = [
    "repeated",
    "refused",
    "cancelled",
    "from_syscall",
    "from_signal",
    "from_scheduler",
    "from_irq",
    "from_nmi",
    "nested",
    "cancels",
    "empty",
    "checked_whole",
    "checked_swapped",
    "failed_allocations",
];

/// `ustack_torture.ko`, loaded and requesting.
pub struct Requester(Module);

impl Requester {
    pub fn start(seed: u64) -> Outcome<Self> {
        Module::load("ustack_torture", &format!("seed={seed}")).map(Self)
    }

    /// Cancels the tracer and registers it again.
    pub fn renew(&self, tracer: u32) -> Outcome {
        fs::write(self.0.file("renew"), tracer.to_string()).context("renewing a tracer")
    }

    pub fn account(&self) -> Outcome<Stats> {
        Stats::of(self.0.file("account"))
    }

    /// Cancels every tracer, and returns the final account.
    pub fn stop(self) -> Outcome<Stats> {
        fs::write(self.0.file("stop"), "1")?;
        let account = self.account()?;
        self.0.unload()?;
        Ok(account)
    }
}

/// The first thing that has yet to happen.
pub fn missing(account: &Stats) -> Option<&'static str> {
    let happened = |name: &&str| account.get(name).is_ok_and(|count| count > 0);
    MUST_HAPPEN.into_iter().find(|name| !happened(name))
}

pub fn check_no_fault(account: &Stats) -> Outcome {
    ensure_eq!(account.get("faults")?, 0, "faults, as the console says");
    Ok(())
}

/// Only a final account balances.
pub fn check_balance(account: &Stats) -> Outcome {
    check_no_fault(account)?;
    let results = account.sum(&["queued", "repeated", "refused"])?;
    ensure_eq!(results, account.get("requests")?);
    let closed = account.sum(&["answered", "cancelled"])?;
    ensure_eq!(closed, account.get("queued")?);
    ensure_eq!(missing(account), None::<&str>);
    Ok(())
}
