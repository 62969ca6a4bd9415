// SPDX-License-Identifier: GPL-2.0
//! A perf event and its ring buffer, for what the stock tool hides or cannot ask for.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use perf_event_open_sys::bindings::{self as abi, perf_event_attr, perf_event_mmap_page};
use rustix::mm::{mmap, munmap, MapFlags, ProtFlags};
use ustack_ktap::{Context, Outcome};

const PAGE: usize = 4096;
const DATA_BYTES: usize = 256 * PAGE;

/// An attribute that defers user stacks and has the sample layout that [`Ring`] reads.
pub fn deferring_attribute(kind: u32, config: u64, period: u64) -> perf_event_attr {
    let mut attribute = perf_event_attr {
        type_: kind,
        size: size_of::<perf_event_attr>() as u32,
        config,
        sample_type: u64::from(abi::PERF_SAMPLE_TID | abi::PERF_SAMPLE_CALLCHAIN),
        ..Default::default()
    };
    attribute.__bindgen_anon_1.sample_period = period;
    attribute.set_exclude_callchain_kernel(1);
    attribute.set_sample_id_all(1);
    attribute.set_defer_callchain(1);
    attribute.set_defer_output(1);
    // Linux 7.2 tells a CPU's event of no stack unless it has some other side-band flag.
    let release = rustix::system::uname();
    attribute.set_comm_exec(release.release().to_bytes().starts_with(b"7.2.").into());
    attribute
}

/// [`deferring_attribute`] for every hit of the tracepoint `system:name`.
pub fn tracepoint_attribute(name: &str) -> Outcome<perf_event_attr> {
    Ok(deferring_attribute(
        abi::PERF_TYPE_TRACEPOINT,
        crate::tracefs::event_id(name)?,
        1,
    ))
}

/// The same for a timer. Without `stacks` its samples have only ids.
pub fn timer_attribute(period_ns: u64, stacks: bool) -> perf_event_attr {
    let clock = abi::PERF_COUNT_SW_CPU_CLOCK.into();
    let mut attribute = deferring_attribute(abi::PERF_TYPE_SOFTWARE, clock, period_ns);
    if !stacks {
        attribute.sample_type = abi::PERF_SAMPLE_TID.into();
    }
    attribute
}

/// A record that concerns stacks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RingRecord {
    /// A sample has a cookie, or its frames inline, or neither.
    Sample {
        pid: u32,
        tid: u32,
        cookie: Option<u64>,
        frames: Vec<u64>,
    },
    /// The stack for a cookie. The thread is 0 without `sample_id_all`.
    Deferred {
        tid: u32,
        cookie: u64,
        frames: Vec<u64>,
    },
    /// The ring was full.
    Lost { tid: u32, records: u64 },
}

impl RingRecord {
    /// How many user frames it has.
    pub fn depth(&self) -> usize {
        match self {
            Self::Sample { frames, .. } | Self::Deferred { frames, .. } => frames.len(),
            Self::Lost { .. } => 0,
        }
    }
}

/// An open event with its ring.
pub struct Ring {
    event: OwnedFd,
    page: *mut perf_event_mmap_page,
    data_bytes: usize,
}

// SAFETY: the mapping belongs to this value alone, and to no thread in particular.
unsafe impl Send for Ring {}

impl Ring {
    /// `perf_event_open`: `tid` 0 is the caller and -1 everyone; `cpu` -1 is any.
    pub fn open(attribute: perf_event_attr, tid: i32, cpu: i32) -> Outcome<Self> {
        Self::of_size(attribute, tid, cpu, DATA_BYTES)
    }

    /// The same with a ring of another size than 1 MiB.
    pub fn of_size(
        mut attribute: perf_event_attr,
        tid: i32,
        cpu: i32,
        data_bytes: usize,
    ) -> Outcome<Self> {
        let flags = abi::PERF_FLAG_FD_CLOEXEC.into();
        // SAFETY: the attribute is valid for the call, and states its own size.
        let fd =
            unsafe { perf_event_open_sys::perf_event_open(&mut attribute, tid, cpu, -1, flags) };
        if fd < 0 {
            return Err(std::io::Error::last_os_error()).context("perf_event_open");
        }
        // SAFETY: the descriptor is new, and nothing else owns it.
        let event = unsafe { OwnedFd::from_raw_fd(fd) };
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, so no existing memory is replaced.
        let page = unsafe {
            mmap(
                std::ptr::null_mut(),
                PAGE + data_bytes,
                access,
                MapFlags::SHARED,
                &event,
                0,
            )
        };
        Ok(Self {
            page: page.context("mapping the ring")?.cast(),
            event,
            data_bytes,
        })
    }

    /// Limits a tracepoint to the hits that match. Earlier records are dropped.
    pub fn filter(&mut self, filter: &str) -> Outcome {
        let filter = std::ffi::CString::new(filter)?;
        // SAFETY: the descriptor is a perf event, and the kernel only reads the C string.
        let result = unsafe {
            perf_event_open_sys::ioctls::SET_FILTER(
                self.event.as_raw_fd(),
                filter.as_ptr().cast_mut(),
            )
        };
        if result < 0 {
            return Err(std::io::Error::last_os_error()).context("setting the filter");
        }
        self.drain().map(drop)
    }

    /// Takes the records written so far.
    pub fn drain(&mut self) -> Outcome<Vec<RingRecord>> {
        // SAFETY: the field is aligned, mapped while `self` lives, and shared only with the kernel.
        let head = unsafe { AtomicU64::from_ptr(&raw mut (*self.page).data_head) };
        // SAFETY: as for `head`.
        let tail = unsafe { AtomicU64::from_ptr(&raw mut (*self.page).data_tail) };
        let end = head.load(Ordering::Acquire);
        let word_at = |position: u64| {
            let word = self
                .page
                .wrapping_byte_add(PAGE + position as usize % self.data_bytes);
            // SAFETY: positions are multiples of 8 within the data area, and the kernel does not
            // write between tail and head.
            unsafe { word.cast::<u64>().read() }
        };
        let words: Vec<u64> = (tail.load(Ordering::Relaxed)..end)
            .step_by(8)
            .map(word_at)
            .collect();
        tail.store(end, Ordering::Release);

        let mut records = Vec::new();
        let mut rest = words.as_slice();
        while let Some(&header) = rest.first() {
            let (record, later) = rest
                .split_at_checked((header >> 48) as usize / 8)
                .context("record")?;
            records.extend(decode(
                header as u32,
                record.get(1..).context("record's size")?,
            )?);
            rest = later;
        }
        Ok(records)
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `open` made, and no reference into it is left.
        let _ = unsafe { munmap(self.page.cast(), PAGE + self.data_bytes) };
    }
}

fn decode(kind: u32, body: &[u64]) -> Outcome<Option<RingRecord>> {
    let tid_of = |ids: &u64| (ids >> 32) as u32;
    Ok(Some(match (kind, body) {
        (abi::PERF_RECORD_SAMPLE, [ids, _, .., abi::PERF_CONTEXT_USER_DEFERRED, cookie]) => {
            RingRecord::Sample {
                pid: *ids as u32,
                tid: tid_of(ids),
                cookie: Some(*cookie),
                frames: Vec::new(),
            }
        }
        (abi::PERF_RECORD_SAMPLE, [ids, chain @ ..]) => {
            let user = chain
                .iter()
                .skip_while(|&&entry| entry != abi::PERF_CONTEXT_USER);
            RingRecord::Sample {
                pid: *ids as u32,
                tid: tid_of(ids),
                cookie: None,
                frames: user.skip(1).copied().collect(),
            }
        }
        (abi::PERF_RECORD_CALLCHAIN_DEFERRED, [cookie, count, rest @ ..]) => {
            let (frames, ids) = rest.split_at_checked(*count as usize).context("frames")?;
            ustack_ktap::ensure!(
                ids.len() <= 1,
                "{count} frames in a deferred record: {rest:x?}"
            );
            RingRecord::Deferred {
                tid: ids.first().map_or(0, tid_of),
                cookie: *cookie,
                frames: frames.to_vec(),
            }
        }
        (abi::PERF_RECORD_LOST, [_, records, ids]) => RingRecord::Lost {
            tid: tid_of(ids),
            records: *records,
        },
        _ => return Ok(None),
    }))
}
