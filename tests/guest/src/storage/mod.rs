// SPDX-License-Identifier: GPL-2.0
//! Suite `storage`: tables on disks and in persistent memory, and what a walk gives without them.

mod dax;
pub mod disk;
mod ext4;
mod fallback;
mod server;

use ustack_ktap::{Outcome, Test};
use ustack_selftest::chain::Chain;
use ustack_selftest::tracefs::Event;

use crate::expect::{script, Tracer};

pub fn tests() -> Vec<Test> {
    let parts = [
        ext4::tests(),
        dax::tests(),
        fallback::tests(),
        server::tests(),
    ];
    parts.into_iter().flatten().map(Test::rust_only).collect()
}

/// Checks a script's marks with ftrace, which starts much sooner than perf.
fn check(lines: &str, chains: &[Chain]) -> Outcome {
    script(lines, chains.to_vec()).check(Tracer::quickest(), &[Event::mark()])
}
