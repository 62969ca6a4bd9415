// SPDX-License-Identifier: MIT
//! Keeps a recorder's records, and writes them as a `perf.data`.
//!
//! Each sample in the file has its user stack in it, so that a reader need not know of deferral.
//! As that stack comes later than the sample, records wait in a temporary file until the end.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::path::Path;
use std::rc::Rc;

use perf_event_open_sys::bindings::{self as sys, perf_event_attr as Attr};
use rustc_hash::FxHashMap;

use super::encode::{self, words, RECORD_END_OF_ROUND};
use super::features;
use super::record::{Header, Parsed, Record, HEADER_BYTES, NO_STACK};
use crate::bytes::Bytes;
use crate::intern::Interner;
use crate::Session;

const FILE_HEADER_BYTES: u64 = 104;
/// perf refuses attributes that are longer than its own, and these hold all that a reader needs.
pub(super) const ATTRIBUTE_BYTES: usize = sys::PERF_ATTR_SIZE_VER5 as usize;
/// What precedes a spooled record that has nothing deferred.
const COMPLETE: u64 = u64::MAX;

pub struct Journal {
    /// Before each record is a word: `COMPLETE`, or twice its index in `entries`, plus 1 if it
    /// has a period.
    spool: BufWriter<File>,
    error: Option<io::ErrorKind>,
    /// The attributes and the ids of the session's first events.
    pub(crate) events: Vec<(Attr, Vec<u64>)>,
    /// The stack of each kernel entry that was sampled.
    entries: Vec<u32>,
    stacks: Interner<Rc<[u8]>>,
    threads: FxHashMap<u32, Thread>,
}

#[derive(Default)]
struct Thread {
    /// The cookie of its latest entry, and the index of that.
    entry: Option<(u64, usize)>,
    is_in_exec: bool,
}

impl Journal {
    /// The records wait in `directory`.
    pub fn new(directory: &Path) -> io::Result<Self> {
        let mut stacks = Interner::default();
        stacks.intern_ref(&NO_STACK[..]);
        Ok(Self {
            spool: BufWriter::new(tempfile::tempfile_in(directory)?),
            error: None,
            events: Vec::new(),
            entries: Vec::new(),
            stacks,
            threads: FxHashMap::default(),
        })
    }

    /// `parsed` is made from `bytes`.
    pub(crate) fn add(&mut self, bytes: &[u8], parsed: &Parsed) {
        let mut note = COMPLETE;
        match *parsed {
            Parsed::Record(Record::UserStack {
                origin,
                cookie,
                frames,
            }) => {
                let thread = self.threads.entry(origin.tid).or_default();
                // `exec` returns to a program that was not mapped at the time of its samples.
                let is_new_program = std::mem::take(&mut thread.is_in_exec) && frames.len() == 8;
                if let Some((_, entry)) = thread
                    .entry
                    .filter(|entry| entry.0 == cookie && !frames.is_empty())
                {
                    self.entries[entry] =
                        self.stacks
                            .intern_ref(if is_new_program { &[] } else { frames });
                }
                return;
            }
            Parsed::Record(Record::Comm {
                tid, exec: true, ..
            }) => {
                self.threads.entry(tid).or_default().is_in_exec = true;
            }
            Parsed::Record(Record::Fork { tid, .. }) => _ = self.threads.remove(&tid),
            Parsed::Sample(ref sample, details) => {
                if let Some(cookie) = sample.chain.cookie {
                    let thread = self.threads.entry(sample.origin.tid).or_default();
                    thread.entry.take_if(|entry| entry.0 != cookie);
                    let (_, entry) = *thread.entry.get_or_insert_with(|| {
                        self.entries.push(0);
                        (cookie, self.entries.len() - 1)
                    });
                    note = (entry as u64) << 1 | u64::from(details.period.is_some());
                }
            }
            _ => {}
        }
        self.append(note, bytes);
    }

    /// Lets a reader release the records that it holds for sorting.
    pub(crate) fn end_round(&mut self) {
        self.append(COMPLETE, &encode::record(RECORD_END_OF_ROUND, 0, &[]));
    }

    fn append(&mut self, note: u64, bytes: &[u8]) {
        let written = self
            .spool
            .write_all(&note.to_le_bytes())
            .and_then(|()| self.spool.write_all(bytes));
        self.error = self.error.or(written.err().map(|error| error.kind()));
    }

    pub(crate) fn flush(&mut self) {
        self.error = self
            .error
            .or(self.spool.flush().err().map(|error| error.kind()));
    }

    /// Replaces the marker and the cookie at the end of a sample's call chain by the stack.
    fn join(&self, note: u64, sample: &[u8]) -> Option<Vec<u8>> {
        let header = Header::parse(sample)?;
        let stack = &self.stacks[*self.entries.get(usize::try_from(note >> 1).ok()?)?];
        let mut rest = Bytes(sample).at(HEADER_BYTES);
        let (fields, length) = (rest.words(5 + (note & 1))?, rest.u64()?);
        let (kernel, _deferred) = (rest.words(length.checked_sub(2)?)?, rest.words(2)?);
        let room = (usize::from(u16::MAX) - sample.len()) / 8 * 8;
        let stack = &stack[..stack.len().min(room)];
        let marker = sys::PERF_CONTEXT_USER.to_le_bytes();
        let kernel = kernel.strip_suffix(&marker).unwrap_or(kernel);
        let length = ((kernel.len() + stack.len()) as u64 / 8 + 1).to_le_bytes();
        let parts = [fields, &length, kernel, &marker, stack, rest.0];
        Some(encode::record(header.kind, header.misc.into(), &parts))
    }

    fn replay(&self, mut each: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        let mut file = self.spool.get_ref();
        let mut left = file.metadata()?.len();
        file.rewind()?;
        let (mut spool, mut record) = (BufReader::new(file), Vec::new());
        while left != 0 {
            let mut note = [0; 8];
            spool.read_exact(&mut note)?;
            record.resize(HEADER_BYTES, 0);
            spool.read_exact(&mut record)?;
            record.resize(
                Header::parse(&record)
                    .ok_or(io::ErrorKind::InvalidData)?
                    .size,
                0,
            );
            spool.read_exact(&mut record[HEADER_BYTES..])?;
            left = left.saturating_sub(8 + record.len() as u64);
            match u64::from_le_bytes(note) {
                COMPLETE => each(&record)?,
                note => each(&self.join(note, &record).ok_or(io::ErrorKind::InvalidData)?)?,
            }
        }
        Ok(())
    }

    /// `session` is the one that this belongs to, after its recorder has finished.
    pub fn write(&self, session: &Session, out: &mut dyn Write) -> io::Result<()> {
        self.error.map_or(Ok(()), Err)?;
        let mut size = 0;
        self.replay(|record| {
            size += record.len() as u64;
            Ok(())
        })?;
        let (mut ids, mut attributes) = (Vec::new(), Vec::new());
        for (attr, own) in &self.events {
            attributes.extend(features::attribute_bytes(attr));
            attributes.extend(words([
                FILE_HEADER_BYTES + ids.len() as u64,
                8 * own.len() as u64,
            ]));
            ids.extend(words(own.iter().copied()));
        }
        let features = features::all(&self.events, session);
        let flags = features.iter().map(|(bit, _)| 1 << bit).sum();
        let attributes_at = FILE_HEADER_BYTES + ids.len() as u64;
        let start = attributes_at + attributes.len() as u64;
        let sections = [attributes_at, attributes.len() as u64, start, size, 0, 0];
        let header = [FILE_HEADER_BYTES, ATTRIBUTE_BYTES as u64 + 16]
            .into_iter()
            .chain(sections)
            .chain([flags, 0, 0, 0]);
        out.write_all(&[&b"PERFILE2"[..], &words(header), &ids, &attributes].concat())?;
        self.replay(|record| out.write_all(record))?;
        let mut at = start + size + 16 * features.len() as u64;
        for (_, data) in &features {
            out.write_all(&words([at, data.len() as u64]))?;
            at += data.len() as u64;
        }
        features
            .iter()
            .try_for_each(|(_, data)| out.write_all(data))
    }
}
