// SPDX-License-Identifier: GPL-2.0
//! Control groups that account for memory and CPU time.

use std::path::{Path, PathBuf};

use ustack_ktap::{Context, Outcome};

use crate::stats::Stats;

const ROOT: &str = "/sys/fs/cgroup";

/// A cgroup's directory.
pub struct Cgroup(pub PathBuf);

impl Cgroup {
    /// Makes it unless it is there. The empty name is the root.
    pub fn open(name: &str) -> Outcome<Self> {
        Self(ROOT.into()).write("cgroup.subtree_control", "+memory")?;
        let path = Path::new(ROOT).join(name);
        std::fs::create_dir_all(&path).context(path.display())?;
        Ok(Self(path))
    }

    /// Moves this process in, and with it the children that it makes from now on.
    pub fn join(name: &str) -> Outcome<Self> {
        let cgroup = Self::open(name)?;
        cgroup.write("cgroup.procs", "0").map(|()| cgroup)
    }

    /// Writes one of its files.
    pub fn write(&self, file: &str, value: &str) -> Outcome {
        std::fs::write(self.0.join(file), value).context(file)
    }

    /// One counter of one of its files.
    pub fn get(&self, file: &str, name: &str) -> Outcome<u64> {
        Stats::of(self.0.join(file))?.get(name)
    }

    /// The kernel memory that is charged to it.
    pub fn kernel_bytes(&self) -> Outcome<u64> {
        self.get("memory.stat", "kernel")
    }
}
