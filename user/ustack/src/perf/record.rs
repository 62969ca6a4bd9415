// SPDX-License-Identifier: MIT
//! Parses the kernel's records, as `perf_event_open(2)` lays them out.

use perf_event_open_sys::bindings as sys;

pub use super::types::*;
use crate::address::{FileOffset, Mapping, RuntimeAddress};
use crate::bytes::{words, Bytes};
use crate::code::Identity;

/// In a sample's register ABI: vector registers follow the others.
const REGISTERS_ABI_SIMD: u64 = 1 << 2;
/// Marks samples that perf's own filter dropped, as it was asked to.
const MISC_LOST_SAMPLES_BPF: u16 = 1 << 15;

/// What a file of ours has for a user stack that never came.
pub(super) const NO_STACK: [u8; 8] = [0; 8];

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
        Some(match self.parse_fully(kind, misc, body)? {
            Parsed::Record(record) => record,
            Parsed::Sample(sample, _) => Record::Sample(sample),
            _ => Record::Other,
        })
    }

    pub(crate) fn parse_fully<'a>(
        &self,
        kind: u32,
        misc: u16,
        body: &'a [u8],
    ) -> Option<Parsed<'a>> {
        let mut bytes = Bytes(body);
        Some(match kind {
            sys::PERF_RECORD_SAMPLE => self.sample(misc.into(), bytes)?,
            sys::PERF_RECORD_LOST_SAMPLES if misc & MISC_LOST_SAMPLES_BPF == 0 => {
                Parsed::LostSamples(bytes.u64()?)
            }
            sys::PERF_RECORD_THROTTLE => Parsed::Throttle,
            sys::PERF_RECORD_KSYMBOL => {
                let (start, length, _kind, flags) =
                    (bytes.u64()?, bytes.u32()?, bytes.u16()?, bytes.u16()?);
                let is_freed = u32::from(flags) & sys::PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER != 0;
                let range =
                    RuntimeAddress(start)..RuntimeAddress(start.saturating_add(length.into()));
                Parsed::KernelSymbol(range, (!is_freed).then(|| bytes.string()))
            }
            _ => Parsed::Record(self.side_band(kind, misc.into(), bytes)?),
        })
    }

    fn side_band<'a>(&self, kind: u32, misc: u32, mut bytes: Bytes<'a>) -> Option<Record<'a>> {
        Some(match kind {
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

    fn sample<'a>(&self, misc: u32, mut bytes: Bytes<'a>) -> Option<Parsed<'a>> {
        self.word_if(sys::PERF_SAMPLE_IDENTIFIER, &mut bytes)?;
        let ip = self.word_if(sys::PERF_SAMPLE_IP, &mut bytes)?;
        let mut sample = Sample {
            ip: (ip != 0).then_some(RuntimeAddress(ip)),
            in_user_mode: misc & sys::PERF_RECORD_MISC_CPUMODE_MASK == sys::PERF_RECORD_MISC_USER,
            origin: self.origin(&mut bytes, true)?,
            ..Sample::default()
        };
        let period = self.word_if(sys::PERF_SAMPLE_PERIOD, &mut bytes)?;
        let mut details = Details {
            period: self.has(sys::PERF_SAMPLE_PERIOD).then_some(period),
            in_guest: matches!(
                misc & sys::PERF_RECORD_MISC_CPUMODE_MASK,
                sys::PERF_RECORD_MISC_GUEST_KERNEL | sys::PERF_RECORD_MISC_GUEST_USER
            ),
            ..Details::default()
        };
        if self.has(sys::PERF_SAMPLE_READ) {
            self.readings(&mut bytes, &mut details)?;
        }
        let depth = self.word_if(sys::PERF_SAMPLE_CALLCHAIN, &mut bytes)?;
        sample.chain = Chain::split(bytes.words(depth)?);
        if sample.chain.user == NO_STACK {
            (sample.chain.user, details.lacks_user_stack) = (&[], true);
        }
        if self.has(sys::PERF_SAMPLE_RAW) {
            let size = bytes.u32()?;
            sample.raw = bytes.take(size.into())?;
        }
        if self.has(sys::PERF_SAMPLE_CGROUP) {
            self.skip_to_cgroup(&mut bytes)?;
            sample.cgroup = bytes.u64()?;
        }
        Some(Parsed::Sample(sample, details))
    }

    fn readings<'a>(&self, bytes: &mut Bytes<'a>, details: &mut Details<'a>) -> Option<()> {
        let count = |bits: u32| (self.read_format & u64::from(bits)).count_ones() as usize;
        let mut times =
            count(sys::PERF_FORMAT_TOTAL_TIME_ENABLED | sys::PERF_FORMAT_TOTAL_TIME_RUNNING);
        let mut members = 1;
        // A group has its times before all values; a lone event has them between value and id.
        if count(sys::PERF_FORMAT_GROUP) == 1 {
            members = bytes.u64()?;
            bytes.words(std::mem::take(&mut times) as u64)?;
        }
        let words = 1 + times + count(sys::PERF_FORMAT_ID | sys::PERF_FORMAT_LOST);
        details.readings = (bytes.words(members.checked_mul(words as u64)?)?, words);
        details.id_at = (count(sys::PERF_FORMAT_ID) == 1).then_some(1 + times);
        Some(())
    }

    fn skip_registers(&self, field: u32, mask: u64, bytes: &mut Bytes) -> Option<()> {
        let abi = self.word_if(field, bytes)?;
        if abi != 0 {
            bytes.words(mask.count_ones().into())?;
        }
        if abi & REGISTERS_ABI_SIMD != 0 {
            let vectors = bytes.u64()?.checked_mul(bytes.u64()?)?;
            let predicates = bytes.u64()?.checked_mul(bytes.u64()?)?;
            bytes.words(vectors.checked_add(predicates)?)?;
        }
        Some(())
    }

    fn skip_to_cgroup(&self, bytes: &mut Bytes) -> Option<()> {
        if self.has(sys::PERF_SAMPLE_BRANCH_STACK) {
            let one_if = |bit: u32| u64::from(self.branch_sample_type & u64::from(bit) != 0);
            let branches = bytes.u64()?;
            bytes.words(one_if(sys::PERF_SAMPLE_BRANCH_HW_INDEX))?;
            bytes.words(branches.checked_mul(3 + one_if(sys::PERF_SAMPLE_BRANCH_COUNTERS))?)?;
        }
        self.skip_registers(sys::PERF_SAMPLE_REGS_USER, self.user_registers, bytes)?;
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
        self.skip_registers(sys::PERF_SAMPLE_REGS_INTR, self.interrupt_registers, bytes)?;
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
