// SPDX-License-Identifier: GPL-2.0
//! Memory behind a userfaultfd that nobody serves: whatever touches it waits.

use std::ffi::c_void;
use std::os::fd::OwnedFd;

use rustix::ioctl::{ioctl, opcode, Opcode, Updater};
use rustix::mm::{mmap_anonymous, munmap, userfaultfd, MapFlags, ProtFlags, UserfaultfdFlags};
use ustack_ktap::{Context, Outcome};

// From linux/userfaultfd.h. Both structures are plain 64-bit words.
const API_VERSION: u64 = 0xaa;
const MODE_MISSING: u64 = 1;
const UFFDIO_API: Opcode = opcode::read_write::<[u64; 3]>(0xaa, 0x3f);
const UFFDIO_REGISTER: Opcode = opcode::read_write::<[u64; 4]>(0xaa, 0);
const MESSAGE_BYTES: usize = 32;

/// The region. Dropping it wakes whoever waits.
pub struct Unserved {
    faults: OwnedFd,
    start: usize,
    bytes: usize,
}

impl Unserved {
    /// Maps `bytes` of it, a multiple of the page size.
    pub fn new(bytes: usize) -> Outcome<Self> {
        // SAFETY: the descriptor is used only for the new mapping below, which holds no value.
        let faults = unsafe { userfaultfd(UserfaultfdFlags::CLOEXEC | UserfaultfdFlags::NONBLOCK) };
        let faults = faults.context("userfaultfd")?;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, so no existing memory is replaced.
        let start =
            unsafe { mmap_anonymous(std::ptr::null_mut(), bytes, access, MapFlags::PRIVATE) };
        let region = Self {
            faults,
            start: start? as usize,
            bytes,
        };

        let mut api = [API_VERSION, 0, 0];
        // SAFETY: the array has the layout of struct uffdio_api.
        unsafe { ioctl(&region.faults, Updater::<UFFDIO_API, _>::new(&mut api)) }?;
        let mut range = [region.start as u64, bytes as u64, MODE_MISSING, 0];
        // SAFETY: the array has the layout of struct uffdio_register.
        unsafe {
            ioctl(
                &region.faults,
                Updater::<UFFDIO_REGISTER, _>::new(&mut range),
            )
        }?;
        Ok(region)
    }

    /// The region's first address.
    pub fn start(&self) -> usize {
        self.start
    }

    /// Whether someone has started to wait on the region since the last call.
    pub fn has_new_waiter(&self) -> Outcome<bool> {
        match rustix::io::read(&self.faults, &mut [0; MESSAGE_BYTES]) {
            Ok(_) => Ok(true),
            Err(rustix::io::Errno::AGAIN) => Ok(false),
            Err(error) => Err(error).context("reading the userfaultfd"),
        }
    }
}

impl Drop for Unserved {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made; only its address was ever handed out.
        let _ = unsafe { munmap(self.start as *mut c_void, self.bytes) };
    }
}
