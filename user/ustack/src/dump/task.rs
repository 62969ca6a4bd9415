// SPDX-License-Identifier: MIT
//! What `/proc` tells about one thread without touching its memory.

use std::fs::File;
use std::io::{self, Read};

use ustack_core::arch::Arch;

use super::{arch_of, Thread};
use crate::code::demangle;
use crate::text::printable;

pub struct Task {
    pub pid: u32,
    pub tid: u32,
    status: Status,
    /// `None` while it runs.
    pub blocked: Option<Blocked>,
    kernel: Vec<String>,
}

#[derive(Default, PartialEq, Eq)]
pub struct Status {
    name: String,
    pub state: String,
    /// How often it has left a CPU, of its own accord or not.
    pub switches: u64,
}

/// The registers that the kernel shows of a thread that is on no CPU.
#[derive(PartialEq, Eq)]
pub struct Blocked {
    /// The number and the arguments. `None` in a page fault or an interrupt.
    pub call: Option<(usize, [u64; 6])>,
    pub sp: u64,
    pub ip: u64,
}

fn read(pid: u32, tid: u32, name: &str) -> io::Result<Vec<u8>> {
    // With room to start with, a file takes one read for its text and one for its end.
    let mut text = Vec::with_capacity(4096);
    File::open(format!("/proc/{pid}/task/{tid}/{name}"))?
        .take(u64::MAX)
        .read_to_end(&mut text)?;
    Ok(text)
}

impl Status {
    pub fn read(pid: u32, tid: u32) -> io::Result<Self> {
        let mut status = Self::default();
        for line in read(pid, tid, "status")?.split(|&byte| byte == b'\n') {
            let value = |key: &str| line.strip_prefix(key.as_bytes()).map(printable);
            if let Some(name) = value("Name:\t") {
                status.name = name;
            } else if let Some(state) = value("State:\t") {
                status.state = state;
            } else if let Some(count) = value("voluntary_ctxt_switches:\t")
                .or_else(|| value("nonvoluntary_ctxt_switches:\t"))
            {
                status.switches += count.parse().unwrap_or(0);
            }
        }
        Ok(status)
    }
}

impl Blocked {
    fn read(pid: u32, tid: u32) -> io::Result<Option<Self>> {
        let line = read(pid, tid, "syscall")?;
        Ok(Self::parse(&String::from_utf8_lossy(&line)))
    }

    fn parse(line: &str) -> Option<Self> {
        let (number, rest) = line.split_once(' ')?;
        let hex = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
        let words: Vec<_> = rest.split_whitespace().map(hex).collect::<Option<_>>()?;
        let (arguments, &[sp, ip]) = words.split_last_chunk()?;
        // A kernel thread's registers are all zero.
        let call = number.parse().ok().zip(arguments.try_into().ok());
        let call = call.filter(|_| ip != 0);
        Some(Self { call, sp, ip })
    }
}

/// Names a line such as `[<0>] do_wait+0x5c/0x120 [module]` as other frames are named.
fn kernel_frame(line: &str) -> Option<String> {
    let mut words = line.split(' ').skip(1);
    let place = words.next()?.split('/').next()?;
    let (name, offset) = place.split_at(place.rfind('+').unwrap_or(place.len()));
    let module = words.next().unwrap_or("[kernel]");
    Some(printable(
        format!("{}{offset} ({module})", demangle(name.as_bytes())).as_bytes(),
    ))
}

impl Task {
    pub fn read(pid: u32, tid: u32) -> io::Result<Self> {
        let mut task = Self {
            pid,
            tid,
            status: Status::read(pid, tid)?,
            blocked: None,
            kernel: Vec::new(),
        };
        if !task.is_dead() {
            task.blocked = Blocked::read(pid, tid)?;
        }
        if task.blocked.is_some() {
            let stack = read(pid, tid, "stack").unwrap_or_default();
            let stack = String::from_utf8_lossy(&stack);
            task.kernel = stack.lines().filter_map(kernel_frame).collect();
        }
        Ok(task)
    }

    /// Whether it has not run since it was read. The counts come last: a thread that is blocked
    /// again has added to them by then.
    pub fn is_unmoved(&self) -> bool {
        Blocked::read(self.pid, self.tid).is_ok_and(|now| now == self.blocked)
            && Status::read(self.pid, self.tid).is_ok_and(|now| now == self.status)
    }

    pub fn is_dead(&self) -> bool {
        self.status.state.starts_with(['Z', 'X'])
    }

    /// One in `D` would stop only when its wait is over, and one in `t` has a debugger.
    pub fn can_stop(&self) -> bool {
        self.status.state.starts_with(['R', 'S', 'T'])
    }

    /// Without `arch`, that is judged by the thread's own addresses.
    pub fn describe(&self, arch: Option<Arch>) -> Thread {
        let call = self.blocked.as_ref().and_then(|blocked| {
            let (number, arguments) = blocked.call?;
            let name = match arch.unwrap_or(arch_of(blocked.sp | blocked.ip)) {
                Arch::X86_64 => syscalls::x86_64::Sysno::new(number).map(|call| call.name()),
                Arch::I386 => syscalls::x86::Sysno::new(number).map(|call| call.name()),
            };
            let name = name.map_or_else(|| format!("syscall_{number}"), Into::into);
            Some((name, format!("{:#x}", arguments[0])))
        });
        let (call, argument) = call.unwrap_or_default();
        Thread {
            tid: self.tid,
            name: self.status.name.clone(),
            state: self.status.state.clone(),
            call,
            argument,
            kernel: self.kernel.clone(),
            ..Thread::default()
        }
    }
}
