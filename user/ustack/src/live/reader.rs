// SPDX-License-Identifier: MIT
//! The thread that empties the kernel's buffers and puts their records in time order.

use std::os::fd::OwnedFd;
use std::sync::mpsc::SyncSender;
use std::time::{Duration, Instant};

use perf_event_open_sys::bindings as sys;
use rustc_hash::FxHashSet;
use rustix::event::{poll, PollFd, PollFlags, Timespec};
use rustix::time::{clock_gettime, ClockId};

use super::counters::Counters;
use super::mapped_files::{MappedFiles, Opened};
use super::ring::Ring;
use super::syscall::BASE_LAYOUT;
use crate::bytes::Bytes;
use crate::perf::record::{Header, Record, HEADER_BYTES};
use crate::Stop;

const TICK: Duration = Duration::from_millis(100);
/// A record can be stamped this long before it shows in its buffer.
const DISORDER_NANOSECONDS: u64 = 100_000_000;
/// How long tasks get, after the last sample, to leave the kernel and deliver their stacks.
const STACK_GRACE: Duration = Duration::from_millis(100);

pub struct Entry {
    pub time: u64,
    pub event_id: u64,
    pub bytes: Box<[u8]>,
    /// For a mapping, the file that it maps.
    pub file: Option<Box<Opened>>,
}

impl Entry {
    /// Whether it would add time or events, and not only describe those that there are.
    fn counts(&self, sampled_ids: &FxHashSet<u64>) -> bool {
        Header::parse(&self.bytes).is_some_and(|header| match header.kind {
            sys::PERF_RECORD_SAMPLE => sampled_ids.contains(&self.event_id),
            sys::PERF_RECORD_SWITCH | sys::PERF_RECORD_SWITCH_CPU_WIDE | sys::PERF_RECORD_EXIT => {
                true
            }
            _ => false,
        })
    }
}

pub struct Ending {
    /// When sampling stopped.
    pub time: u64,
    pub lost: u64,
    pub missed_cpus: Vec<i32>,
}

pub struct Reader {
    pub counters: Counters,
    /// Those of the plan's events.
    pub sampled_ids: FxHashSet<u64>,
    pub rings: Vec<Ring>,
    pub files: MappedFiles,
    /// The recording ends when all of these processes have.
    pub exits: Option<Vec<OwnedFd>>,
    pub deadline: Option<Instant>,
    pub stop: Stop,
    pub sender: SyncSender<Vec<Entry>>,
    pub unsorted: Vec<Entry>,
}

/// In the clock of a recording.
pub fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

impl Reader {
    pub fn run(mut self) -> Ending {
        let start = Instant::now();
        let mut last_sent = start;
        while !self.stop.requested() && !self.all_exited() {
            let left = self
                .deadline
                .map_or(TICK, |end| end.saturating_duration_since(Instant::now()));
            if left.is_zero() {
                break;
            }
            self.wait(left.min(TICK));
            let settled = now().saturating_sub(DISORDER_NANOSECONDS);
            self.drain();
            if last_sent.elapsed() >= TICK / 2 {
                self.send_up_to(settled);
                last_sent = Instant::now();
            }
        }
        let missed_cpus = self.counters.missed_cpus(start);
        let time = now();
        self.counters.stop_sampling();
        self.drain();
        std::thread::sleep(STACK_GRACE);
        let ending = Ending {
            missed_cpus,
            time,
            lost: self.counters.stop(),
        };
        self.drain();
        // The run ends at one time for all: a wait that is open then counts up to there.
        self.unsorted
            .retain(|entry| entry.time <= time || !entry.counts(&self.sampled_ids));
        self.send_up_to(u64::MAX);
        ending
    }

    fn all_exited(&self) -> bool {
        self.exits.as_ref().is_some_and(Vec::is_empty)
    }

    fn wait(&mut self, timeout: Duration) {
        let exits = self
            .exits
            .iter()
            .flatten()
            .map(|exit| PollFd::new(exit, PollFlags::IN));
        let rings = self
            .rings
            .iter()
            .map(|ring| PollFd::new(&ring.event, PollFlags::IN));
        let mut all: Vec<_> = exits.chain(rings).collect();
        _ = poll(&mut all, Timespec::try_from(timeout).ok().as_ref());
        let ready: Vec<_> = all.iter().map(|one| !one.revents().is_empty()).collect();
        let mut ready = ready.into_iter();
        if let Some(exits) = &mut self.exits {
            exits.retain(|_| ready.next() == Some(false));
        }
    }

    fn drain(&mut self) {
        for ring in &mut self.rings {
            ring.drain(|bytes| self.unsorted.extend(entry(bytes, &mut self.files)));
        }
    }

    fn send_up_to(&mut self, time: u64) {
        self.unsorted.sort_by_key(|entry| entry.time);
        let settled = self.unsorted.partition_point(|entry| entry.time <= time);
        if settled != 0 {
            _ = self.sender.send(self.unsorted.drain(..settled).collect());
        }
    }
}

/// All events have the fields of [`BASE_LAYOUT`], so id and time are at fixed places.
pub fn entry(bytes: &[u8], files: &mut MappedFiles) -> Option<Entry> {
    let header = Header::parse(bytes)?;
    let (id_at, time_at) = match header.kind {
        sys::PERF_RECORD_SAMPLE => (HEADER_BYTES, HEADER_BYTES + 24),
        _ => (bytes.len().checked_sub(8)?, bytes.len().checked_sub(24)?),
    };
    let mut file = None;
    // Files are opened here and now, before a short-lived process can take them away.
    if header.kind == sys::PERF_RECORD_MMAP2 {
        if let Record::Mmap(mmap) =
            BASE_LAYOUT.parse(header.kind, header.misc, &bytes[HEADER_BYTES..])?
        {
            file = files.open(&mmap).map(Box::new);
        }
    }
    let word = |at| Bytes(bytes).at(at).u64();
    Some(Entry {
        time: word(time_at)?,
        event_id: word(id_at)?,
        bytes: bytes.into(),
        file,
    })
}
