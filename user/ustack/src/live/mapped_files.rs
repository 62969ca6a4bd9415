// SPDX-License-Identifier: MIT
//! Opens the files that running processes have mapped.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashSet;

use crate::code::{open_regular, Identity, JitMaps};
use crate::perf::record::Mmap;
use crate::{procfs, Session};

/// A file's identity and, the first time that it is seen, the file.
pub type Opened = (Identity, Option<File>);

#[derive(Default)]
pub struct MappedFiles {
    seen: FxHashSet<(Vec<u8>, Identity)>,
}

/// The very file that `mmap` maps, if it maps one.
pub fn open(mmap: &Mmap) -> Option<File> {
    let (pid, path) = (mmap.pid, Path::new(OsStr::from_bytes(mmap.path)));
    let (start, end) = (mmap.mapping.start.0, mmap.mapping.end.0);
    let relative = path
        .strip_prefix("/")
        .ok()
        .filter(|_| !mmap.path.starts_with(b"//"))?;
    // The first needs privileges, and the first three a process that is still there.
    let candidates: [PathBuf; 4] = [
        format!("/proc/{pid}/map_files/{start:x}-{end:x}").into(),
        Path::new(&format!("/proc/{pid}/root")).join(relative),
        format!("/proc/{pid}/exe").into(),
        path.into(),
    ];
    candidates
        .iter()
        .flat_map(open_regular)
        .find(|file| mmap.identity.matches(file))
}

/// The records that the kernel would have made for the code in a `maps` file.
pub fn of_maps(pid: u32, maps: &[u8]) -> impl Iterator<Item = Mmap<'_>> {
    procfs::executable_mappings(maps).map(move |(mapping, inode, path)| Mmap {
        pid,
        in_kernel: false,
        mapping,
        identity: Identity::from_inode(inode),
        path,
    })
}

impl MappedFiles {
    /// Tells `session` of a mapping, with its file.
    pub fn announce(&mut self, mut mmap: Mmap, session: &mut Session) {
        let (identity, file) = self.open(&mmap).unzip();
        mmap.identity = identity.unwrap_or(mmap.identity);
        session.map(mmap, file.flatten());
    }

    pub fn open(&mut self, mmap: &Mmap) -> Option<Opened> {
        if self
            .seen
            .contains(&(mmap.path.to_vec(), mmap.identity.clone()))
        {
            return None;
        }
        let file = open(mmap)?;
        let identity = match &mmap.identity {
            Identity::Unknown => return None,
            Identity::BuildId(_) => mmap.identity.clone(),
            // A dump grows, so its time of change is no part of what it is.
            _ if JitMaps::is_dump_path(mmap.path) => mmap.identity.clone(),
            Identity::Inode { .. } => Identity::of(&file),
        };
        let is_new = self.seen.insert((mmap.path.to_vec(), identity.clone()));
        Some((identity, is_new.then_some(file)))
    }
}
