// SPDX-License-Identifier: GPL-2.0
//! Settings of the whole guest. Nothing is put back, as the guest is thrown away.

use std::fs;
use std::path::Path;
use std::time::Duration;

use ustack_ktap::{ensure, Context, Outcome};
use ustack_selftest::{api, programs, sysctl};

use crate::account::Account;

const CGROUP: &str = "/sys/fs/cgroup/cramped";
const CRAMPED_BYTES: u32 = 2 << 20;
const KMEMLEAK: &str = "/sys/kernel/debug/kmemleak";
/// kmemleak does not report an object that is younger.
const KMEMLEAK_MIN_AGE: Duration = Duration::from_secs(5);

pub fn add_swap() -> Outcome {
    programs::shell("mkswap /dev/ram0 && swapon /dev/ram0").map(drop)
}

pub fn prepare_for_stress() -> Outcome {
    add_swap()?;
    api::let_any_allocation_fail()?;
    sysctl::write("vm.unprivileged_userfaultfd", "1")?;
    sysctl::write("vm.oom_dump_tasks", "0")?;
    fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+memory")?;
    fs::create_dir(CGROUP)?;
    Ok(fs::write(
        format!("{CGROUP}/memory.max"),
        CRAMPED_BYTES.to_string(),
    )?)
}

/// Moves a process into the small cgroup. Without swap, one that grows there is killed.
pub fn cramp(pid: u32, swap: bool) -> Outcome {
    fs::write(
        format!("{CGROUP}/memory.swap.max"),
        if swap { "max" } else { "0" },
    )?;
    fs::write(format!("{CGROUP}/cgroup.procs"), pid.to_string()).context("joining the cgroup")
}

pub fn drop_caches() -> Outcome {
    Ok(sysctl::write("vm.drop_caches", "1")?)
}

/// Checks that memory really was short.
pub fn check_pressure() -> Outcome {
    let read = |path: &str| Account::parse(&fs::read_to_string(path)?);
    let swapped_in = read("/proc/vmstat")?.get("pswpin")?;
    let at_limit = read(&format!("{CGROUP}/memory.events"))?.get("max")?;
    println!("{swapped_in} pages swapped in; the cgroup hit its limit {at_limit} times");
    ensure!(
        swapped_in > 0 && at_limit > 0,
        "there was no memory pressure"
    );
    Ok(())
}

/// `since_last_trace` has passed already.
pub fn check_for_leaks(since_last_trace: Duration) -> Outcome {
    if !Path::new(KMEMLEAK).exists() {
        println!("kmemleak: not in this kernel");
        return Ok(());
    }
    std::thread::sleep(KMEMLEAK_MIN_AGE.saturating_sub(since_last_trace));
    // An object is reported only once a second scan finds it unchanged.
    for _ in 0..2 {
        fs::write(KMEMLEAK, "scan").context("kmemleak")?;
    }
    let leaks = fs::read_to_string(KMEMLEAK)?;
    ensure!(leaks.is_empty(), "kmemleak:\n{leaks}");
    println!("kmemleak: no leak");
    Ok(())
}
