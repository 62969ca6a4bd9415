// SPDX-License-Identifier: GPL-2.0
//! The `api` suite: the unwinder as a tracer in the kernel sees it, through the modules of
//! `tests/modules`.

mod cancel;
mod contexts;
pub mod log;
mod memory;
pub mod module;
mod requests;
mod rust;
pub mod script;

use ustack_ktap::{ensure_eq, Failure, Kernel, Outcome, Test};

use crate::stats::Stats;

pub use memory::let_any_allocation_fail;

/// The suite's tests.
pub fn tests() -> Vec<Test> {
    let parts = [
        requests::tests(),
        contexts::tests(),
        cancel::tests(),
        memory::tests(),
        rust::tests(),
    ];
    parts.into_iter().flatten().collect()
}

/// Runs `action` and, on a kernel that has the counters, checks how much it moved them.
fn counting<T>(expected: &[(&str, u64)], action: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    if Kernel::running() == Kernel::C {
        return action();
    }
    let before = Stats::read()?;
    let result = action()?;
    let growth = before.growth()?;
    for (name, count) in expected {
        ensure_eq!(growth.get(name)?, *count, "growth of {name}");
    }
    Ok(result)
}

/// Runs `action` in a new thread, which has no buffer yet, and waits for the thread's end.
fn in_thread<T: Send>(action: impl FnOnce() -> Outcome<T> + Send) -> Outcome<T> {
    std::thread::scope(|scope| joined(scope.spawn(action)))
}

fn joined<T>(thread: std::thread::ScopedJoinHandle<'_, Outcome<T>>) -> Outcome<T> {
    let panicked = |_| Failure::Broken("a thread panicked".into());
    thread.join().map_err(panicked)?
}
