// SPDX-License-Identifier: MIT
//! The sections of a `perf.data` that describe its events and its machine.

use std::fs;

use perf_event_open_sys::bindings::{self as sys, perf_event_attr as Attr};

use super::encode::{self, padded, words};
use super::journal::ATTRIBUTE_BYTES;
use crate::code::kernel::running_build_id;
use crate::live::tracefs::Tracefs;
use crate::Session;

pub const TRACING_DATA: u64 = 1;
pub const BUILD_ID: u64 = 2;
const HOST_NAME: u64 = 3;
pub const RELEASE: u64 = 4;
const ARCHITECTURE: u64 = 6;
const CPU_COUNT: u64 = 7;
const COMMAND_LINE: u64 = 11;
pub const EVENT_NAMES: u64 = 12;
/// In a build ID's record: the byte after the ID has its length.
pub const MISC_BUILD_ID_SIZE: u16 = 1 << 15;

pub(super) fn attribute_bytes(attr: &Attr) -> [u8; ATTRIBUTE_BYTES] {
    let mut attr = *attr;
    attr.size = ATTRIBUTE_BYTES as u32;
    // SAFETY: an `Attr` is longer than the array, and is all integers with no padding between.
    unsafe { std::mem::transmute_copy(&attr) }
}

fn count(number: usize) -> Vec<u8> {
    (number as u32).to_le_bytes().into()
}

fn string(text: &[u8]) -> Vec<u8> {
    let text = padded(text);
    [count(text.len()), text].concat()
}

/// Each feature's number and its data, in the order of their numbers.
pub(super) fn all(events: &[(Attr, Vec<u64>)], session: &Session) -> Vec<(u64, Vec<u8>)> {
    let system = rustix::system::uname();
    let arguments: Vec<_> = std::env::args_os()
        .map(|word| string(word.as_encoded_bytes()))
        .collect();
    let mut names = [count(events.len()), count(ATTRIBUTE_BYTES)].concat();
    for ((attr, ids), event) in events.iter().zip(&session.events) {
        names.extend(attribute_bytes(attr));
        names.extend(
            [
                count(ids.len()),
                string(event.name.as_bytes()),
                words(ids.iter().copied()),
            ]
            .concat(),
        );
    }
    let cpus = |list: &str| {
        let list = fs::read_to_string(format!("/sys/devices/system/cpu/{list}"));
        count(
            list.ok()
                .and_then(|list| crate::text::number_list(&list))
                .map_or(1, |all| all.len()),
        )
    };
    let mut features = vec![
        (TRACING_DATA, tracing_data(session, events.len())),
        (BUILD_ID, build_ids(session)),
        (HOST_NAME, string(system.nodename().to_bytes())),
        (RELEASE, string(system.release().to_bytes())),
        (ARCHITECTURE, string(system.machine().to_bytes())),
        (CPU_COUNT, [cpus("present"), cpus("online")].concat()),
        (
            COMMAND_LINE,
            [count(arguments.len()), arguments.concat()].concat(),
        ),
        (EVENT_NAMES, names),
    ];
    features.retain(|(_, data)| !data.is_empty());
    features
}

/// Those of the kernel, and of the files that were sampled.
fn build_ids(session: &Session) -> Vec<u8> {
    let modules = &session.tables.modules;
    let user = session
        .tables
        .sampled_modules()
        .into_iter()
        .filter_map(|module| {
            let id = modules.elf(module)?.build_id.clone()?;
            Some((sys::PERF_RECORD_MISC_USER, modules.raw_path(module), id))
        });
    let kernel =
        running_build_id().map(|id| (sys::PERF_RECORD_MISC_KERNEL, &b"[kernel.kallsyms]"[..], id));
    let entry = |(mode, path, mut id): (u32, &[u8], Vec<u8>)| {
        let length = count(id.len().min(20));
        id.resize(20, 0);
        // The machine's own files have the pid -1.
        let parts = [&[0xff; 4][..], &id, &length, &padded(path)];
        encode::record(0, mode | u32::from(MISC_BUILD_ID_SIZE), &parts)
    };
    kernel.into_iter().chain(user).flat_map(entry).collect()
}

/// The formats of the tracepoints among the first `events`, as `trace-cmd.dat(5)` lays them out.
fn tracing_data(session: &Session, events: usize) -> Vec<u8> {
    let sized = |text: &[u8]| [&words([text.len() as u64]), text].concat();
    let system = |event: &crate::session::Event| {
        let (name, format) = (event.name.split(':').next()?, event.format.as_ref()?);
        Some(
            [
                name.as_bytes(),
                b"\0",
                &count(1),
                &sized(format.text.as_bytes()),
            ]
            .concat(),
        )
    };
    let systems: Vec<_> = session
        .events
        .iter()
        .take(events)
        .filter_map(system)
        .collect();
    if systems.is_empty() {
        return Vec::new();
    }
    // The version, little-endian, and the size of the kernel's `long`.
    let mut data = b"\x17\x08\x44tracing0.6\0\0\x08".to_vec();
    data.extend(count(rustix::param::page_size()));
    for name in ["header_page", "header_event"] {
        let text = Tracefs::find()
            .ok()
            .and_then(|tracefs| fs::read(tracefs.root.join("events").join(name)).ok());
        data.extend([name.as_bytes(), b"\0", &sized(&text.unwrap_or_default())].concat());
    }
    // There are none of ftrace's own events, and after the systems no symbols, strings or tasks.
    data.extend(
        [
            count(0),
            count(systems.len()),
            systems.concat(),
            count(0),
            count(0),
            sized(&[]),
        ]
        .concat(),
    );
    data
}
