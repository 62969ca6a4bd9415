// SPDX-License-Identifier: MIT
//! Writes snapshots in the formats that people and other tools read.

pub mod diff;
pub mod dump;
pub mod firefox;
pub mod flame_graph;
pub mod folded;
pub mod latency;
pub mod lock_table;
pub mod pprof;
pub mod table;
pub mod tree;

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

pub use crate::text::amount;

/// Fails if [`replace`] could not start, so that this is known before a long recording.
pub fn check_writable(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    draft(path, 0o600).map(drop)
}

/// Has `write` fill a new file, which takes the place of `path` only once it is complete.
pub fn replace(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    replace_with_mode(path, 0o666, write)
}

/// The file gets no more rights than `mode` gives.
pub fn replace_with_mode(
    path: &Path,
    mode: u32,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let fill = |file: &File| {
        let mut out = BufWriter::new(file);
        write(&mut out).and_then(|()| out.flush())
    };
    let Some((draft, path)) = draft(path, mode)? else {
        return fill(&File::options().append(true).open(path)?);
    };
    fill(draft.as_file())?;
    if let Ok(old) = fs::metadata(&path) {
        let kept = old.permissions().mode() & (mode | !0o666);
        draft
            .as_file()
            .set_permissions(Permissions::from_mode(kept))?;
    }
    draft.as_file().sync_data()?;
    draft.persist(path)?;
    Ok(())
}

/// An empty file beside the one that `path` leads to. `None` for a pipe, device or descriptor.
fn draft(path: &Path, mode: u32) -> io::Result<Option<(NamedTempFile, PathBuf)>> {
    let is_descriptor = path.starts_with("/dev/fd") || path == Path::new("/dev/stdout");
    if is_descriptor || fs::metadata(path).is_ok_and(|status| !status.is_file()) {
        return Ok(None);
    }
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let directory = path.parent().unwrap_or(&path);
    fs::metadata(directory)?;
    let draft = tempfile::Builder::new()
        .prefix(".ustack")
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(directory);
    // The error's own text would name the draft, which the user never asked for.
    Ok(Some((draft.map_err(|error| error.kind())?, path)))
}
