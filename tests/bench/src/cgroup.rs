// SPDX-License-Identifier: GPL-2.0
//! Control groups as meters of instructions and kernel memory.

use std::path::PathBuf;

use rustix::time::{clock_gettime, ClockId};
use ustack_ktap::{Context, Outcome};

const ROOT: &str = "/sys/fs/cgroup";

pub struct Cgroup(PathBuf);

impl Cgroup {
    pub fn open(name: &str) -> Outcome<Self> {
        let path = PathBuf::from(ROOT).join(name);
        std::fs::create_dir_all(&path).context(path.display())?;
        Ok(Self(path))
    }

    /// Moves this process in, and with it the children that it makes from now on.
    pub fn join(name: &str) -> Outcome<Self> {
        let cgroup = Self::open(name)?;
        std::fs::write(cgroup.0.join("cgroup.procs"), "0").context("joining a cgroup")?;
        Ok(cgroup)
    }

    pub fn account_memory() -> Outcome {
        std::fs::write(format!("{ROOT}/cgroup.subtree_control"), "+memory").context("memcg")
    }

    /// A command that runs `words` in this group.
    pub fn wrap(&self, words: &[String]) -> Vec<String> {
        let script = format!("echo 0 >{}/cgroup.procs; exec \"$@\"", self.0.display());
        [&["sh", "-ec", &script, "sh"].map(String::from), words].concat()
    }

    fn field(&self, file: &str, name: &str) -> Outcome<f64> {
        let text = std::fs::read_to_string(self.0.join(file)).context(file)?;
        let mut fields = text.lines().filter_map(|line| line.split_once(' '));
        let (_, value) = fields.find(|(key, _)| *key == name).context(name)?;
        Ok(value.parse()?)
    }

    /// CPU time, and not the clock, which also runs while the guest waits for the host's files.
    pub fn instructions(&self) -> Outcome<f64> {
        Ok(self.field("cpu.stat", "usage_usec")? * 1e3)
    }

    /// For a group that was joined: the instructions of the children that `action` runs.
    pub fn spent_by_children<T>(&self, action: impl FnOnce() -> Outcome<T>) -> Outcome<(T, f64)> {
        let by_children = || -> Outcome<f64> {
            let own = clock_gettime(ClockId::ThreadCPUTime);
            Ok(self.instructions()? - own.tv_sec as f64 * 1e9 - own.tv_nsec as f64)
        };
        let before = by_children()?;
        Ok((action()?, by_children()? - before))
    }

    pub fn kernel_bytes(&self) -> Outcome<f64> {
        // The kernel gathers small changes every two seconds, but not on a CPU that stays idle.
        for _ in 0..25 {
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
        self.field("memory.stat", "kernel")
    }
}
