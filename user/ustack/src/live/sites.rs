// SPDX-License-Identifier: MIT
//! Finds the kernel and user functions that a probe's name stands for.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;

use anyhow::{anyhow, ensure, Context, Result};

use super::runtimes;
use crate::address::{ElfAddress, FileOffset, RuntimeAddress};
use crate::code::elf::{self, Elf};
use crate::code::{demangle, kernel, open_regular, source_lines, Kernel};
use crate::text::{matches, printable};

pub enum Place {
    Kernel {
        address: RuntimeAddress,
        name_is_unique: bool,
    },
    User {
        file: Rc<File>,
        address: ElfAddress,
        offset: FileOffset,
        is_resolver: bool,
    },
}

/// A function that can be probed.
pub struct Site {
    pub name: String,
    /// The file, or the kernel module in brackets.
    pub path: String,
    pub place: Place,
    /// `FILE:LINE`, if it was asked for and there is debug information.
    pub source: Option<String>,
}

/// What to do about source lines.
#[derive(Clone, Copy)]
pub enum Lines<'a> {
    Skip,
    Find { vmlinux: Option<&'a Path> },
}

/// The functions that match `SYMBOL` in the kernel, or `PATH:SYMBOL`. There is at least one.
pub fn find(spec: &str, kernel: &Kernel, lines: Lines) -> Result<Vec<Site>> {
    // The `::` of C++ and Rust names is no separator.
    let is_separator =
        |&(at, _): &(usize, &str)| !spec[at + 1..].starts_with(':') && !spec[..at].ends_with(':');
    match spec.match_indices(':').rfind(is_separator) {
        Some((at, _)) => in_file(&spec[..at], &spec[at + 1..], lines),
        None => in_kernel(spec, kernel, lines),
    }
}

fn in_kernel(pattern: &str, kernel: &Kernel, lines: Lines) -> Result<Vec<Site>> {
    let table = kernel.symbols();
    ensure!(table.has_addresses(), "no permission to see addresses in /proc/kallsyms; run as root, with kernel.kptr_restrict below 2");
    let is_match = |symbol: &kernel::Symbol| {
        symbol.is_code && !symbol.name.starts_with("__pfx_") && matches(pattern, symbol.name)
    };
    let mut found: Vec<_> = table.symbols().filter(is_match).collect();
    let shown = printable(pattern.as_bytes());
    ensure!(
        !found.is_empty(),
        "the kernel has no function {shown}; search with `ustack trace --list --probe '*{shown}*'`"
    );
    found.sort_by_key(|symbol| (symbol.name, symbol.start));

    let mut sources = Vec::new();
    if let (Lines::Find { vmlinux }, Some(running)) = (lines, table.address_of("_text")) {
        if let Some((image, path)) = find_vmlinux(vmlinux)? {
            // The image's first segment starts at `_text`.
            let linked = image
                .segments
                .0
                .first()
                .map_or(0, |segment| segment.address.0);
            let unslide = |symbol: &kernel::Symbol| {
                ElfAddress(symbol.start.0.wrapping_sub(running.0).wrapping_add(linked))
            };
            sources = source_lines(
                &image,
                &path,
                &found.iter().map(unslide).collect::<Vec<_>>(),
            );
        }
    }
    let mut sources = sources.into_iter();
    let mut sites = Vec::new();
    for namesakes in found.chunk_by(|a, b| a.name == b.name) {
        sites.extend(namesakes.iter().map(|symbol| {
            Site {
                name: printable(symbol.name.as_bytes()),
                path: printable(
                    if symbol.module.is_empty() {
                        "[kernel]"
                    } else {
                        symbol.module
                    }
                    .as_bytes(),
                ),
                place: Place::Kernel {
                    address: symbol.start,
                    name_is_unique: namesakes.len() == 1,
                },
                source: sources
                    .next()
                    .flatten()
                    .filter(|_| symbol.module.is_empty()),
            }
        }));
    }
    Ok(sites)
}

fn find_vmlinux(given: Option<&Path>) -> Result<Option<(Elf, PathBuf)>> {
    let running = kernel::running_build_id();
    let read = |path: PathBuf| {
        let file = open_regular(&path)
            .ok()
            .filter(|file| running.is_some() && elf::build_id(file) == running)?;
        Some((Elf::read(&file)?, path))
    };
    if let Some(path) = given {
        let problem = || {
            format!(
                "{} is not the running kernel's image; give the vmlinux with its build ID",
                path.display()
            )
        };
        return read(path.into()).with_context(problem).map(Some);
    }
    let release = rustix::system::uname()
        .release()
        .to_string_lossy()
        .into_owned();
    let usual = [
        format!("/usr/lib/debug/boot/vmlinux-{release}"),
        format!("/usr/lib/debug/lib/modules/{release}/vmlinux"),
        format!("/lib/modules/{release}/build/vmlinux"),
        format!("/boot/vmlinux-{release}"),
    ];
    Ok(usual.into_iter().find_map(|path| read(path.into())))
}

/// The library that the loader would find for `libc.so.6`, `libc` or `c`.
fn library(name: &str) -> Option<PathBuf> {
    let list = Command::new("/sbin/ldconfig").arg("-p").output().ok()?;
    let stems = [
        name.to_owned(),
        format!("{name}.so"),
        format!("lib{name}.so"),
    ];
    let list = String::from_utf8_lossy(&list.stdout);
    // Of the rest, 64-bit libraries are listed first.
    let mut paths = list
        .lines()
        .filter(|line| !line.contains(",x32"))
        .filter_map(|line| Some((line.split_whitespace().next()?, line.split_once(" => ")?.1)));
    let is_meant = |file: &str| {
        stems.iter().any(|stem| {
            file.strip_prefix(stem)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        })
    };
    paths
        .find(|(file, _)| is_meant(file))
        .map(|(_, path)| path.into())
}

fn in_file(name: &str, pattern: &str, lines: Lines) -> Result<Vec<Site>> {
    let shown = printable(name.as_bytes());
    let mut path = runtimes::in_path(name.as_ref());
    if !name.contains('/') && !path.is_file() {
        path = library(name).unwrap_or(path);
    }
    let (file, path) = fs::canonicalize(path)
        .and_then(|path| Ok((Rc::new(open_regular(&path)?), path)))
        .map_err(|error| anyhow!("cannot open {shown}: {error}; give the path of a program or library, or a kernel function without a prefix"))?;
    let elf = Elf::read_with_debug_file(&file, &path)
        .with_context(|| format!("{shown} is not an ELF file; name a program or library"))?;

    let mut found = Vec::new();
    for symbol in elf.symbols().filter(|symbol| !symbol.value.is_stub) {
        let name = demangle(elf.name(symbol));
        if matches(pattern, &name) || pattern.as_bytes() == elf.name(symbol) {
            found.extend(
                elf.segments
                    .file_offset(symbol.start)
                    .map(|offset| (name, symbol, offset)),
            );
        }
    }
    found.sort_by(|a, b| (&a.0, a.2).cmp(&(&b.0, b.2)));
    found.dedup_by(|a, b| (&a.0, a.2) == (&b.0, b.2));
    let wanted = printable(pattern.as_bytes());
    ensure!(!found.is_empty(), "{shown} has no function {wanted}; see `ustack trace --list --probe '{shown}:*'`, or install its debug symbols");

    let addresses: Vec<_> = found.iter().map(|(_, symbol, _)| symbol.start).collect();
    let mut sources = match lines {
        Lines::Skip => Vec::new().into_iter(),
        Lines::Find { .. } => source_lines(&elf, &path, &addresses).into_iter(),
    };
    let site = |(name, symbol, offset): (String, &elf::Symbol, FileOffset)| Site {
        name,
        path: printable(path.as_os_str().as_encoded_bytes()),
        place: Place::User {
            file: file.clone(),
            address: symbol.start,
            offset,
            is_resolver: symbol.value.is_resolver,
        },
        source: sources.next().flatten(),
    };
    Ok(found.into_iter().map(site).collect())
}
