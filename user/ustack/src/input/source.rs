// SPDX-License-Identifier: MIT
//! Where a recording comes from, and how much of it came.

use std::fs::File;
use std::io::{self, Read};
use std::time::{Duration, Instant};

use rustix::event::{poll, PollFd, PollFlags, Timespec};

use crate::Stop;

pub const BUFFER_BYTES: usize = 1 << 16;
/// Ctrl-C also reaches the program that writes into our pipe. It gets this long to finish.
const WRITER_GRACE: Duration = Duration::from_secs(1);

/// How much of a recording was there.
#[derive(Debug, PartialEq, Eq)]
#[must_use]
pub enum Extent {
    Complete,
    /// The session has what the file holds. The text says what is wrong, and what to do.
    Partial(String),
}

/// Ends early on request, even if the source is a pipe that stays silent.
pub struct Interruptible<'a> {
    file: &'a File,
    stop: &'a Stop,
    deadline: Option<Instant>,
    is_seekable: bool,
}

impl<'a> Interruptible<'a> {
    pub fn new(file: &'a File, stop: &'a Stop, is_seekable: bool) -> Self {
        Self {
            file,
            stop,
            deadline: None,
            is_seekable,
        }
    }
}

impl Read for Interruptible<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let tick = Timespec {
            tv_sec: 0,
            tv_nsec: 100_000_000,
        };
        loop {
            if self.stop.requested() {
                let deadline = *self
                    .deadline
                    .get_or_insert_with(|| Instant::now() + WRITER_GRACE);
                if self.is_seekable || Instant::now() > deadline {
                    return Ok(0);
                }
            }
            match poll(&mut [PollFd::new(self.file, PollFlags::IN)], Some(&tick)) {
                Ok(0) | Err(rustix::io::Errno::INTR) => {}
                _ => match self.file.read(buffer) {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                    result => return result,
                },
            }
        }
    }
}
