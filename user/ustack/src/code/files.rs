// SPDX-License-Identifier: MIT
//! Finds the very file that was mapped, and its debug information.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};

use super::debug_info::DebugInfo;
use super::elf::{self, Elf};
use super::unpack;
use crate::address::ElfAddress;
use crate::procfs;
use crate::text::hex;

const DEBUG_DIRECTORY: &str = "/usr/lib/debug";
/// perf and the kernel record at most this much of a build ID.
const RECORDED_BUILD_ID_BYTES: usize = 20;

/// How to recognise a file again, whatever is at its path by then.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Identity {
    BuildId(Vec<u8>),
    /// The device is left out: overlayfs and btrfs give `stat` another one than perf.
    Inode {
        number: u64,
        modified: Option<(i64, i64)>,
    },
    Unknown,
}

impl Identity {
    pub fn from_build_id(id: &[u8]) -> Self {
        match id.iter().any(|&byte| byte != 0) {
            true => Self::BuildId(id.to_vec()),
            false => Self::Unknown,
        }
    }

    pub fn from_inode(number: u64) -> Self {
        match number {
            0 => Self::Unknown,
            _ => Self::Inode {
                number,
                modified: None,
            },
        }
    }

    /// The strongest identity that an open file has.
    pub fn of(file: &File) -> Self {
        match elf::build_id(file) {
            Some(id) => Self::BuildId(id),
            None => file.metadata().map_or(Self::Unknown, |status| Self::Inode {
                number: status.ino(),
                modified: Some((status.mtime(), status.mtime_nsec())),
            }),
        }
    }

    pub fn matches(&self, file: &File) -> bool {
        match self {
            Self::BuildId(recorded) => {
                elf::build_id(file).is_some_and(|id| same_build(recorded, &id))
            }
            Self::Inode { number, modified } => file.metadata().is_ok_and(|status| {
                status.ino() == *number
                    && modified.is_none_or(|time| time == (status.mtime(), status.mtime_nsec()))
            }),
            Self::Unknown => true,
        }
    }
}

/// Old recordings pad a short build ID with zeros.
pub(super) fn same_build(recorded: &[u8], actual: &[u8]) -> bool {
    let byte = |id: &[u8], at| id.get(at).copied().unwrap_or(0);
    (0..recorded.len().max(RECORDED_BUILD_ID_BYTES))
        .all(|at| byte(recorded, at) == byte(actual, at))
}

/// A recording can name any path, and merely opening a device or a pipe has effects.
pub fn open_regular(path: impl AsRef<Path>) -> io::Result<File> {
    if !fs::metadata(&path)?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)
}

fn by_build_id(directory: &Path, id: &[u8], suffix: &str) -> Option<PathBuf> {
    let (first, rest) = id.split_at_checked(1)?;
    Some(directory.join(format!(".build-id/{}/{}{suffix}", hex(first), hex(rest))))
}

/// Where `perf record` keeps what it sampled.
fn perf_cache() -> Option<PathBuf> {
    let home = || Some(Path::new(&std::env::var_os("HOME")?).join(".debug"));
    std::env::var_os("PERF_BUILDID_DIR")
        .map(PathBuf::from)
        .or_else(home)
}

pub(super) fn in_perf_cache(id: &[u8], name: &str) -> Option<PathBuf> {
    Some(by_build_id(&perf_cache()?, id, "")?.join(name))
}

/// The copy goes to `PATH/ID/NAME` in the cache, with a link to its folder under `.build-id`.
pub(super) fn add_to_perf_cache(
    mut file: File,
    path: &Path,
    id: &[u8],
    name: &str,
) -> io::Result<()> {
    let id = &id[..id.len().min(RECORDED_BUILD_ID_BYTES)];
    let cache = perf_cache().ok_or_else(|| io::Error::other("HOME is not set"))?;
    let link = by_build_id(&cache, id, "").ok_or(io::ErrorKind::InvalidData)?;
    if link.join(name).exists() {
        return Ok(());
    }
    let parts = path
        .components()
        .filter(|part| matches!(part, Component::Normal(_)));
    let folder = parts.collect::<PathBuf>().join(hex(id));
    fs::create_dir_all(cache.join(&folder))?;
    fs::create_dir_all(link.parent().unwrap_or(&cache))?;
    let mut copy = tempfile::NamedTempFile::new_in(cache.join(&folder))?;
    file.rewind()?;
    io::copy(&mut file, copy.as_file_mut())?;
    copy.persist(cache.join(&folder).join(name))?;
    _ = fs::remove_file(&link);
    std::os::unix::fs::symlink(Path::new("../..").join(folder), link)
}

/// Where debuginfod's client keeps what it has fetched.
pub(super) fn in_debuginfod_cache(id: &[u8], name: &str) -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let caches = || variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    let cache =
        variable("DEBUGINFOD_CACHE_PATH").or_else(|| Some(caches()?.join("debuginfod_client")))?;
    Some(cache.join(hex(id)).join(name))
}

/// `path` as the running process `pid` sees it, which differs in a container.
pub(super) fn seen_by(pid: u32, path: &Path) -> PathBuf {
    Path::new(&format!("/proc/{pid}/root")).join(path.strip_prefix("/").unwrap_or(path))
}

/// The separate debug file of `elf`, which the process `user` has from `path`.
pub(super) fn debug_file(elf: &Elf, path: &Path, user: Option<u32>) -> Option<File> {
    let mut candidates = Vec::new();
    if let Some(id) = &elf.build_id {
        candidates.extend(by_build_id(DEBUG_DIRECTORY.as_ref(), id, ".debug"));
    }
    if let (Some((name, _)), Some(directory)) = (&elf.debug_link, path.parent()) {
        let mirrored =
            Path::new(DEBUG_DIRECTORY).join(directory.strip_prefix("/").unwrap_or(directory));
        let places = [directory.to_owned(), directory.join(".debug"), mirrored];
        candidates.extend(places.map(|place| place.join(OsStr::from_bytes(name))));
    }
    candidates.retain(|other| other != path);
    let contained: Vec<_> = candidates
        .iter()
        .filter_map(|path| Some(seen_by(user?, path)))
        .collect();
    candidates.extend(contained);
    if let Some(id) = &elf.build_id {
        candidates.extend(in_perf_cache(id, "debug"));
        candidates.extend(in_debuginfod_cache(id, "debuginfo"));
    }
    let mut files = candidates.iter().flat_map(open_regular);
    files.find(|file| match (&elf.build_id, &elf.debug_link) {
        (Some(id), _) => elf::build_id(file).as_ref() == Some(id),
        (None, link) => link
            .as_ref()
            .is_some_and(|(_, crc)| checksum(file) == Some(*crc)),
    })
}

fn checksum(file: &File) -> Option<u32> {
    let mut reader = flate2::CrcReader::new(file);
    io::copy(&mut reader, &mut io::sink()).ok()?;
    Some(reader.crc().sum())
}

impl Elf {
    /// Reads `file`, which is or was at `path`, with the symbols of its debug file.
    pub fn read_with_debug_file(file: &File, path: &Path) -> Option<Self> {
        Some(Self::read_with_lines(file, path, None)?.0)
    }

    /// Also returns the file that has its debug information, if one may.
    pub(super) fn read_with_lines(
        file: &File,
        path: &Path,
        user: Option<u32>,
    ) -> Option<(Self, Option<File>)> {
        let mut elf = Self::read(file)?;
        let debug = (!elf.has_symtab || !elf.has_debug_info)
            .then(|| debug_file(&elf, path, user))
            .flatten();
        let packed = elf.packed_symbols.take();
        if !elf.has_symtab {
            let small = || Self::read(&unpack::unpacked(&packed?)?);
            if let Some(symbols) = debug.as_ref().and_then(Self::read).or_else(small) {
                elf.add_symbols_of(&symbols);
            }
        }
        let lines = if elf.has_debug_info {
            file.try_clone().ok()
        } else {
            debug
        };
        Some((elf, lines))
    }
}

/// `FILE:LINE` for each of `addresses` in `elf`, as far as there is debug information.
pub fn source_lines(elf: &Elf, path: &Path, addresses: &[ElfAddress]) -> Vec<Option<String>> {
    let file = debug_file(elf, path, None).or_else(|| open_regular(path).ok());
    let info = file.as_ref().and_then(debug_info);
    let line = |&address| {
        let source = info
            .as_ref()?
            .at(address)
            .pop()
            .filter(|source| source.line != 0)?;
        Some(format!("{}:{}", source.file, source.line))
    };
    addresses.iter().map(line).collect()
}

pub(super) fn debug_info(file: &File) -> Option<DebugInfo> {
    DebugInfo::read(file, |name, id| {
        let own_path =
            fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).unwrap_or_default();
        let named = own_path.with_file_name(OsStr::from_bytes(name));
        let places = by_build_id(DEBUG_DIRECTORY.as_ref(), id, ".debug")
            .into_iter()
            .chain([named]);
        places
            .flat_map(open_regular)
            .find(|file| elf::build_id(file).as_deref() == Some(id))
    })
}

/// Copies the running kernel's vDSO out of some process that has the wanted width.
pub(super) fn running_vdso(is_64_bit: bool) -> Option<File> {
    let copy = |process: PathBuf| {
        let maps = fs::read(process.join("maps")).ok()?;
        let (mapping, ..) =
            procfs::executable_mappings(&maps).find(|found| found.2 == b"[vdso]")?;
        ((mapping.end.0 > 1 << 32) == is_64_bit).then_some(())?;
        let mut image = vec![0; usize::try_from(mapping.end.0 - mapping.start.0).ok()?];
        File::open(process.join("mem"))
            .ok()?
            .read_exact_at(&mut image, mapping.start.0)
            .ok()?;
        unpack::memory_file(&image)
    };
    let others = procfs::ids_in("/proc").map(|pid| format!("/proc/{pid}").into());
    std::iter::once("/proc/self".into())
        .chain(others)
        .find_map(copy)
}
