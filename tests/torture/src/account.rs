// SPDX-License-Identifier: GPL-2.0
//! The kernel module that makes the requests, and the account that it keeps of them.

use std::collections::BTreeMap;
use std::fs;

use ustack_ktap::{ensure, ensure_eq, Context, Outcome};
use ustack_selftest::api::module::Module;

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

    pub fn account(&self) -> Outcome<Account> {
        Account::parse(&fs::read_to_string(self.0.file("account"))?)
    }

    /// Cancels every tracer, and returns the final account.
    pub fn stop(self) -> Outcome<Account> {
        fs::write(self.0.file("stop"), "1")?;
        let account = self.account()?;
        self.0.unload()?;
        Ok(account)
    }
}

/// Counters from `name value` lines.
pub struct Account(pub BTreeMap<String, u64>);

impl Account {
    pub fn parse(text: &str) -> Outcome<Self> {
        let counters = text.lines().filter_map(|line| line.split_once(' '));
        let counters = counters.map(|(name, value)| Ok((name.into(), value.parse()?)));
        counters.collect::<Outcome<_>>().map(Self)
    }

    pub fn get(&self, name: &str) -> Outcome<u64> {
        self.0.get(name).copied().context(name)
    }

    pub fn sum(&self, names: &[&str]) -> Outcome<u64> {
        names.iter().map(|name| self.get(name)).sum()
    }

    /// The first thing that has yet to happen.
    pub fn missing(&self) -> Option<&'static str> {
        let happened = |name: &&str| self.get(name).is_ok_and(|count| count > 0);
        MUST_HAPPEN.into_iter().find(|name| !happened(name))
    }

    pub fn check_no_fault(&self) -> Outcome {
        ensure_eq!(
            self.get("faults")?,
            0,
            "faults, which the console describes"
        );
        Ok(())
    }

    /// Only a final account balances.
    pub fn check_balance(&self) -> Outcome {
        self.check_no_fault()?;
        ensure_eq!(
            self.sum(&["queued", "repeated", "refused"])?,
            self.get("requests")?
        );
        ensure_eq!(self.sum(&["answered", "cancelled"])?, self.get("queued")?);
        ensure!(self.missing().is_none(), "no {:?}", self.missing());
        Ok(())
    }
}
