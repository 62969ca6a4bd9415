// SPDX-License-Identifier: GPL-2.0
//! A new ext4 file system on `./disk`, which is unmounted on drop.

use std::path::Path;

use rustix::mount::{unmount, UnmountFlags};
use ustack_ktap::{skip, Outcome};
use ustack_selftest::programs;

pub const BLOCK_BYTES: usize = 4096;

pub struct Disk;

impl Disk {
    /// Overwrites `device`. The programs that `names` lists are on it, and not in the page cache.
    pub fn with(device: &str, options: &str, names: &str) -> Outcome<Self> {
        if !Path::new(device).exists() {
            skip!("no {device}");
        }
        programs::shell(&format!(
            "mkdir disk
            (cd $USTACK_PROGRAMS; cp {names} $OLDPWD/disk)
            mkfs.ext4 -qF -b {BLOCK_BYTES} -d disk {device} 4M
            mount -t ext4 -o {options} {device} disk"
        ))
        .map(|_| Self)
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        if let Err(error) = unmount("disk", UnmountFlags::DETACH) {
            eprintln!("cannot unmount the disk: {error}");
        }
    }
}
