// SPDX-License-Identifier: GPL-2.0
//! A walk that waits for a page from a swap device that does not answer.

use std::os::unix::process::ExitStatusExt;
use std::process::Child;

use ustack_ktap::{ensure, ensure_eq, Outcome, Test};
use ustack_selftest::api::module::Module;
use ustack_selftest::api::script::eventually;
use ustack_selftest::chain::{check_all, Chain};
use ustack_selftest::programs;
use ustack_selftest::stack::End;
use ustack_selftest::swap::Swap;
use ustack_selftest::tracefs::{Event, Instance};

use crate::expect::{plain, script, test, Tracer};

pub fn tests() -> Vec<Test> {
    vec![
        test!("walk", killed_while_waiting_for_swap).rust_only(),
        test!("walk", killed_between_two_waits).rust_only(),
        test!("walk", others_go_on_while_one_waits_for_swap).rust_only(),
    ]
}

/// The fields are dropped in this order.
struct StalledSwap {
    _swap: Swap,
    disk: Module,
}

impl StalledSwap {
    const STALL: &str = "/sys/module/ustack_disk/parameters/stall";

    fn new() -> Outcome<Self> {
        Self::with("")
    }

    fn with(parameters: &str) -> Outcome<Self> {
        let disk = Module::load("ustack_disk", parameters)?;
        let stalled = Self {
            _swap: Swap::on("/dev/ustack_disk")?,
            disk,
        };
        std::fs::write(Self::STALL, "1")?;
        Ok(stalled)
    }

    fn resume(&self) -> Outcome {
        Ok(std::fs::write(Self::STALL, "0")?)
    }

    /// Starts a program, and returns once the walk at its mark is waiting.
    fn waiting_walk(&self) -> Outcome<Child> {
        self.waiting_in("unwind_shim_fault_in_and_unlock", "swapped_stack")
    }

    fn waiting_in(&self, function: &str, scenario: &str) -> Outcome<Child> {
        let child = programs::command("absent").arg(scenario).spawn()?;
        let in_kernel = || std::fs::read_to_string(format!("/proc/{}/stack", child.id()));
        let waits = eventually(|| {
            Ok(self.disk.parameter("held_reads")? != 0 && in_kernel()?.contains(function))
        })?;
        ensure!(waits, "no walk waits; the task is in\n{}", in_kernel()?);
        Ok(child)
    }
}

impl Drop for StalledSwap {
    fn drop(&mut self) {
        if let Err(failure) = self.resume() {
            eprintln!("{failure}");
        }
    }
}

fn killed_while_waiting_for_swap() -> Outcome {
    let instance = Instance::with_stacks(&[Event::mark()])?;
    let swap = StalledSwap::new()?;
    let mut child = swap.waiting_walk()?;
    child.kill()?;
    let is_dead = eventually(|| Ok(child.try_wait()?.is_some()))?;
    ensure!(is_dead, "the task outlives SIGKILL");
    ensure_eq!(child.wait()?.signal(), Some(9));
    check_all(
        &instance.trace()?.event_stacks()?,
        &[Chain::ending("leaf swap_out padded", &[End::Unreadable])],
    )
}

/// A read of swapped-out shmem does not notice a kill, so the walk has to.
fn killed_between_two_waits() -> Outcome {
    let instance = Instance::with_stacks(&[Event::mark()])?;
    // Otherwise the tables would stay in the swap cache.
    let swap = StalledSwap::with("synchronous=1")?;
    // The program stalls it, once its tables are out.
    swap.resume()?;
    let on_tmpfs = programs::copy_here("plugin-small.so")?;
    let scenario = format!("tables_on_stalled_disk={}", on_tmpfs.display());
    let mut child = swap.waiting_in("shmem_file_read_iter", &scenario)?;
    child.kill()?;
    swap.resume()?;
    ensure_eq!(child.wait()?.signal(), Some(9));
    let cut = Chain::ending("leaf stalling_disk plugin_call", &[End::Unreadable]);
    check_all(&instance.trace()?.event_stacks()?, &[cut])
}

fn others_go_on_while_one_waits_for_swap() -> Outcome {
    let instance = Instance::with_stacks(&[Event::mark()])?;
    let swap = StalledSwap::new()?;
    let mut child = swap.waiting_walk()?;
    // This registers a tracer, walks another task, and cancels.
    script("calls plain", [plain()]).check(Tracer::Ftrace, &[Event::mark()])?;
    // This takes the waiting process's mmap lock for writing, as its own `mmap` would.
    std::fs::write(format!("/proc/{}/clear_refs", child.id()), "5")?;
    ensure!(child.try_wait()?.is_none(), "the walk did not wait");
    swap.resume()?;
    ensure!(child.wait()?.success());
    let waited = Chain::from_main("leaf swap_out padded swapped_stack");
    check_all(&instance.trace()?.event_stacks()?, &[waited, plain()])
}
