// SPDX-License-Identifier: MIT
//! What `/proc` says about processes that started before the recording.

use std::fs;

use super::mapped_files::MappedFiles;
use crate::address::{FileOffset, Mapping, RuntimeAddress};
use crate::perf::record::{Mmap, Record};
use crate::symbols::Identity;
use crate::Session;

/// The numbered entries of a directory.
pub fn ids_in(directory: &str) -> impl Iterator<Item = u32> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub fn threads_of(pid: u32) -> impl Iterator<Item = u32> {
    ids_in(&format!("/proc/{pid}/task"))
}

/// The last number on a line of a task's `status` file.
pub fn status_id(tid: u32, key: &str) -> Option<u32> {
    let status = fs::read(format!("/proc/{tid}/status")).ok()?;
    let id = |line: &str| {
        line.strip_prefix(key)?
            .split_whitespace()
            .last()?
            .parse()
            .ok()
    };
    String::from_utf8_lossy(&status).lines().find_map(id)
}

pub fn sysctl(name: &str) -> Option<i64> {
    fs::read_to_string(format!("/proc/sys/kernel/{name}"))
        .ok()?
        .trim()
        .parse()
        .ok()
}

/// The mount point and the root within its file system of each mount that `is_wanted`, which
/// is given the type and the options.
pub fn mounts(is_wanted: impl Fn(&str, &str) -> bool) -> Vec<(String, String)> {
    let table = fs::read("/proc/self/mountinfo").unwrap_or_default();
    let mount = |line: &str| {
        let (place, source) = line.split_once(" - ")?;
        let (mut place, mut source) = (place.split(' '), source.split(' '));
        let (root, point) = (place.nth(3)?, place.next()?);
        is_wanted(source.next()?, source.nth(1)?)
            .then(|| (point.replace("\\040", " "), root.replace("\\040", " ")))
    };
    String::from_utf8_lossy(&table)
        .lines()
        .filter_map(mount)
        .collect()
}

/// Parses a `maps` file.
pub fn executable_mappings(pid: u32, maps: &[u8]) -> impl Iterator<Item = Mmap<'_>> {
    maps.split(|&byte| byte == b'\n').filter_map(move |line| {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut text = || std::str::from_utf8(fields.next()?).ok();
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let ((start, end), rights, offset) = (text()?.split_once('-')?, text()?, text()?);
        let (_device, inode) = (text()?, text()?.parse().ok()?);
        rights.contains('x').then_some(Mmap {
            pid,
            in_kernel: false,
            mapping: Mapping {
                start: RuntimeAddress(hex(start)?),
                end: RuntimeAddress(hex(end)?),
                offset: FileOffset(hex(offset)?),
            },
            identity: Identity::from_inode(inode),
            path: fields.next().unwrap_or_default().trim_ascii_start(),
        })
    })
}

/// Feeds `session` the records that a running process would have made.
pub(super) fn describe_process(pid: u32, session: &mut Session, files: &mut MappedFiles) {
    let mut maps = Vec::new();
    for tid in threads_of(pid) {
        let read = |name| fs::read(format!("/proc/{pid}/task/{tid}/{name}")).unwrap_or_default();
        let name = read("comm");
        session.feed(
            0,
            Record::Comm {
                pid,
                tid,
                name: name.strip_suffix(b"\n").unwrap_or(&name),
                exec: false,
            },
        );
        // The first thread has no mappings once it has exited.
        if maps.is_empty() {
            maps = read("maps");
        }
    }
    for mut mmap in executable_mappings(pid, &maps) {
        let (identity, file) = files.open(&mmap).unzip();
        mmap.identity = identity.unwrap_or(mmap.identity);
        session.map(mmap, file.flatten());
    }
}
