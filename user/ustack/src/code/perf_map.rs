// SPDX-License-Identifier: MIT
//! The `/tmp/perf-PID.map` in which a runtime names the code that it generates.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;
use std::time::SystemTime;

use rangemap::RangeMap;

use super::files::open_regular;
use crate::address::RuntimeAddress;
use crate::procfs;
use crate::text::printable;

pub struct PerfMap {
    /// The process's `/tmp`, unless it is ours. Held open, it outlasts a container.
    tmp: Option<File>,
    /// The process's id in its own namespace.
    own_id: u32,
    /// Kept open, because a runtime may remove its map when it exits.
    file: Option<File>,
    /// The size and time of the file when it was read.
    version: Option<(u64, Option<SystemTime>)>,
    /// Memory is reused, so a line replaces whatever it overlaps.
    functions: RangeMap<RuntimeAddress, (RuntimeAddress, Rc<str>)>,
}

impl PerfMap {
    pub fn on_host(pid: u32) -> Self {
        let mut map = Self {
            tmp: None,
            own_id: pid,
            file: None,
            version: None,
            functions: RangeMap::new(),
        };
        map.open();
        map
    }

    /// Looks where the running process `pid` would write.
    pub fn of_process(pid: u32) -> Self {
        let place =
            |status: io::Result<Metadata>| status.map(|status| (status.dev(), status.ino())).ok();
        // The trailing dot makes this fail, not block, on anything but a directory.
        let tmp = File::open(format!("/proc/{pid}/root/tmp/.")).ok();
        let mut map = Self {
            tmp: tmp.filter(|tmp| place(tmp.metadata()) != place(fs::metadata("/tmp"))),
            own_id: procfs::status_id(pid, "NSpid:").unwrap_or(pid),
            file: None,
            ..Self::on_host(pid)
        };
        map.open();
        map
    }

    pub fn exists(&self) -> bool {
        self.file.is_some()
    }

    fn open(&mut self) {
        let pid = self.own_id;
        let path = match &self.tmp {
            Some(tmp) => format!("/proc/self/fd/{}/perf-{pid}.map", tmp.as_raw_fd()),
            None => format!("/tmp/perf-{pid}.map"),
        };
        if fs::symlink_metadata(&path).is_ok_and(|status| status.is_file()) {
            self.file = open_regular(path).ok().or(self.file.take());
        }
    }

    /// Most runtimes append, but a JVM writes its map anew. So a changed one is read from its start.
    pub fn update(&mut self) {
        self.open();
        let Some(file) = &mut self.file else { return };
        let version = file
            .metadata()
            .ok()
            .map(|status| (status.len(), status.modified().ok()));
        if std::mem::replace(&mut self.version, version) == version {
            return;
        }
        let mut text = Vec::new();
        _ = file.rewind().and_then(|()| file.read_to_end(&mut text));
        for (start, end, name) in text.split(|&byte| byte == b'\n').filter_map(parse) {
            self.functions
                .insert(start..end, (start, printable(name).into()));
        }
    }

    pub fn find(&self, address: RuntimeAddress) -> Option<(RuntimeAddress, String)> {
        self.functions
            .get(&address)
            .map(|(start, name)| (*start, name.to_string()))
    }
}

fn parse(line: &[u8]) -> Option<(RuntimeAddress, RuntimeAddress, &[u8])> {
    let mut parts = line.splitn(3, |&byte| byte == b' ');
    let mut number = || {
        let digits = std::str::from_utf8(parts.next()?).ok()?;
        u64::from_str_radix(digits.trim_start_matches("0x"), 16).ok()
    };
    let (start, size) = (number()?, number().filter(|&size| size != 0)?);
    Some((
        RuntimeAddress(start),
        RuntimeAddress(start.checked_add(size)?),
        parts.next()?.trim_ascii(),
    ))
}
