// SPDX-License-Identifier: GPL-2.0
//! The guest selftests. See docs/testing.md.

mod expect;
mod ftrace;
mod immediate;
mod in_tree;
mod life;
mod real;
mod storage;
mod walk;

use std::process::ExitCode;

use ustack_selftest::{api, sysctl, tracefs};

fn main() -> ExitCode {
    let suites = [
        api::tests(),
        walk::tests(),
        storage::tests(),
        life::tests(),
        ftrace::tests(),
        real::tests(),
        immediate::tests([
            walk::tests(),
            storage::tests(),
            life::tests(),
            real::tests(),
        ]),
    ];
    let sysctls = [
        sysctl::METHODS,
        sysctl::IMMEDIATE,
        sysctl::PERF_MAX_STACK,
        sysctl::PERF_CPU_PERCENT,
        sysctl::PERF_MAX_RATE,
    ]
    .map(sysctl::Guard::keep);
    // Otherwise `perf record` spends most of its time reading kernel symbols, which no test needs.
    let _hidden = sysctl::Guard::set(sysctl::KERNEL_POINTERS, "2");
    let tests = suites.into_iter().flatten();
    let tests = tests.map(|test| test.skipped_if(in_tree::reason_to_skip));
    ustack_ktap::main_with_cleanup(tests.collect(), || {
        sysctls.iter().flatten().for_each(sysctl::Guard::restore);
        tracefs::remove_leftovers();
    })
}
