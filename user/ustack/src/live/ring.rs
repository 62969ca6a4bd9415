// SPDX-License-Identifier: MIT
//! A perf ring buffer.

use std::os::fd::OwnedFd;
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering};

use perf_event_open_sys::bindings::perf_event_mmap_page;
use rustix::mm::{self, MapFlags, ProtFlags};

use crate::perf::record::Header;

/// # Invariants
///
/// `control` points to a shared mapping of one control page and then `size` bytes of data.
pub struct Ring {
    pub event: OwnedFd,
    control: *mut perf_event_mmap_page,
    size: usize,
    copy: Vec<u8>,
}

// SAFETY: the mapping belongs to the `Ring` alone, and to no particular thread.
unsafe impl Send for Ring {}

impl Ring {
    pub fn map(event: OwnedFd, pages: usize) -> rustix::io::Result<Self> {
        let page = rustix::param::page_size();
        let size = pages
            .checked_mul(page)
            .filter(|size| *size < usize::MAX / 2)
            .ok_or(rustix::io::Errno::NOMEM)?;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks the address, so no existing memory is replaced.
        let control = unsafe {
            mm::mmap(
                ptr::null_mut(),
                page + size,
                access,
                MapFlags::SHARED,
                &event,
                0,
            )
        }?;
        Ok(Self {
            event,
            control: control.cast(),
            size,
            copy: Vec::new(),
        })
    }

    /// Calls `each` with every record that is ready, header included.
    pub fn drain(&mut self, mut each: impl FnMut(&[u8])) {
        // SAFETY: the control page is mapped, both fields are 8-byte aligned in it, and the
        // kernel accesses them atomically.
        let (head, tail) = unsafe {
            (
                AtomicU64::from_ptr(&raw mut (*self.control).data_head),
                AtomicU64::from_ptr(&raw mut (*self.control).data_tail),
            )
        };
        let (start, end) = (tail.load(Ordering::Relaxed), head.load(Ordering::Acquire));
        let length = end.wrapping_sub(start).min(self.size as u64) as usize;
        let offset = (start % self.size as u64) as usize;
        let before_wrap = length.min(self.size - offset);
        self.copy.clear();
        for (offset, length) in [(offset, before_wrap), (0, length - before_wrap)] {
            let part = self
                .control
                .cast::<u8>()
                .wrapping_add(rustix::param::page_size() + offset);
            // SAFETY: the part lies in the data area, between tail and head, where the kernel
            // does not write until the tail moves.
            self.copy
                .extend(unsafe { std::slice::from_raw_parts(part, length) });
        }
        tail.store(end, Ordering::Release);

        let mut rest = &self.copy[..];
        while let Some(record) =
            Header::parse(rest).and_then(|header| rest.split_off(..header.size))
        {
            each(record);
        }
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `map` made, and no reference into it is left.
        _ = unsafe { mm::munmap(self.control.cast(), rustix::param::page_size() + self.size) };
    }
}
