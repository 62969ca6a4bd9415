// SPDX-License-Identifier: GPL-2.0
//! When the unwinder allocates, who pays, and what happens when it cannot.

use std::fs;
use std::io::Write;
use std::sync::Barrier;

use rustix::io::Errno;
use rustix::process::{waitpid, Pid, WaitOptions};
use ustack_ktap::{ensure, ensure_eq, Context, Outcome, Test};

use super::log::Log;
use super::script::{eventually, Caller, Tracers};
use super::{in_thread, joined};
use crate::cgroup::Cgroup;

const PAGE: u64 = 4096;
const NO_MEMORY: i64 = -(Errno::NOMEM.raw_os_error() as i64);
/// Enough for their pages to stand out from the error of a cgroup's batched statistics.
const THREADS: usize = 512;
const PROCESSES: usize = 64;
/// What two readings of those statistics may differ by for no reason.
const NOISE: u64 = THREADS as u64 * PAGE / 4;

pub(super) fn tests() -> Vec<Test> {
    vec![
        Test::new("api.untraced_task_has_no_memory", untraced_task),
        Test::new("api.fork_inherits_no_memory", fork_inherits_no_memory),
        Test::new("api.buffer_is_one_page_charged_to_the_cgroup", || {
            in_cgroup(charged)
        })
        .fails_on_c("not a page for each"),
        Test::new("api.memory_is_freed_with_its_task", || in_cgroup(freed)).rust_only(),
        Test::new(
            "api.each_failed_allocation_is_answered_once",
            each_failed_allocation,
        ),
        Test::new("api.empty_stack_is_not_given_twice", empty_stack_once)
            .fails_on_c("got [0, 0, 1]"),
        Test::new(
            "api.faultable_without_memory_is_enomem",
            faultable_without_memory,
        ),
        Test::new(
            "api.rust_registration_without_memory_is_enomem",
            registration_without_memory,
        ),
    ]
}

/// Runs a script in a forked child of this single-threaded process, and takes the log.
fn in_child(tracers: &Tracers, script: &str) -> Outcome<Log> {
    extern "C" {
        fn fork() -> i32;
        fn _exit(status: i32) -> !;
    }
    // SAFETY: there is no other thread, so the child has a consistent copy of everything.
    let child = unsafe { fork() };
    if child == 0 {
        let status = tracers.run(script).is_err();
        // SAFETY: ends the child without dropping what the parent still uses.
        unsafe { _exit(status.into()) }
    }
    let child = Pid::from_raw(child.max(0)).context("fork")?;
    let (_, status) = waitpid(Some(child), WaitOptions::empty())?.context("the child")?;
    ensure_eq!(status.exit_status(), Some(0));
    tracers.take_log()
}

fn untraced_task() -> Outcome {
    let tracers = Tracers::in_c(1)?;
    let log = tracers.entry("memory; request 0; memory; later; memory")?;
    ensure_eq!(log.results("has-buffer"), [0, 0, 1]);
    ensure_eq!(log.results("has-rules")[..2], [0, 0]);
    ensure_eq!(
        in_thread(|| tracers.entry("memory"))?.results("has-buffer"),
        [0]
    );
    Ok(())
}

fn fork_inherits_no_memory() -> Outcome {
    const SYS_CLONE: u32 = 56;
    let tracers = Tracers::in_c(1)?;
    tracers.entry("request 0")?;
    // The parent has a request pending as it forks.
    tracers.run(&format!("in-syscall 0 {SYS_CLONE}"))?;
    let log = in_child(&tracers, "memory; request 0")?;
    ensure_eq!(log.results("has-buffer"), [0]);
    ensure_eq!(log.results("has-rules"), [0]);
    ensure_eq!(log.results("request"), [0, 0]);
    let (parent, child) = log
        .0
        .into_iter()
        .partition(|event| event.tid == std::process::id());
    let (parent, child) = (Log(parent), Log(child));
    ensure_eq!((parent.called(), child.called()), (vec![0], vec![0]));
    ensure!(parent.cookie()? != child.cookie()?);
    Caller::First.check(child.stack()?)
}

/// Runs `test` with this process in a new cgroup.
fn in_cgroup(test: fn(&Tracers, &Cgroup) -> Outcome) -> Outcome {
    let tracers = Tracers::in_c(1)?;
    let cgroup = Cgroup::join(&format!("ustack_api_{}", std::process::id()))?;
    let outcome = test(&tracers, &cgroup);
    Cgroup::join("")?;
    if let Err(error) = fs::remove_dir(&cgroup.0) {
        eprintln!("cannot remove {}: {error}", cgroup.0.display());
    }
    outcome
}

/// How much the cgroup's kernel memory grows when threads that exist already are traced.
fn trace_threads(tracers: &Tracers, cgroup: &Cgroup) -> Outcome<u64> {
    let barrier = Barrier::new(THREADS + 1);
    let meet = || {
        barrier.wait();
    };
    let life = || {
        meet();
        meet();
        let asked = (0..2).try_for_each(|_| tracers.run("request 0"));
        meet();
        meet();
        asked
    };
    let measure = || {
        meet();
        let bytes = cgroup.kernel_bytes();
        meet();
        bytes
    };
    let growth = std::thread::scope(|scope| {
        let small = || std::thread::Builder::new().stack_size(64 << 10);
        let threads: Vec<_> = (0..THREADS)
            .map(|_| small().spawn_scoped(scope, life).expect("a thread"))
            .collect();
        let (before, after) = (measure(), measure());
        threads.into_iter().try_for_each(joined)?;
        Outcome::Ok(after?.saturating_sub(before?))
    })?;
    ensure_eq!(tracers.take_log()?.called().len(), 2 * THREADS);
    Ok(growth)
}

fn charged(tracers: &Tracers, cgroup: &Cgroup) -> Outcome {
    // The process's rule cache is not what is measured.
    tracers.entry("request 0")?;
    let growth = trace_threads(tracers, cgroup)?;
    println!("{} bytes for each thread", growth / THREADS as u64);
    ensure!(
        growth.abs_diff(THREADS as u64 * PAGE) < NOISE,
        "not a page for each"
    );
    Ok(())
}

fn freed(tracers: &Tracers, cgroup: &Cgroup) -> Outcome {
    let before = cgroup.kernel_bytes()?;
    ensure!(
        trace_threads(tracers, cgroup)? > 2 * NOISE,
        "nothing was charged"
    );
    for _ in 0..PROCESSES {
        let log = in_child(tracers, "request 0; later; memory")?;
        ensure_eq!(log.results("has-rules"), [1]);
    }
    let back = eventually(|| Ok(cgroup.kernel_bytes()? < before + 2 * NOISE))?;
    ensure!(
        back,
        "{before} bytes before, {} after",
        cgroup.kernel_bytes()?
    );
    Ok(())
}

/// Makes every allocation, sleeping or not, count towards a task's `fail-nth`. In a task with
/// `make-it-fail`, all later ones fail too.
pub fn let_any_allocation_fail() -> Outcome {
    let set =
        |file: &str, value| fs::write(format!("/sys/kernel/debug/{file}"), value).context(file);
    set("fail_page_alloc/ignore-gfp-highmem", "N")?;
    set("fail_page_alloc/min-order", "0")?;
    for allocator in ["failslab", "fail_page_alloc"] {
        // The filter before the probability, or every task would fail.
        for (file, value) in [
            ("ignore-gfp-wait", "N"),
            ("verbose", "0"),
            ("task-filter", "Y"),
            ("times", "-1"),
            ("probability", "100"),
        ] {
            set(&format!("{allocator}/{file}"), value)?;
        }
    }
    Ok(())
}

fn each_failed_allocation() -> Outcome {
    let_any_allocation_fail()?;
    let tracers = Tracers::in_c(2)?;
    let mut depths = Vec::new();
    for nth in 1.. {
        let script = format!("fail 0 {nth}; request 0; request 1; later; fail 0 0; request 0");
        let log = in_child(&tracers, &script)?;
        ensure_eq!(log.results("request"), [0, 0, 1], "allocation {nth}");
        ensure_eq!(log.called(), [0, 1], "allocation {nth}");
        log.cookie()?;
        let stack = log.stack()?;
        ensure!(stack
            .frames
            .iter()
            .zip(Caller::First.frames())
            .all(|(got, true_)| *got == true_));
        depths.push(stack.depth);
        if log.results("fail") != [0, 0] {
            Caller::First.check(stack).context("with no failure")?;
            break;
        }
    }
    println!("frames when allocation 1, 2... fails, then when none does: {depths:?}");
    ensure_eq!(depths[0], 0, "frames without a buffer");
    Ok(())
}

fn empty_stack_once() -> Outcome {
    let_any_allocation_fail()?;
    let tracers = Tracers::in_c(2)?;
    let log = tracers.entry("fail 0 1; request 0; later; request 1")?;
    ensure_eq!(log.called(), [0, 1]);
    ensure_eq!(log.stack()?.depth, 0);
    // The failure is not remembered.
    Caller::First.check(tracers.entry("request 0")?.stack()?)
}

fn faultable_without_memory() -> Outcome {
    let_any_allocation_fail()?;
    let tracers = Tracers::in_c(0)?;
    ensure_eq!(
        tracers.entry("fail 0 1; faultable")?.results("faultable"),
        [NO_MEMORY]
    );
    Caller::First.check(tracers.entry("faultable")?.stack()?)
}

fn registration_without_memory() -> Outcome {
    let_any_allocation_fail()?;
    let tracers = Tracers::in_rust(0)?;
    let mut fail_nth = fs::File::create("/proc/thread-self/fail-nth")?;
    let mut results = Vec::new();
    // The module's own allocations come first, and fail the write. The allocator's count too,
    // and vary, so one sweep can miss the registration's.
    for nth in std::iter::repeat_n(1..=8, 6).flatten() {
        fail_nth.write_all(nth.to_string().as_bytes())?;
        let _ = tracers.run("register 0");
        fail_nth.write_all(b"0")?;
        results.extend(tracers.entry("cancel 0")?.results("register"));
    }
    ensure!(results.contains(&NO_MEMORY), "results {results:?}");
    Caller::First.check(tracers.entry("register 0; request 0")?.stack()?)
}
