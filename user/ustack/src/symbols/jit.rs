// SPDX-License-Identifier: MIT
//! The `/tmp/perf-PID.map` files in which runtimes name the code that they generate.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::Read;
use std::os::fd::AsRawFd;

use rustc_hash::FxHashMap;

use super::files::open_regular;
use super::ranges::{Range, Ranges};
use crate::address::RuntimeAddress;
use crate::text::printable;

#[derive(Default)]
struct Map {
    /// The process's own `/tmp` and its id in its own namespace. They outlast a container.
    home: Option<(File, u32)>,
    /// Kept open, because a runtime may remove its map when it exits.
    file: Option<File>,
    text: Vec<u8>,
    functions: Ranges<RuntimeAddress, String>,
    is_current: bool,
}

impl Map {
    fn open(&mut self, pid: u32) {
        if self.file.is_some() {
            return;
        }
        let path = match &self.home {
            Some((tmp, pid)) => format!("/proc/self/fd/{}/perf-{pid}.map", tmp.as_raw_fd()),
            None => format!("/tmp/perf-{pid}.map"),
        };
        let is_link = fs::symlink_metadata(&path).is_ok_and(|status| status.is_symlink());
        self.file = open_regular(path).ok().filter(|_| !is_link);
    }

    fn update(&mut self, pid: u32) {
        self.is_current = true;
        self.open(pid);
        let Some(file) = &mut self.file else { return };
        if file.read_to_end(&mut self.text).unwrap_or(0) != 0 {
            self.functions = Ranges::new(
                self.text
                    .split(|&byte| byte == b'\n')
                    .filter_map(parse)
                    .collect(),
            );
        }
    }
}

fn parse(line: &[u8]) -> Option<Range<RuntimeAddress, String>> {
    let mut parts = line.splitn(3, |&byte| byte == b' ');
    let mut number = || {
        let digits = std::str::from_utf8(parts.next()?).ok()?;
        u64::from_str_radix(digits.trim_start_matches("0x"), 16).ok()
    };
    let (start, size) = (number()?, number()?);
    Some(Range {
        start: RuntimeAddress(start),
        end: RuntimeAddress(start.checked_add(size)?),
        value: printable(parts.next()?.trim_ascii()),
    })
}

#[derive(Default)]
pub struct JitMaps(RefCell<FxHashMap<u32, Map>>);

impl JitMaps {
    /// Notes where a running process keeps its map.
    pub fn watch(&mut self, pid: u32) {
        let home = || {
            let status = fs::read(format!("/proc/{pid}/status")).ok()?;
            let status = String::from_utf8_lossy(&status);
            let ids = status.lines().find_map(|line| line.strip_prefix("NSpid:"));
            let own_id = ids.and_then(|ids| ids.split_whitespace().last()?.parse().ok());
            // The trailing dot makes this fail, not block, on anything but a directory.
            Some((
                File::open(format!("/proc/{pid}/root/tmp/.")).ok()?,
                own_id.unwrap_or(pid),
            ))
        };
        self.0.get_mut().entry(pid).or_insert_with(|| {
            let mut map = Map {
                home: home(),
                ..Map::default()
            };
            map.open(pid);
            map
        });
    }

    /// The start and name of the function at `address`.
    pub fn find(&self, pid: u32, address: RuntimeAddress) -> Option<(RuntimeAddress, String)> {
        let mut maps = self.0.borrow_mut();
        let map = maps.entry(pid).or_default();
        if !map.is_current {
            map.update(pid);
        }
        map.functions
            .find(address)
            .map(|function| (function.start, function.value.clone()))
    }

    /// Has each map checked for new lines when it is next used.
    pub fn retry(&self) {
        self.0
            .borrow_mut()
            .values_mut()
            .for_each(|map| map.is_current = false);
    }
}
