// SPDX-License-Identifier: MIT
//! Parses the kernel's records, as `perf_event_open(2)` lays them out.

use perf_event_open_sys::bindings as sys;

use super::bytes::{words, Bytes};
use crate::address::{FileOffset, Mapping, RuntimeAddress};
use crate::symbols::Identity;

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

/// The parts of an event's attributes that decide what its records hold.
#[derive(Clone, Copy, Debug, Default)]
pub struct Layout {
    pub sample_type: u64,
    pub read_format: u64,
    pub branch_sample_type: u64,
    pub user_registers: u64,
    pub interrupt_registers: u64,
    pub sample_id_all: bool,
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

impl<'a> Chain<'a> {
    fn split(mut rest: &'a [u8]) -> Self {
        let mut chain = Self::default();
        let mut context = sys::PERF_CONTEXT_USER;
        loop {
            let count = words(rest)
                .take_while(|&word| word < sys::PERF_CONTEXT_MAX)
                .count();
            let (frames, after) = rest.split_at(count * 8);
            match context {
                sys::PERF_CONTEXT_KERNEL => chain.kernel = frames,
                sys::PERF_CONTEXT_USER => chain.user = frames,
                _ => {}
            }
            let mut after = Bytes(after);
            let Some(marker) = after.u64() else {
                return chain;
            };
            if marker == sys::PERF_CONTEXT_USER_DEFERRED {
                chain.cookie = after.u64();
            }
            (context, rest) = (marker, after.0);
        }
    }
}

impl Layout {
    pub fn has(&self, field: impl Into<u64>) -> bool {
        self.sample_type & field.into() != 0
    }

    /// `body` follows the header. `None` means that the record is malformed.
    pub fn parse<'a>(&self, kind: u32, misc: u16, body: &'a [u8]) -> Option<Record<'a>> {
        let mut bytes = Bytes(body);
        let misc = u32::from(misc);
        Some(match kind {
            sys::PERF_RECORD_SAMPLE => Record::Sample(self.sample(misc, bytes)?),
            sys::PERF_RECORD_CALLCHAIN_DEFERRED => {
                let (cookie, count) = (bytes.u64()?, bytes.u64()?);
                let frames = Chain::split(bytes.words(count)?).user;
                Record::UserStack {
                    origin: self.trailer(bytes)?,
                    cookie,
                    frames,
                }
            }
            sys::PERF_RECORD_MMAP | sys::PERF_RECORD_MMAP2 => {
                Record::Mmap(mmap(kind, misc, bytes)?)
            }
            sys::PERF_RECORD_COMM => Record::Comm {
                pid: bytes.u32()?,
                tid: bytes.u32()?,
                name: bytes.string(),
                exec: misc & sys::PERF_RECORD_MISC_COMM_EXEC != 0,
            },
            sys::PERF_RECORD_FORK => Record::Fork {
                pid: bytes.u32()?,
                parent_pid: bytes.u32()?,
                tid: bytes.u32()?,
                parent_tid: bytes.u32()?,
            },
            sys::PERF_RECORD_EXIT => Record::Exit {
                pid: bytes.u32()?,
                tid: bytes.at(4).u32()?,
            },
            sys::PERF_RECORD_SWITCH | sys::PERF_RECORD_SWITCH_CPU_WIDE => Record::Switch {
                origin: self.trailer(bytes.at(if kind == sys::PERF_RECORD_SWITCH {
                    0
                } else {
                    8
                }))?,
                out: misc & sys::PERF_RECORD_MISC_SWITCH_OUT != 0,
                preempted: misc & sys::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT != 0,
            },
            sys::PERF_RECORD_CGROUP => Record::Cgroup {
                id: bytes.u64()?,
                path: bytes.string(),
            },
            sys::PERF_RECORD_LOST => Record::Lost(bytes.at(8).u64()?),
            _ => Record::Other,
        })
    }

    fn word_if(&self, field: impl Into<u64>, bytes: &mut Bytes) -> Option<u64> {
        if self.has(field) {
            bytes.u64()
        } else {
            Some(0)
        }
    }

    fn trailer(&self, mut bytes: Bytes) -> Option<Origin> {
        self.sample_id_all.then_some(())?;
        self.origin(&mut bytes, false)
    }

    fn origin(&self, bytes: &mut Bytes, in_sample: bool) -> Option<Origin> {
        let task = self.word_if(sys::PERF_SAMPLE_TID, bytes)?;
        let time = self.word_if(sys::PERF_SAMPLE_TIME, bytes)?;
        if in_sample {
            self.word_if(sys::PERF_SAMPLE_ADDR, bytes)?;
        }
        self.word_if(sys::PERF_SAMPLE_ID, bytes)?;
        self.word_if(sys::PERF_SAMPLE_STREAM_ID, bytes)?;
        let cpu = self.word_if(sys::PERF_SAMPLE_CPU, bytes)? as u32;
        Some(Origin {
            pid: task as u32,
            tid: (task >> 32) as u32,
            cpu,
            time,
        })
    }

    fn sample<'a>(&self, misc: u32, mut bytes: Bytes<'a>) -> Option<Sample<'a>> {
        self.word_if(sys::PERF_SAMPLE_IDENTIFIER, &mut bytes)?;
        let ip = self.word_if(sys::PERF_SAMPLE_IP, &mut bytes)?;
        let mut sample = Sample {
            ip: (ip != 0).then_some(RuntimeAddress(ip)),
            in_user_mode: misc & sys::PERF_RECORD_MISC_CPUMODE_MASK == sys::PERF_RECORD_MISC_USER,
            origin: self.origin(&mut bytes, true)?,
            ..Sample::default()
        };
        self.word_if(sys::PERF_SAMPLE_PERIOD, &mut bytes)?;
        if self.has(sys::PERF_SAMPLE_READ) {
            self.skip_counters(&mut bytes)?;
        }
        let depth = self.word_if(sys::PERF_SAMPLE_CALLCHAIN, &mut bytes)?;
        sample.chain = Chain::split(bytes.words(depth)?);
        if self.has(sys::PERF_SAMPLE_RAW) {
            let size = bytes.u32()?;
            sample.raw = bytes.take(size.into())?;
        }
        if self.has(sys::PERF_SAMPLE_CGROUP) {
            self.skip_to_cgroup(&mut bytes)?;
            sample.cgroup = bytes.u64()?;
        }
        Some(sample)
    }

    fn skip_counters(&self, bytes: &mut Bytes) -> Option<()> {
        let count = |bits: u32| u64::from((self.read_format & u64::from(bits)).count_ones());
        let members = if count(sys::PERF_FORMAT_GROUP) == 1 {
            bytes.u64()?
        } else {
            1
        };
        bytes.words(count(
            sys::PERF_FORMAT_TOTAL_TIME_ENABLED | sys::PERF_FORMAT_TOTAL_TIME_RUNNING,
        ))?;
        bytes
            .words(members.checked_mul(1 + count(sys::PERF_FORMAT_ID | sys::PERF_FORMAT_LOST))?)?;
        Some(())
    }

    fn skip_to_cgroup(&self, bytes: &mut Bytes) -> Option<()> {
        if self.has(sys::PERF_SAMPLE_BRANCH_STACK) {
            let one_if = |bit: u32| u64::from(self.branch_sample_type & u64::from(bit) != 0);
            let branches = bytes.u64()?;
            bytes.words(one_if(sys::PERF_SAMPLE_BRANCH_HW_INDEX))?;
            bytes.words(branches.checked_mul(3 + one_if(sys::PERF_SAMPLE_BRANCH_COUNTERS))?)?;
        }
        if self.word_if(sys::PERF_SAMPLE_REGS_USER, bytes)? != 0 {
            bytes.words(self.user_registers.count_ones().into())?;
        }
        let stack_bytes = self.word_if(sys::PERF_SAMPLE_STACK_USER, bytes)?;
        if stack_bytes != 0 {
            bytes.take(stack_bytes.checked_add(8)?)?;
        }
        self.word_if(
            sys::PERF_SAMPLE_WEIGHT | sys::PERF_SAMPLE_WEIGHT_STRUCT,
            bytes,
        )?;
        self.word_if(sys::PERF_SAMPLE_DATA_SRC, bytes)?;
        self.word_if(sys::PERF_SAMPLE_TRANSACTION, bytes)?;
        if self.word_if(sys::PERF_SAMPLE_REGS_INTR, bytes)? != 0 {
            bytes.words(self.interrupt_registers.count_ones().into())?;
        }
        self.word_if(sys::PERF_SAMPLE_PHYS_ADDR, bytes).map(drop)
    }
}

fn mmap(kind: u32, misc: u32, mut bytes: Bytes) -> Option<Mmap> {
    let (pid, _tid) = (bytes.u32()?, bytes.u32()?);
    let (start, length, offset) = (bytes.u64()?, bytes.u64()?, bytes.u64()?);
    let mut identity = Identity::Unknown;
    if kind == sys::PERF_RECORD_MMAP2 {
        let file = Bytes(bytes.take(32)?);
        identity = if misc & sys::PERF_RECORD_MISC_MMAP_BUILD_ID != 0 {
            Identity::from_build_id(file.at(4).take(file.0[0].min(20).into())?)
        } else {
            Identity::from_inode(file.at(8).u64()?)
        };
    }
    Some(Mmap {
        pid,
        in_kernel: misc & sys::PERF_RECORD_MISC_CPUMODE_MASK == sys::PERF_RECORD_MISC_KERNEL,
        mapping: Mapping {
            start: RuntimeAddress(start),
            end: RuntimeAddress(start.saturating_add(length)),
            offset: FileOffset(offset),
        },
        identity,
        path: bytes.string(),
    })
}
