// SPDX-License-Identifier: MIT
//! The kernel's records.

use std::ops::Range;

use crate::address::{Mapping, RuntimeAddress};
use crate::bytes::Bytes;
use crate::code::Identity;

pub const HEADER_BYTES: usize = 8;

pub struct Header {
    pub kind: u32,
    pub misc: u16,
    /// Includes the header.
    pub size: usize,
}

impl Header {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut bytes = Bytes(bytes);
        let (kind, misc, size) = (bytes.u32()?, bytes.u16()?, bytes.u16()?.into());
        (size >= HEADER_BYTES).then_some(Self { kind, misc, size })
    }
}

pub enum Record<'a> {
    Sample(Sample<'a>),
    UserStack {
        origin: Origin,
        cookie: u64,
        frames: &'a [u8],
    },
    Mmap(Mmap<'a>),
    Comm {
        pid: u32,
        tid: u32,
        name: &'a [u8],
        exec: bool,
    },
    Fork {
        pid: u32,
        tid: u32,
        parent_pid: u32,
        parent_tid: u32,
    },
    Exit {
        pid: u32,
        tid: u32,
    },
    Switch {
        origin: Origin,
        out: bool,
        preempted: bool,
    },
    Cgroup {
        id: u64,
        path: &'a [u8],
    },
    Lost(u64),
    Other,
}

/// Who made a record, and when.
#[derive(Clone, Copy, Debug, Default)]
pub struct Origin {
    pub pid: u32,
    pub tid: u32,
    pub cpu: u32,
    pub time: u64,
}

#[derive(Default)]
pub struct Sample<'a> {
    pub origin: Origin,
    pub ip: Option<RuntimeAddress>,
    pub in_user_mode: bool,
    pub chain: Chain<'a>,
    pub raw: &'a [u8],
    pub cgroup: u64,
}

/// A call chain, split at its context markers. Frames are 64-bit words, innermost first.
#[derive(Default)]
pub struct Chain<'a> {
    pub kernel: &'a [u8],
    pub user: &'a [u8],
    pub cookie: Option<u64>,
}

pub struct Mmap<'a> {
    pub pid: u32,
    pub in_kernel: bool,
    pub mapping: Mapping,
    pub identity: Identity,
    pub path: &'a [u8],
}

/// A [`Record`], or more than one can hold.
pub(crate) enum Parsed<'a> {
    Record(Record<'a>),
    Sample(Sample<'a>, Details<'a>),
    LostSamples(u64),
    Throttle,
    /// Code that the kernel generated, or without a name, freed.
    KernelSymbol(Range<RuntimeAddress>, Option<&'a [u8]>),
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Details<'a> {
    /// The number of events that the sample stands for.
    pub period: Option<u64>,
    /// The readings of the sampled event's group, and the words that each takes.
    pub readings: (&'a [u8], usize),
    /// The distance in words from a reading's value to its id, if it has one.
    pub id_at: Option<usize>,
    /// The address is a virtual machine's.
    pub in_guest: bool,
    /// The task has a user stack, but it never came.
    pub lacks_user_stack: bool,
}

impl Details<'_> {
    /// The id and the running count of each event that was read.
    pub fn counts(&self) -> impl Iterator<Item = (u64, u64)> + '_ {
        let (bytes, words) = self.readings;
        bytes.chunks_exact(8 * words.max(1)).filter_map(|reading| {
            Some((
                Bytes(reading).at(8 * self.id_at?).u64()?,
                Bytes(reading).u64()?,
            ))
        })
    }
}
