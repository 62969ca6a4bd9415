// SPDX-License-Identifier: GPL-2.0
//! A FUSE server with one read-only file, which can be made to leave reads unanswered.
//!
//! Looking up the name `stall` in the mount starts that, and `resume` ends it, so that a program
//! under test can choose the moment.

use std::ffi::CString;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::Arc;

use rustix::io::Errno;
use rustix::mount::{mount, unmount, MountFlags, UnmountFlags};
use ustack_ktap::{Context, Outcome};

// From linux/fuse.h.
const LOOKUP: u32 = 1;
const FORGET: u32 = 2;
const GETATTR: u32 = 3;
const OPEN: u32 = 14;
const READ: u32 = 15;
const INIT: u32 = 26;
const INTERRUPT: u32 = 36;
const BATCH_FORGET: u32 = 42;
const REQUEST_HEADER_BYTES: usize = 40;
const REPLY_HEADER_BYTES: usize = 16;
const OPEN_KEEP_CACHE: u32 = 2;
const ROOT_NODE: u64 = 1;

const FILE_NODE: u64 = 2;
const VALID_SECONDS: u64 = 86_400;

/// The mounted file system. Dropping it fails the reads that still wait.
pub struct Mount {
    directory: PathBuf,
    stalled_reads: Arc<AtomicUsize>,
}

impl Mount {
    /// Makes `directory` and serves `name` in it, from a thread of this process.
    pub fn serve(directory: &Path, name: &str, contents: Vec<u8>) -> Outcome<Self> {
        std::fs::create_dir_all(directory)?;
        let device = File::options()
            .read(true)
            .write(true)
            .open("/dev/fuse")
            .context("/dev/fuse")?;
        let options = format!(
            "fd={},rootmode=40000,user_id=0,group_id=0,allow_other",
            device.as_raw_fd()
        );
        let options = CString::new(options)?;
        mount(
            "ustack",
            directory,
            "fuse",
            MountFlags::RDONLY,
            options.as_c_str(),
        )
        .context("mount")?;

        let stalled_reads = Arc::default();
        let server = Server {
            device,
            name: name.into(),
            contents,
            held: None,
            stalled_reads: Arc::clone(&stalled_reads),
        };
        std::thread::spawn(|| server.run());
        Ok(Self {
            directory: directory.canonicalize()?,
            stalled_reads,
        })
    }

    /// Starts or ends the stall.
    pub fn stall(&self, stall: bool) {
        // Neither name exists.
        let _ = self
            .directory
            .join(if stall { "stall" } else { "resume" })
            .metadata();
    }

    /// How many reads have arrived during stalls.
    pub fn stalled_reads(&self) -> usize {
        self.stalled_reads.load(Ordering::Relaxed)
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        if let Err(error) = unmount(&self.directory, UnmountFlags::FORCE | UnmountFlags::DETACH) {
            eprintln!("cannot unmount {}: {error}", self.directory.display());
        }
    }
}

struct Server {
    device: File,
    name: String,
    contents: Vec<u8>,
    /// The requests that wait for the end of the stall, if there is one.
    held: Option<Vec<Vec<u8>>>,
    stalled_reads: Arc<AtomicUsize>,
}

impl Server {
    /// Returns once the file system is gone.
    fn run(mut self) {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length) = self.device.read(&mut buffer) {
            self.handle(&buffer[..length]);
        }
    }

    fn handle(&mut self, request: &[u8]) {
        let body = &request[REQUEST_HEADER_BYTES..];
        let answer = match number::<4>(request, 4) as u32 {
            FORGET | BATCH_FORGET | INTERRUPT => return,
            // Protocol 7.31, no read-ahead, no options, the smallest writes.
            INIT => Ok(halves(&[
                7, 31, 0, 0, 0, 4096, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
            ])),
            LOOKUP => self.look_up(body.strip_suffix(b"\0").unwrap_or(body)),
            GETATTR => Ok([
                words(&[VALID_SECONDS, 0]),
                self.attributes(number::<8>(request, 16)),
            ]
            .concat()),
            OPEN => Ok(halves(&[0, 0, OPEN_KEEP_CACHE, 0])),
            READ => {
                if let Some(held) = &mut self.held {
                    self.stalled_reads.fetch_add(1, Ordering::Relaxed);
                    return held.push(request.to_vec());
                }
                let rest = self
                    .contents
                    .get(number::<8>(body, 8) as usize..)
                    .unwrap_or_default();
                Ok(rest[..rest.len().min(number::<4>(body, 16) as usize)].to_vec())
            }
            _ => Err(Errno::NOSYS),
        };
        let (error, body) =
            answer.map_or_else(|e| (-e.raw_os_error(), Vec::new()), |body| (0, body));
        let header = halves(&[(REPLY_HEADER_BYTES + body.len()) as u32, error as u32]);
        // The kernel refuses the reply to a request whose sender was killed.
        let _ = self
            .device
            .write(&[header, words(&[number::<8>(request, 8)]), body].concat());
    }

    fn look_up(&mut self, name: &[u8]) -> Result<Vec<u8>, Errno> {
        if name == self.name.as_bytes() {
            let entry = words(&[FILE_NODE, 0, VALID_SECONDS, VALID_SECONDS, 0]);
            return Ok([entry, self.attributes(FILE_NODE)].concat());
        }
        if name == b"stall" {
            self.held.get_or_insert_default();
        } else if name == b"resume" {
            self.held
                .take()
                .iter()
                .flatten()
                .for_each(|request| self.handle(request));
        }
        Err(Errno::NOENT)
    }

    /// struct fuse_attr
    fn attributes(&self, node: u64) -> Vec<u8> {
        let mode = if node == ROOT_NODE {
            0o040_555
        } else {
            0o100_555
        };
        let sizes_and_times = words(&[node, self.contents.len() as u64, 0, 0, 0, 0]);
        [
            sizes_and_times,
            halves(&[0, 0, 0, mode, 1, 0, 0, 0, 4096, 0]),
        ]
        .concat()
    }
}

fn number<const BYTES: usize>(bytes: &[u8], at: usize) -> u64 {
    bytes[at..at + BYTES]
        .iter()
        .rev()
        .fold(0, |value, &byte| value << 8 | u64::from(byte))
}

fn words(values: &[u64]) -> Vec<u8> {
    values
        .iter()
        .flat_map(|value| value.to_le_bytes())
        .collect()
}

fn halves(values: &[u32]) -> Vec<u8> {
    values
        .iter()
        .flat_map(|value| value.to_le_bytes())
        .collect()
}
