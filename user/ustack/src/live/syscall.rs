// SPDX-License-Identifier: MIT
//! `perf_event_open` and its ioctls.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use anyhow::{anyhow, Error, Result};
use perf_event_open_sys::bindings::{self as sys, perf_event_attr as Attr};
use perf_event_open_sys::ioctls;

use super::events;
use crate::perf::record::Layout;
use crate::procfs;
use crate::text::number_list;

pub const OWN_THREAD: i32 = 0;
pub const ANY_THREAD: i32 = -1;
pub const BASE_LAYOUT: Layout = Layout {
    sample_type: (sys::PERF_SAMPLE_IDENTIFIER
        | sys::PERF_SAMPLE_IP
        | sys::PERF_SAMPLE_TID
        | sys::PERF_SAMPLE_TIME
        | sys::PERF_SAMPLE_CPU) as u64,
    read_format: 0,
    branch_sample_type: 0,
    user_registers: 0,
    interrupt_registers: 0,
    sample_id_all: true,
};

pub fn set_enabled<'a>(events: impl IntoIterator<Item = &'a OwnedFd>, enabled: bool) {
    let request = if enabled {
        ioctls::ENABLE
    } else {
        ioctls::DISABLE
    };
    for event in events {
        // SAFETY: the descriptor is an open perf event, and the argument is not a pointer.
        unsafe { request(event.as_raw_fd(), 0) };
    }
}

pub fn open(mut attr: Attr, thread: i32, cpu: i32) -> io::Result<OwnedFd> {
    let flags = sys::PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: `attr` is valid for its stated size, and holds no pointers.
    match unsafe { perf_event_open_sys::perf_event_open(&mut attr, thread, cpu, -1, flags) } {
        ..0 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new, and has no other owner.
        fd => Ok(unsafe { OwnedFd::from_raw_fd(fd) }),
    }
}

/// An event that never fires, and that needs no privileges.
pub fn quiet_event() -> Attr {
    let mut attr = Attr::default();
    (attr.type_, attr.config) = events::DUMMY;
    attr.size = size_of::<Attr>() as u32;
    attr.sample_period = 1;
    attr.sample_type = BASE_LAYOUT.sample_type;
    attr.clockid = libc::CLOCK_MONOTONIC;
    attr.set_use_clockid(1);
    attr.set_sample_id_all(1);
    attr.set_disabled(1);
    attr.set_exclude_kernel(1);
    attr.set_exclude_hv(1);
    attr
}

pub fn accepts(change: impl Fn(&mut Attr)) -> bool {
    let mut attr = quiet_event();
    change(&mut attr);
    open(attr, OWN_THREAD, -1).is_ok()
}

pub fn walks_at_once() -> bool {
    procfs::sysctl("unwind_user_immediate") == Some(1)
}

pub fn online_cpus() -> Result<Vec<i32>> {
    let list = std::fs::read_to_string("/sys/devices/system/cpu/online");
    let list =
        list.map_err(|error| anyhow!("cannot list the CPUs: {error}; mount sysfs at /sys"))?;
    let cpus = number_list(&list).ok_or_else(|| anyhow!("cannot read the list of CPUs in /sys"))?;
    Ok(cpus.into_iter().map(|cpu| cpu as i32).collect())
}

/// Sends the records of `event` to the buffer of `owner`, and returns the id that they carry.
pub fn redirect(event: &OwnedFd, owner: &OwnedFd) -> io::Result<u64> {
    let (fd, mut id) = (event.as_raw_fd(), 0);
    // SAFETY: both descriptors are open perf events, and `id` is valid to write.
    match unsafe { ioctls::SET_OUTPUT(fd, owner.as_raw_fd()) < 0 || ioctls::ID(fd, &mut id) < 0 } {
        true => Err(io::Error::last_os_error()),
        false => Ok(id),
    }
}

pub fn set_filter(event: &OwnedFd, filter: &CStr) -> io::Result<()> {
    // SAFETY: the descriptor is an open perf event, and the kernel only reads the string.
    match unsafe { ioctls::SET_FILTER(event.as_raw_fd(), filter.as_ptr().cast_mut()) } {
        ..0 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

pub fn explain(error: &io::Error, what: &str) -> Error {
    match error.raw_os_error() {
        Some(libc::EACCES | libc::EPERM) => {
            let level = procfs::sysctl("perf_event_paranoid")
                .map_or("unknown".into(), |level| level.to_string());
            let remedy = match rustix::process::geteuid().is_root() {
                true => "in a container, allow perf_event_open and add CAP_PERFMON",
                false => "run as root",
            };
            anyhow!("no permission to open {what}; {remedy}, or lower the sysctl kernel.perf_event_paranoid (now {level})")
        }
        Some(libc::ENOENT | libc::ENODEV | libc::EOPNOTSUPP) => {
            anyhow!("this machine cannot sample {what}; try -e cpu-clock")
        }
        Some(libc::ENOSYS) => {
            anyhow!("this kernel has no perf events; use one with CONFIG_PERF_EVENTS")
        }
        Some(libc::EMFILE) => {
            anyhow!("too many threads and CPUs to open {what} for each; use -a, or raise ulimit -n")
        }
        _ => anyhow!("the kernel refuses {what}: {error}; check the event with `perf record -e`"),
    }
}
