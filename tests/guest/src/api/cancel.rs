// SPDX-License-Identifier: GPL-2.0
//! Registering, cancelling and unloading.

use std::io::Read;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::io::Errno;
use ustack_ktap::{ensure, ensure_eq, Outcome, Test};

use super::script::{for_each, Caller, Tracers};
use super::{counting, joined};

/// Of 62; perf holds one.
pub(super) const FREE_SLOTS: usize = 61;
/// With the slots full, this is the first tracer that has none.
const SPARE: usize = FREE_SLOTS;

const SYS_RECVFROM: u32 = 45;
const SLEEPERS: usize = 4;

pub(super) fn tests() -> Vec<Test> {
    vec![
        Test::new("api.62_tracers_then_ebusy", || {
            slots_run_out(&Tracers::in_c(FREE_SLOTS)?)
        }),
        Test::new("api.registering_twice_is_eexist", registering_twice).rust_only(),
        Test::new("api.cancelling_twice_is_harmless", cancelling_twice).rust_only(),
        Test::new("api.cancel_drops_a_pending_request", || {
            drops_pending(&Tracers::in_c(2)?)
        }),
        Test::new("api.cancel_waits_for_a_running_callback", cancel_waits),
        Test::new("api.next_owner_inherits_nothing", next_owner_in_this_task),
        Test::new(
            "api.next_owner_inherits_nothing_from_sleepers",
            next_owner_in_sleepers,
        ),
        Test::new(
            "api.rmmod_with_requests_pending",
            rmmod_with_requests_pending,
        ),
    ]
}

/// Needs every free slot taken.
pub(super) fn slots_run_out(tracers: &Tracers) -> Outcome {
    let log = tracers.entry(&format!(
        "register {SPARE}; cancel 7; register {SPARE}; register 7; request {SPARE}"
    ))?;
    let busy = -i64::from(Errno::BUSY.raw_os_error());
    ensure_eq!(log.results("register"), [busy, 0, busy]);
    ensure_eq!(log.called(), [SPARE]);
    Ok(())
}

fn registering_twice() -> Outcome {
    let log = Tracers::in_c(1)?.entry("request 0; register 0; request 0")?;
    ensure_eq!(
        log.results("register"),
        [-i64::from(Errno::EXIST.raw_os_error())]
    );
    ensure_eq!(log.results("request"), [0, 1]);
    ensure_eq!(log.called(), [0]);
    Ok(())
}

fn cancelling_twice() -> Outcome {
    let log = Tracers::in_c(FREE_SLOTS)?.entry(&format!(
        "cancel 0; cancel 0; register {SPARE}; request {SPARE}; cancel 0; cancel 63; register 0"
    ))?;
    ensure_eq!(
        log.results("register"),
        [0, -i64::from(Errno::BUSY.raw_os_error())]
    );
    ensure_eq!(log.called(), [SPARE]);
    Ok(())
}

/// Needs two registered tracers.
pub(super) fn drops_pending(tracers: &Tracers) -> Outcome {
    ensure_eq!(
        tracers.entry("request 0; request 1; cancel 0")?.called(),
        [1]
    );
    let log = counting(&[("unwinds", 0)], || tracers.entry("request 1; cancel 1"))?;
    ensure_eq!(log.results("request"), [0]);
    ensure_eq!(log.called(), [0; 0]);
    Ok(())
}

fn cancel_waits() -> Outcome {
    let tracers = Tracers::in_c(2)?;
    // Twice what a cancel takes here when it has nothing to wait for, and then some.
    let start = std::time::Instant::now();
    tracers.entry("cancel 1")?;
    let ample = 2 * start.elapsed() + Duration::from_secs(1);

    std::thread::scope(|scope| {
        let asker = scope.spawn(|| tracers.run("hold 0 1; request 0"));
        let in_callback = tracers.wait_for(1, "callback");
        let canceller = scope.spawn(|| tracers.run("cancel 0"));
        std::thread::sleep(ample);
        tracers.run("hold 0 0")?;
        in_callback.and(joined(asker)).and(joined(canceller))
    })?;
    let order: Vec<_> = tracers
        .take_log()?
        .0
        .into_iter()
        .map(|event| event.what)
        .collect();
    ensure_eq!(order, ["request", "callback", "released", "cancel"]);
    Ok(())
}

/// With all slots taken, a new tracer can only get the one just given up.
fn next_owner_in_this_task() -> Outcome {
    let tracers = Tracers::in_c(FREE_SLOTS)?;
    let log = tracers.entry(&format!("request 0; cancel 0; register {SPARE}"))?;
    ensure_eq!(log.results("register"), [0]);
    ensure_eq!(log.called(), [0; 0], "after a pending owner");

    let log = tracers.entry("request 1; cancel 1; register 0; request 0")?;
    ensure_eq!(log.results("request"), [0, 0], "after a pending owner");
    ensure_eq!(log.called(), [0]);

    let log = tracers.entry("request 2; later; cancel 2; register 1; request 1")?;
    ensure_eq!(log.results("request"), [0, 0], "after a served owner");
    ensure_eq!(log.called(), [1, 2]);
    Caller::First.check(log.stack()?)
}

/// Runs `action` while other threads sleep in the kernel with a request of tracer 0 pending.
fn with_sleepers<T>(tracers: Tracers, action: impl FnOnce(Tracers) -> Outcome<T>) -> Outcome<T> {
    tracers.run(&format!("in-syscall 0 {SYS_RECVFROM}"))?;
    let (alarm, socket) = UnixStream::pair()?;
    let sleep = || Ok((&socket).read(&mut [0])?);
    std::thread::scope(|scope| {
        let alarm = alarm;
        let sleepers = [(); SLEEPERS].map(|()| scope.spawn(sleep));
        tracers.wait_for(SLEEPERS, "request")?;
        let log = tracers.take_log()?;
        ensure_eq!(log.results("request"), [0; SLEEPERS]);
        ensure_eq!(log.called(), [0; 0]);

        let result = action(tracers)?;
        ensure!(!sleepers.iter().any(|sleeper| sleeper.is_finished()));
        drop(alarm);
        for sleeper in sleepers {
            ensure_eq!(joined(sleeper)?, 0, "bytes read");
        }
        Ok(result)
    })
}

fn next_owner_in_sleepers() -> Outcome {
    let tracers = with_sleepers(Tracers::in_c(FREE_SLOTS)?, Ok)?;
    ensure_eq!(
        tracers.take_log()?.called(),
        [0; SLEEPERS],
        "with no cancel"
    );

    let tracers = with_sleepers(tracers, |tracers| {
        tracers.run(&format!("cancel 0; register {SPARE}"))?;
        Ok(tracers)
    })?;
    let log = tracers.take_log()?;
    ensure_eq!(log.results("register"), [0]);
    ensure_eq!(log.called(), [0; 0]);
    Ok(())
}

/// A call into the old module would be an oops, or show in the log of the new one.
fn rmmod_with_requests_pending() -> Outcome {
    let tracers = counting(&[("callbacks", 0)], || {
        with_sleepers(Tracers::in_c(1)?, |tracers| {
            tracers.unload()?;
            Tracers::in_c(3)
        })
    })?;
    ensure_eq!(tracers.take_log()?.called(), [0; 0]);
    ensure_eq!(tracers.entry(&for_each("request", 3))?.called(), [0, 1, 2]);
    Ok(())
}
