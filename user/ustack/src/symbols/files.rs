// SPDX-License-Identifier: MIT
//! Finds the very file that was mapped, and its debug information.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use blazesym::symbolize::{source, Input, Symbolizer};

use super::elf::{self, Elf};
use crate::address::ElfAddress;
use crate::live::procfs;
use crate::text::{hex, printable};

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

/// A file in the cache where `perf record` keeps what it sampled.
pub(super) fn in_perf_cache(id: &[u8], name: &str) -> Option<PathBuf> {
    let home = || Some(Path::new(&std::env::var_os("HOME")?).join(".debug"));
    let cache = std::env::var_os("PERF_BUILDID_DIR")
        .map(PathBuf::from)
        .or_else(home)?;
    Some(by_build_id(&cache, id, "")?.join(name))
}

/// The separate debug file of `elf`, which was read from `path`.
pub(super) fn debug_file(elf: &Elf, path: &Path) -> Option<File> {
    let mut candidates = Vec::new();
    if let Some(id) = &elf.build_id {
        candidates.extend(by_build_id(DEBUG_DIRECTORY.as_ref(), id, ".debug"));
        candidates.extend(in_perf_cache(id, "debug"));
    }
    if let (Some((name, _)), Some(directory)) = (&elf.debug_link, path.parent()) {
        let mirrored =
            Path::new(DEBUG_DIRECTORY).join(directory.strip_prefix("/").unwrap_or(directory));
        let places = [directory.to_owned(), directory.join(".debug"), mirrored];
        candidates.extend(places.map(|place| place.join(OsStr::from_bytes(name))));
    }
    let mut files = candidates
        .iter()
        .filter(|&other| other != path)
        .flat_map(open_regular);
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
        let mut elf = Self::read(file)?;
        let debug = (!elf.has_symtab).then(|| debug_file(&elf, path)).flatten();
        if let Some(debug) = debug.as_ref().and_then(Self::read) {
            elf.add_symbols_of(&debug);
        }
        Some(elf)
    }
}

/// `FILE:LINE` for each of `addresses` in `elf`, as far as there is debug information.
pub fn source_lines(elf: &Elf, path: &Path, addresses: &[ElfAddress]) -> Vec<Option<String>> {
    let debug = debug_file(elf, path);
    let path = debug.as_ref().map_or(path.into(), |file| {
        PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()))
    });
    let symbolizer = Symbolizer::builder()
        .enable_code_info(true)
        .enable_inlined_fns(true)
        .build();
    let source = source::Source::Elf(source::Elf::new(path));
    let line = |address: &ElfAddress| {
        let found = symbolizer
            .symbolize_single(&source, Input::VirtOffset(address.0))
            .ok()?;
        let code = found.into_sym()?.code_info?;
        Some(format!(
            "{}:{}",
            printable(code.to_path().as_os_str().as_bytes()),
            code.line?
        ))
    };
    addresses.iter().map(line).collect()
}

/// Copies the running kernel's vDSO out of some process that has the wanted width.
pub(super) fn running_vdso(is_64_bit: bool) -> Option<File> {
    let copy = |process: PathBuf| {
        let maps = fs::read(process.join("maps")).ok()?;
        let mapping = procfs::executable_mappings(0, &maps)
            .find(|mmap| mmap.path == b"[vdso]")?
            .mapping;
        ((mapping.end.0 > 1 << 32) == is_64_bit).then_some(())?;
        let mut image = vec![0; usize::try_from(mapping.end.0 - mapping.start.0).ok()?];
        File::open(process.join("mem"))
            .ok()?
            .read_exact_at(&mut image, mapping.start.0)
            .ok()?;
        let mut file =
            File::from(rustix::fs::memfd_create("vdso", rustix::fs::MemfdFlags::CLOEXEC).ok()?);
        file.write_all(&image).ok().map(|()| file)
    };
    let others = procfs::ids_in("/proc").map(|pid| format!("/proc/{pid}").into());
    std::iter::once("/proc/self".into())
        .chain(others)
        .find_map(copy)
}
