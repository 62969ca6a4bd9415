// SPDX-License-Identifier: MIT
//! `ustack dump`, on live processes and against elfutils.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;

use crate::support::{shell, ustack};

/// It is killed on drop.
struct Target(Child);

impl Target {
    /// Waits until its threads' states, in the order of the alphabet, have been `states` for a while.
    fn start(directory: &Path, command: &str, states: &str) -> Self {
        let mut shell = Command::new("sh");
        shell
            .args(["-c", &format!("exec {command}")])
            .current_dir(directory);
        // SAFETY: the closure makes one system call. It lets a sibling trace the target under Yama.
        unsafe {
            shell.pre_exec(|| {
                libc::prctl(libc::PR_SET_PTRACER, libc::PR_SET_PTRACER_ANY);
                Ok(())
            })
        };
        let target = Self(
            shell
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .spawn()
                .unwrap(),
        );
        let mut streak = 0;
        for _ in 0..3000 {
            streak = if target.states() == states {
                streak + 1
            } else {
                0
            };
            if streak == 5 {
                return target;
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        panic!("{command} stays in {}", target.states());
    }

    fn statuses(&self, keys: &[&str]) -> Vec<String> {
        let tasks = fs::read_dir(format!("/proc/{}/task", self.0.id())).unwrap();
        let all: String = tasks
            .flat_map(|task| fs::read_to_string(task.unwrap().path().join("status")))
            .collect();
        let value = |line: &str| {
            Some(
                keys.iter()
                    .find_map(|key| line.strip_prefix(key))?
                    .trim()
                    .into(),
            )
        };
        all.lines().filter_map(value).collect()
    }

    fn states(&self) -> String {
        let mut states = self.statuses(&["State:"]);
        states.sort();
        states.iter().map(|state| &state[..1]).collect()
    }

    /// Each group's heading, and the functions on its user stack.
    fn dump(&self, options: &str) -> Vec<(String, String)> {
        let (code, out, err) = ustack("/".as_ref(), &format!("dump {}{options}", self.0.id()));
        assert_eq!(code, Some(0), "{err}");
        let group = |text: &str| {
            let (heading, frames) = text.split_once('\n').unwrap_or((text, ""));
            let frames = frames.lines().filter(|frame| !frame.ends_with("])"));
            let names = frames.map(|frame| frame.trim().split(['+', '(']).next().unwrap());
            (heading.into(), names.collect::<Vec<_>>().join(" "))
        };
        out.split_once('\n')
            .unwrap()
            .1
            .split_terminator("\n\n")
            .map(group)
            .collect()
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

fn build(flags: &str) -> TempDir {
    let directory = TempDir::new().unwrap();
    fs::write(
        directory.path().join("threads.c"),
        include_str!("threads.c"),
    )
    .unwrap();
    shell(
        directory.path(),
        &format!("gcc -w -pthread {flags} threads.c -o threads"),
    );
    directory
}

#[track_caller]
fn assert_group(group: &(String, String), heading: &str, frames: &str) {
    let is_whole = !group.1.contains("[cut") && !group.1.contains("[stack");
    assert!(
        group.0.starts_with(heading) && group.1.contains(frames) && is_whole,
        "{group:?}"
    );
}

#[test]
fn blocked_threads_are_grouped_and_never_woken() {
    for flags in ["-O2", "-O0", "-O2 -fno-omit-frame-pointer", "-O2 -static"] {
        let directory = build(flags);
        let target = Target::start(directory.path(), "./threads cccpd", "DSSSSS");
        let switches =
            || target.statuses(&["voluntary_ctxt_switches:", "nonvoluntary_ctxt_switches:"]);
        let (before, groups) = (switches(), target.dump(""));
        assert_eq!(
            (before, groups.len()),
            (switches(), 4),
            "{flags}: {groups:#?}"
        );
        assert_group(
            &groups[0],
            "1 thread, D (disk sleep), in vfork",
            "vfork start_child ",
        );
        assert_group(
            &groups[1],
            "1 thread, S (sleeping), in read(0x0, ...): threads (",
            " _start",
        );
        assert_group(
            &groups[2],
            "1 thread, S (sleeping), in epoll_wait",
            "epoll_wait poll_once ",
        );
        assert_group(
            &groups[3],
            "3 threads, S (sleeping), in futex(0x",
            "mutex_lock contend ",
        );
    }
}

#[test]
fn other_threads_are_stopped_only_for_a_moment() {
    for flags in ["-O2", "-O2 -m32"] {
        let directory = build(flags);
        let target = Target::start(directory.path(), "./threads sg exit", "RSZ");
        let groups = target.dump("");
        assert_group(&groups[0], "1 thread, R (running): ", "spin ");
        assert_group(&groups[1], "1 thread, Z (zombie): ", "");
        assert_group(&groups[2], "1 thread, S (sleeping), in read(", "read grow ");
        assert_eq!(target.statuses(&["TracerPid:"]), ["0"; 3]);
        assert!(!target.states().contains(['t', 'T']));
        assert_eq!(
            target.dump(" --no-stop")[0].1,
            "[stack missing: the thread is running]"
        );
    }
}

#[test]
fn a_stopped_process_stays_stopped() {
    let directory = build("-O2");
    let target = Target::start(directory.path(), "./threads g", "SS");
    shell(directory.path(), &format!("kill -STOP {}", target.0.id()));
    while target.states() != "TT" {}
    assert_group(&target.dump("")[1], "1 thread, T (stopped)", "read grow ");
    assert!((0..1000).any(|_| {
        std::thread::sleep(Duration::from_millis(10));
        target.states() == "TT"
    }));
}

#[test]
fn sleeping_programs_agree_with_eu_stack() {
    let python = "python3 -c 'import threading, time\nfor _ in range(2): threading.Thread(target=time.sleep, args=[999]).start()'";
    for (command, states) in [
        ("sleep 999", "S"),
        ("perl -e 'sleep 999'", "S"),
        ("sqlite3", "S"),
        ("git hash-object --stdin", "S"),
        ("bash -c 'read line'", "S"),
        (python, "SSS"),
    ] {
        let target = Target::start("/".as_ref(), command, states);
        let pid = target.0.id();
        let mut ours = BTreeMap::new();
        let mut options = ustack::dump::Options::default();
        options.never_stops = true;
        let mut keep = |thread: &ustack::dump::Thread| {
            ours.insert(thread.tid, thread.addresses.clone());
            Ok(())
        };
        ustack::dump::inspect(pid, options, &mut keep).unwrap();
        let listing = shell("/".as_ref(), &format!("eu-stack -q -n 0 -p {pid}"));
        let thread = |text: &str| {
            let (tid, frames) = text.split_once(":\n").unwrap();
            let address = |line: &str| {
                u64::from_str_radix(line.split_once("0x").unwrap().1.trim(), 16).unwrap()
            };
            (tid.parse().unwrap(), frames.lines().map(address).collect())
        };
        let theirs: BTreeMap<u32, Vec<u64>> = listing.split("TID ").skip(1).map(thread).collect();
        assert_eq!((ours.len(), &ours), (states.len(), &theirs), "{command}");
    }
}

#[test]
fn a_process_that_is_not_there_is_an_error() {
    for process in ["4100000", "no-such-name"] {
        let (code, out, err) = ustack("/".as_ref(), &format!("dump {process}"));
        assert!(
            code == Some(1) && out.is_empty() && err.contains("no process"),
            "{err}"
        );
    }
}
