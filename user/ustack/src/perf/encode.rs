// SPDX-License-Identifier: MIT
//! Makes the records that the kernel would have made, had the recording started earlier.
//!
//! They have the fields that all of a recorder's events share: id, address, task, time and CPU.

use perf_event_open_sys::bindings as sys;

use super::record::{Layout, Mmap, Origin, HEADER_BYTES};
use crate::code::Identity;

pub const RECORD_END_OF_ROUND: u32 = 68;

pub fn words(words: impl IntoIterator<Item = u64>) -> Vec<u8> {
    words.into_iter().flat_map(u64::to_le_bytes).collect()
}

/// With a NUL, and up to a whole word.
pub fn padded(text: &[u8]) -> Vec<u8> {
    let mut text = text.to_vec();
    text.resize((text.len() + 1).next_multiple_of(8), 0);
    text
}

pub fn record(kind: u32, misc: u32, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    let size = (HEADER_BYTES + body.len()) as u64;
    [
        words([u64::from(kind) | u64::from(misc) << 32 | size << 48]),
        body,
    ]
    .concat()
}

fn task(origin: Origin) -> u64 {
    u64::from(origin.pid) | u64::from(origin.tid) << 32
}

/// Makes records for the event with this id.
#[derive(Clone, Copy)]
pub struct Encoder(pub u64);

impl Encoder {
    fn side_band(self, kind: u32, misc: u32, origin: Origin, body: &[&[u8]]) -> Vec<u8> {
        let trailer = words([task(origin), origin.time, origin.cpu.into(), self.0]);
        record(kind, misc, &[&body.concat(), &trailer])
    }

    pub fn comm(self, pid: u32, tid: u32, name: &[u8]) -> Vec<u8> {
        let origin = Origin {
            pid,
            tid,
            ..Origin::default()
        };
        self.side_band(
            sys::PERF_RECORD_COMM,
            0,
            origin,
            &[&words([task(origin)]), &padded(name)],
        )
    }

    pub fn cgroup(self, id: u64, path: &str) -> Vec<u8> {
        let body = [&words([id])[..], &padded(path.as_bytes())];
        self.side_band(sys::PERF_RECORD_CGROUP, 0, Origin::default(), &body)
    }

    pub fn mmap(self, mmap: &Mmap) -> Vec<u8> {
        let origin = Origin {
            pid: mmap.pid,
            tid: mmap.pid,
            ..Origin::default()
        };
        let place = mmap.mapping;
        let place = words([
            task(origin),
            place.start.0,
            place.end.0 - place.start.0,
            place.offset.0,
        ]);
        if mmap.in_kernel {
            let body = [&place[..], &padded(mmap.path)];
            return self.side_band(
                sys::PERF_RECORD_MMAP,
                sys::PERF_RECORD_MISC_KERNEL,
                origin,
                &body,
            );
        }
        let inode = match mmap.identity {
            Identity::Inode { number, .. } => number,
            _ => 0,
        };
        let rights = (libc::PROT_READ | libc::PROT_EXEC) as u64 | (libc::MAP_PRIVATE as u64) << 32;
        let path = if mmap.path.is_empty() {
            b"//anon"
        } else {
            mmap.path
        };
        let body = [&place[..], &words([0, inode, 0, rights]), &padded(path)];
        self.side_band(
            sys::PERF_RECORD_MMAP2,
            sys::PERF_RECORD_MISC_USER,
            origin,
            &body,
        )
    }

    /// The sample and the record with which a thread leaves its CPU: to sleep in `stack`, or else
    /// because it is preempted.
    pub fn leave_cpu(self, origin: Origin, layout: Layout, stack: Option<&[u64]>) -> [Vec<u8>; 2] {
        let (user, reason) = stack.map_or(
            (&[][..], sys::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT),
            |user| (user, 0),
        );
        let ip = user.first().copied().unwrap_or(0);
        let mut fields = vec![self.0, ip, task(origin), origin.time, origin.cpu.into()];
        fields.extend(layout.has(sys::PERF_SAMPLE_PERIOD).then_some(1));
        fields.extend([user.len() as u64 + 1, sys::PERF_CONTEXT_USER]);
        fields.extend(user);
        fields.extend(layout.has(sys::PERF_SAMPLE_CGROUP).then_some(0));
        let mode = if ip == 0 {
            sys::PERF_RECORD_MISC_KERNEL
        } else {
            sys::PERF_RECORD_MISC_USER
        };
        [
            record(sys::PERF_RECORD_SAMPLE, mode, &[&words(fields)]),
            self.side_band(
                sys::PERF_RECORD_SWITCH,
                sys::PERF_RECORD_MISC_SWITCH_OUT | reason,
                origin,
                &[],
            ),
        ]
    }

    /// The last record. Its time tells a reader how long the waits that are still open lasted.
    pub fn end(self, time: u64, lost: u64) -> Vec<u8> {
        let origin = Origin {
            time,
            ..Origin::default()
        };
        self.side_band(sys::PERF_RECORD_LOST_SAMPLES, 0, origin, &[&words([lost])])
    }
}
