// SPDX-License-Identifier: MIT
//! What `/proc` says about processes that started before the recording.

use std::fs;

use crate::address::{FileOffset, Mapping, RuntimeAddress};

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

/// A number in a `stat` file, whose fields count from 1 as in `proc_pid_stat(5)`.
pub fn stat_field(stat: &[u8], field: usize) -> Option<u64> {
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    let mut fields = std::str::from_utf8(after_name).ok()?.split_whitespace();
    fields.nth(field.checked_sub(3)?)?.parse().ok()
}

/// A process's `maps` file and the thread that gave it. The first has none once it has exited.
pub fn maps_of(pid: u32) -> Option<(u32, Vec<u8>)> {
    threads_of(pid)
        .filter_map(|tid| Some((tid, fs::read(format!("/proc/{pid}/task/{tid}/maps")).ok()?)))
        .find(|(_, maps)| !maps.is_empty())
}

/// The place, inode number and path of each executable mapping in a `maps` file.
pub fn executable_mappings(maps: &[u8]) -> impl Iterator<Item = (Mapping, u64, &[u8])> {
    mappings(maps)
        .filter_map(|(mapping, inode, path, is_code)| is_code.then_some((mapping, inode, path)))
}

/// The same of all mappings, and whether they are executable.
pub fn mappings(maps: &[u8]) -> impl Iterator<Item = (Mapping, u64, &[u8], bool)> {
    maps.split(|&byte| byte == b'\n').filter_map(move |line| {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut text = || std::str::from_utf8(fields.next()?).ok();
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let ((start, end), rights, offset) = (text()?.split_once('-')?, text()?, text()?);
        let (_device, inode) = (text()?, text()?.parse().ok()?);
        let mapping = Mapping {
            start: RuntimeAddress(hex(start)?),
            end: RuntimeAddress(hex(end)?),
            offset: FileOffset(hex(offset)?),
        };
        let path = fields.next().unwrap_or_default().trim_ascii_start();
        Some((mapping, inode, path, rights.contains('x')))
    })
}

/// The process that the thread `id` belongs to.
pub fn process_of(id: u32) -> u32 {
    status_id(id, "Tgid:").unwrap_or(id)
}
