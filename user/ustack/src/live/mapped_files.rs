// SPDX-License-Identifier: MIT
//! Opens the files that running processes have mapped.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashSet;

use crate::perf::record::Mmap;
use crate::symbols::{open_regular, Identity};

/// A file's identity and, the first time that it is seen, the file.
pub type Opened = (Identity, Option<File>);

#[derive(Default)]
pub struct MappedFiles {
    seen: FxHashSet<(Vec<u8>, Identity)>,
}

impl MappedFiles {
    pub fn open(&mut self, mmap: &Mmap) -> Option<Opened> {
        let is_file = mmap.path.starts_with(b"/") && !mmap.path.starts_with(b"//");
        if !is_file
            || self
                .seen
                .contains(&(mmap.path.to_vec(), mmap.identity.clone()))
        {
            return None;
        }
        let (pid, path) = (mmap.pid, Path::new(OsStr::from_bytes(mmap.path)));
        let (start, end) = (mmap.mapping.start.0, mmap.mapping.end.0);
        // The first needs privileges, and the first three a process that is still there.
        let candidates: [PathBuf; 4] = [
            format!("/proc/{pid}/map_files/{start:x}-{end:x}").into(),
            Path::new(&format!("/proc/{pid}/root")).join(path.strip_prefix("/").ok()?),
            format!("/proc/{pid}/exe").into(),
            path.into(),
        ];
        let file = candidates
            .iter()
            .flat_map(open_regular)
            .find(|file| mmap.identity.matches(file))?;
        let identity = match &mmap.identity {
            Identity::Unknown => return None,
            Identity::BuildId(_) => mmap.identity.clone(),
            Identity::Inode { .. } => Identity::of(&file),
        };
        let is_new = self.seen.insert((mmap.path.to_vec(), identity.clone()));
        Some((identity, is_new.then_some(file)))
    }
}
