// SPDX-License-Identifier: MIT
//! The `/tmp/perf-PID.map` files in which runtimes name the code that they generate.

use std::cell::RefCell;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;

use rustc_hash::FxHashMap;

use super::files::open_regular;
use super::ranges::{Range, Ranges};
use crate::address::RuntimeAddress;
use crate::live::procfs;
use crate::text::printable;

#[derive(Default)]
struct Map {
    /// The process's `/tmp`, unless it is ours. Held open, it outlasts a container.
    tmp: Option<File>,
    /// The process's id in its own namespace.
    own_id: Option<u32>,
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
        let pid = self.own_id.unwrap_or(pid);
        let path = match &self.tmp {
            Some(tmp) => format!("/proc/self/fd/{}/perf-{pid}.map", tmp.as_raw_fd()),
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
        self.0.get_mut().entry(pid).or_insert_with(|| {
            let place = |status: io::Result<Metadata>| {
                status.map(|status| (status.dev(), status.ino())).ok()
            };
            // The trailing dot makes this fail, not block, on anything but a directory.
            let tmp = File::open(format!("/proc/{pid}/root/tmp/.")).ok();
            let mut map = Map {
                tmp: tmp.filter(|tmp| place(tmp.metadata()) != place(fs::metadata("/tmp"))),
                own_id: procfs::status_id(pid, "NSpid:"),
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
