// SPDX-License-Identifier: GPL-2.0
//! Requests from every context, and from tasks that cannot be served.

use std::collections::HashSet;
use std::os::fd::{FromRawFd, OwnedFd};

use rustix::io::Errno;
use ustack_ktap::{ensure, ensure_eq, fail, Context, Outcome, Test};

use super::log::Log;
use super::script::{Caller, Tracers};
use super::{counting, in_thread};
use crate::perf::{tracepoint_attribute, Ring, RingRecord};
use crate::tracefs::{Event, Instance};

const SYS_EXIT: u32 = 60;
const SYS_IO_URING_SETUP: i64 = 425;
const ACCEPTED: &str = "got [0], expected [-22]";

pub(super) fn tests() -> Vec<Test> {
    vec![
        Test::new("api.request_in_nmi", || served("in-nmi", "nmi-request")),
        Test::new("api.perf_and_ftrace_request_in_nmi", perf_and_ftrace_in_nmi).rust_only(),
        Test::new("api.request_in_irq", || served("in-irq", "irq-request")),
        Test::new("api.request_in_scheduler", || {
            served("in-scheduler", "atomic-request")
        }),
        Test::new("api.nmi_inside_another_tracers_request", || {
            nmi_at_each_instruction(1)
        }),
        Test::new("api.nmi_inside_own_request", || nmi_at_each_instruction(0))
            .fails_on_c("NMI at step...results ["),
        Test::new("api.pending_request_is_served_at_exit", served_at_exit),
        Test::new("api.kernel_thread_is_refused", kernel_thread),
        Test::new("api.exiting_task_is_refused", exiting_task),
        Test::new("api.user_worker_is_refused", user_worker).fails_on_c(ACCEPTED),
        Test::new("api.cancelled_tracer_is_refused", cancelled_tracer).fails_on_c(ACCEPTED),
        Test::new("api.unregistered_tracer_is_refused", unregistered_tracer).rust_only(),
    ]
}

/// The module names each request after the context that it really found itself in.
fn served(verb: &str, logged_as: &str) -> Outcome {
    let tracers = Tracers::in_c(2)?;
    let script = format!("{verb} 0; {verb} 0; request 0; later; {verb} 0; {verb} 1");
    let log = counting(&[("unwinds", 1)], || tracers.entry(&script))?;
    ensure_eq!(log.results(logged_as), [0, 1, 1, 0]);
    ensure_eq!(log.results("request"), [1]);
    ensure_eq!(log.called(), [0, 1]);
    log.cookie()?;
    Caller::First.check(log.stack()?)
}

/// Tracer 0 is not registered, so these two are the first to ask.
fn perf_and_ftrace_in_nmi() -> Outcome {
    let tracers = Tracers::in_c(0)?;
    let handled = Event::new("nmi:nmi_handler", "handled == 1");
    let mut ring = Ring::open(tracepoint_attribute(&handled.name)?, 0, -1)?;
    ring.filter(&handled.filter)?;
    let instance = Instance::with_stacks(&[handled])?;
    counting(&[("unwinds", 1)], || tracers.run("in-nmi 0"))?;

    let records = ring.drain()?;
    let [RingRecord::Sample { cookie: asked, .. }, RingRecord::Deferred { cookie, frames, .. }] =
        records.as_slice()
    else {
        fail!("expected a sample and its stack, got {records:x?}");
    };
    ensure!(frames.starts_with(&Caller::First.frames()), "{frames:x?}");
    let trace = instance.trace()?;
    ensure_eq!(trace.event_stacks()?[0].frames.len(), frames.len());
    ensure_eq!([*asked, trace.events[0].cookie], [Some(*cookie); 2]);
    Ok(())
}

/// Tracer 0 requests, and is interrupted by an NMI in which `inner` does.
fn nmi_at_each_instruction(inner: usize) -> Outcome {
    let tracers = Tracers::in_c(2)?;
    let (mut step, mut cookies, mut winners) = (0, HashSet::new(), HashSet::new());
    loop {
        let log = tracers.entry(&format!("nmi-tracer {inner}; interrupted 0 {step}"))?;
        if log.results("nmi-request").is_empty() {
            break;
        }
        let results = check_nested(&log, inner).context(format_args!("NMI at step {step}"))?;
        winners.insert(results);
        ensure!(
            cookies.insert(log.cookie()?),
            "an old cookie at step {step}"
        );
        // Under KASAN a request takes many thousands, nearly all to record a kernel stack.
        step += 1 + step / 1000 * step / 8;
    }
    println!("interrupted at {} of {step} instructions", cookies.len());
    ensure!(step > 20, "the request was not single-stepped");
    ensure_eq!(winners.len(), 2 - inner, "different pairs of results");
    Ok(())
}

fn check_nested(log: &Log, inner: usize) -> Outcome<[i64; 2]> {
    let results = [log.only("request")?.result, log.only("nmi-request")?.result];
    if inner == 0 {
        ensure!(
            results == [0, 1] || results == [1, 0],
            "results {results:?}"
        );
    } else {
        ensure_eq!(results, [0, 0]);
    }
    ensure_eq!(log.called(), Vec::from_iter(0..=inner));
    Caller::First.check(log.stack()?)?;
    Ok(results)
}

fn served_at_exit() -> Outcome {
    let tracers = Tracers::in_c(1)?;
    in_thread(|| tracers.run(&format!("in-syscall 0 {SYS_EXIT}")))?;
    tracers.wait_for(1, "callback")?;
    let log = tracers.take_log()?;
    let (request, callback) = (log.only("request")?, log.only("callback")?);
    ensure_eq!((request.result, request.tid), (0, callback.tid));
    ensure!(callback.stack.depth > 0, "an empty stack");
    log.cookie().map(drop)
}

/// Checks that the one request, logged as `what`, fails and has no effect.
fn refused(tracers: &Tracers, what: &str, provoke: impl FnOnce() -> Outcome) -> Outcome {
    counting(&[("requests", 0), ("unwinds", 0)], || {
        provoke()?;
        tracers.wait_for(1, what)
    })?;
    let log = tracers.log()?;
    ensure_eq!(log.results(what), [-i64::from(Errno::INVAL.raw_os_error())]);
    ensure_eq!(log.only(what)?.cookie, 0);
    ensure_eq!(log.called(), [0; 0]);
    Ok(())
}

fn kernel_thread() -> Outcome {
    let tracers = Tracers::in_c(1)?;
    refused(&tracers, "request", || tracers.run("in-kthread 0"))
}

fn exiting_task() -> Outcome {
    let tracers = Tracers::in_c(1)?;
    refused(&tracers, "request", || {
        in_thread(|| tracers.run("in-exit 0"))
    })
}

fn user_worker() -> Outcome {
    let tracers = Tracers::in_c(1)?;
    let mut ring = None;
    refused(&tracers, "atomic-request", || {
        tracers.run("in-worker 0")?;
        ring = Some(io_uring_with_polling_thread()?);
        Ok(())
    })
}

fn io_uring_with_polling_thread() -> Outcome<OwnedFd> {
    const SETUP_SQPOLL: u32 = 2;
    extern "C" {
        fn syscall(number: i64, ...) -> i64;
    }
    // struct io_uring_params: the third word is the flags, the fifth the idle milliseconds.
    let mut parameters = [0u32; 30];
    (parameters[2], parameters[4]) = (SETUP_SQPOLL, 1);
    // SAFETY: the array has the size of the structure that the kernel reads and writes.
    let ring = unsafe { syscall(SYS_IO_URING_SETUP, 1i64, parameters.as_mut_ptr()) };
    if ring < 0 {
        return Err(std::io::Error::last_os_error()).context("io_uring_setup");
    }
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(ring as i32) })
}

fn cancelled_tracer() -> Outcome {
    let tracers = Tracers::in_c(1)?;
    refused(&tracers, "request", || tracers.run("cancel 0; request 0"))
}

fn unregistered_tracer() -> Outcome {
    let tracers = Tracers::in_c(0)?;
    refused(&tracers, "request", || tracers.run("request 0"))
}
