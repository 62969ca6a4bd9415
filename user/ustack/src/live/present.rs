// SPDX-License-Identifier: MIT
//! The records that would have led to the state in which a recording finds the machine.

use std::fs;

use super::mapped_files;
use crate::address::{FileOffset, Mapping, RuntimeAddress};
use crate::code::{Identity, Kernel};
use crate::perf::encode::Encoder;
use crate::perf::record::Mmap;
use crate::procfs;

/// The names of its threads, and its code.
pub fn process(pid: u32, encoder: Encoder) -> Vec<Vec<u8>> {
    let comm = |tid| {
        let name = fs::read(format!("/proc/{pid}/task/{tid}/comm")).unwrap_or_default();
        encoder.comm(pid, tid, name.strip_suffix(b"\n").unwrap_or(&name))
    };
    let (_, maps) = procfs::maps_of(pid).unwrap_or_default();
    let code = mapped_files::of_maps(pid, &maps).map(|mmap| encoder.mmap(&mmap));
    procfs::threads_of(pid).map(comm).chain(code).collect()
}

/// The places of the kernel and its modules. There are none without the right to see addresses.
pub fn kernel(kernel: &Kernel, encoder: Encoder) -> Vec<Vec<u8>> {
    let record = |path: &str, start: u64, end: u64, offset| {
        let mmap = Mmap {
            pid: u32::MAX,
            in_kernel: true,
            mapping: Mapping {
                start: RuntimeAddress(start),
                end: RuntimeAddress(end),
                offset: FileOffset(offset),
            },
            identity: Identity::Unknown,
            path: path.as_bytes(),
        };
        (start != 0 && start < end).then(|| encoder.mmap(&mmap))
    };
    let symbols = kernel.symbols();
    let [start, end] =
        ["_text", "_etext"].map(|name| symbols.address_of(name).map_or(0, |at| at.0));
    let modules = fs::read_to_string("/proc/modules").unwrap_or_default();
    let module = |line: &str| {
        let fields: Vec<_> = line.split(' ').collect();
        let start = u64::from_str_radix(fields.get(5)?.strip_prefix("0x")?, 16).ok()?;
        Some((
            start,
            fields[1].parse::<u64>().ok()?,
            format!("[{}]", fields[0]),
        ))
    };
    let mut modules: Vec<_> = modules.lines().filter_map(module).collect();
    modules.sort();
    // A module's size includes its data, which is elsewhere.
    let limits = modules.iter().skip(1).map(|next| next.0).chain([u64::MAX]);
    let modules = modules
        .iter()
        .zip(limits)
        .filter_map(|((start, size, name), limit)| {
            record(name, *start, start.saturating_add(*size).min(limit), 0)
        });
    record("[kernel.kallsyms]_text", start, end, start)
        .into_iter()
        .chain(modules)
        .collect()
}
