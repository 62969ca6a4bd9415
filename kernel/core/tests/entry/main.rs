// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The entry state machine and the registry, with every interleaving of their atomic steps.

mod explore;
mod ledger;
mod machine;
mod single;
#[path = "../support/mod.rs"]
mod support;

use explore::{explore, Limits};

#[test]
fn requests_interrupt_every_step() {
    let seen = explore(Limits {
        requests: 3,
        stacks: 1,
        cancel: false,
    });
    seen.assert_has(&[
        "a request three deep",
        "a request during a delivery",
        "a request during a direct walk",
        "a request that stops a leave",
        "a request that opens the next entry during a leave",
        "a request after its tracer was served",
        "a late tracer gets the cached stack",
    ]);
}

#[test]
fn cancel_and_registration_race_with_every_step() {
    let seen = explore(Limits {
        requests: 3,
        stacks: 0,
        cancel: true,
    });
    seen.assert_has(&[
        "a cancel waits for a request",
        "a cancel waits for a callback",
        "a cancel drops a request",
        "both owners of a slot are called in one entry",
    ]);
}
