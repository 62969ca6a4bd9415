// SPDX-License-Identifier: GPL-2.0
//! Settings of the whole guest. Nothing is put back, as the guest is thrown away.

use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::time::Duration;

use ustack_ktap::{ensure, Context, Outcome};
use ustack_selftest::{api, cgroup::Cgroup, programs, stats::Stats, sysctl};

/// The scenarios that run in a small cgroup of their own name, and its limit of swap.
const SMALL_CGROUPS: [(&str, &str); 2] = [("cramped", "max"), ("starved", "0")];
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
    for (name, swap) in SMALL_CGROUPS {
        let cgroup = Cgroup::open(name)?;
        cgroup.write("memory.max", &CRAMPED_BYTES.to_string())?;
        cgroup.write("memory.swap.max", swap)?;
    }
    Ok(())
}

pub fn has_small_cgroup(scenario: &str) -> bool {
    SMALL_CGROUPS.iter().any(|(name, _)| *name == scenario)
}

pub fn cramp(pid: u32, scenario: &str) -> Outcome {
    Cgroup::open(scenario)?.write("cgroup.procs", &pid.to_string())
}

pub fn drop_caches() -> Outcome {
    Ok(sysctl::write("vm.drop_caches", "1")?)
}

/// The ID of every thread.
pub fn threads() -> Outcome<HashSet<u32>> {
    let folders = fs::read_dir("/proc")?
        .flatten()
        .flat_map(|process| fs::read_dir(process.path().join("task")));
    let id = |thread: fs::DirEntry| thread.file_name().to_str()?.parse().ok();
    Ok(folders.flatten().flatten().filter_map(id).collect())
}

/// Checks that memory really was short.
pub fn check_pressure() -> Outcome {
    let swapped_in = Stats::of("/proc/vmstat".into())?.get("pswpin")?;
    println!("{swapped_in} pages swapped in");
    ensure!(swapped_in > 0, "swap was not used");
    for (name, _) in SMALL_CGROUPS {
        let at_limit = Cgroup::open(name)?.get("memory.events", "max")?;
        println!("the cgroup {name} hit its limit {at_limit} times");
        ensure!(at_limit > 0, "there was no memory pressure");
    }
    Ok(())
}

/// When its tables fill up, lockdep turns itself off with a message that the console hides.
pub fn check_lockdep_is_on() -> Outcome {
    let Ok(statistics) = fs::read_to_string("/proc/lockdep_stats") else {
        println!("lockdep: not in this kernel");
        return Ok(());
    };
    let is_on = |line: &str| line.split_whitespace().eq(["debug_locks:", "1"]);
    ensure!(
        statistics.lines().any(is_on),
        "lockdep is off:\n{statistics}"
    );
    println!("lockdep: on throughout");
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
