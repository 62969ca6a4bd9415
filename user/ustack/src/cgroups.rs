// SPDX-License-Identifier: MIT
//! Names the cgroups that perf reports by id.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::procfs;
use crate::text::printable;

/// The mount point and root of the hierarchy that has the `perf_event` controller: a v1 one if
/// it is mounted, or else v2.
fn hierarchy() -> Option<(String, String)> {
    let v1 = procfs::mounts(|kind, options| {
        kind == "cgroup" && options.split(',').any(|name| name == "perf_event")
    });
    let mounts = if v1.is_empty() {
        procfs::mounts(|kind, _| kind == "cgroup2")
    } else {
        v1
    };
    mounts.into_iter().min_by_key(|(_, root)| root.len())
}

/// The id and full path of each cgroup that exists now. The id is the directory's inode number.
pub fn scan() -> Vec<(u64, String)> {
    let mut found = Vec::new();
    let mut unvisited: Vec<(PathBuf, PathBuf)> = hierarchy()
        .map(|(point, root)| (point.into(), root.into()))
        .into_iter()
        .collect();
    while let Some((directory, name)) = unvisited.pop() {
        let Ok(status) = fs::metadata(&directory) else {
            continue;
        };
        found.push((status.ino(), printable(name.as_os_str().as_bytes())));
        let entries = fs::read_dir(&directory).into_iter().flatten().flatten();
        let children = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        unvisited.extend(children.map(|child| (child.path(), name.join(child.file_name()))));
    }
    found
}

/// The full path of a cgroup that is given as perf takes it, or by its place in the file system.
pub fn full_path(name: &str) -> String {
    let mounted = hierarchy().and_then(|(point, root)| {
        Some(Path::new(&root).join(Path::new(name).strip_prefix(point).ok()?))
    });
    let path: PathBuf = mounted
        .unwrap_or(Path::new("/").join(name))
        .components()
        .collect();
    printable(path.as_os_str().as_bytes())
}

/// Whether the cgroup `path` is `top` or below it.
pub fn contains(top: &str, path: &str) -> bool {
    Path::new(path).starts_with(top)
}

/// Linux keeps every task in perf's root cgroup until some v2 controller has been enabled, which
/// systemd does at boot. Returns the remedy if that may not have happened.
pub(crate) fn unattributed() -> Option<String> {
    let file = Path::new(&hierarchy()?.0).join("cgroup.subtree_control");
    fs::read_to_string(&file).ok()?.trim().is_empty().then(|| {
        format!(
            "perf sees only the root cgroup until a controller is on; run `echo +memory > {}`",
            file.display()
        )
    })
}

pub fn unnamed(id: u64) -> String {
    format!("[cgroup {id}]")
}
