// SPDX-License-Identifier: GPL-2.0
//! Suite `ftrace`: the option `userstacktrace_delay`.

mod events;
mod frames;
mod instances;
mod names;

use ustack_ktap::{Outcome, Test};
use ustack_selftest::programs;
use ustack_selftest::tracefs::{Event, Instance, Trace};

pub fn tests() -> Vec<Test> {
    let parts = [
        events::tests(),
        frames::tests(),
        instances::tests(),
        names::tests(),
    ];
    parts.into_iter().flatten().map(Test::rust_only).collect()
}

/// Traces a script's marks, and reads the trace once its processes are gone.
fn trace_marks(script: &str) -> Outcome<Trace> {
    let instance = Instance::with_stacks(&[Event::mark()])?;
    programs::shell(script)?;
    instance.trace()
}
