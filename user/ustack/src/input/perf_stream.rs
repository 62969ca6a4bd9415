// SPDX-License-Identifier: MIT
//! Presents any `perf.data` to `linux-perf-data` as a tidy pipe, for it to sort and decompress.
//!
//! Given the file itself, that crate rejects one that is cut off, and loses its place at the
//! tracing data in a pipe.

use std::cell::Cell;
use std::io::{self, BufRead, Cursor, Read};

use super::perf_header::{Header, PIPE_SIZE};
use crate::perf::bytes::Bytes;
use crate::perf::record::{self, HEADER_BYTES};

const RECORD_ATTRIBUTES: u32 = 64;
const RECORD_TRACING_DATA: u32 = 66;
const RECORD_BUILD_ID: u32 = 67;
const RECORD_END_OF_ROUND: u32 = 68;
const RECORD_HARDWARE_TRACE: u32 = 71;
const RECORD_FEATURE: u32 = 80;

pub struct Stream<'a, R> {
    input: R,
    /// Whole records, ready to be read.
    ready: Cursor<Vec<u8>>,
    /// Set when the input breaks off. The reader sets it to end the stream.
    damaged: &'a Cell<bool>,
}

impl<'a, R: BufRead> Stream<'a, R> {
    /// `input` is at its first record. Those that describe the recording are added to `header`.
    pub fn new(input: R, header: &mut Header, damaged: &'a Cell<bool>) -> Self {
        let mut stream = Self {
            input,
            ready: Cursor::default(),
            damaged,
        };
        let mut record = Vec::new();
        while let Some(kind) = stream.next_record(&mut record) {
            let mut body = Bytes(&record).at(HEADER_BYTES);
            match kind {
                RECORD_ATTRIBUTES => header.attributes.push(body.0.to_vec()),
                RECORD_FEATURE => header.add_feature(body.u64().unwrap_or(0), body.0),
                RECORD_BUILD_ID => _ = header.add_build_ids(Bytes(&record)),
                RECORD_TRACING_DATA => header.add_tracing_data(body.0),
                _ => break,
            }
            record.clear();
        }
        let mut start = [b"PERFILE2", &PIPE_SIZE[..]].concat();
        for attributes in &header.attributes {
            // A record holds about 8,000 ids; samples with further ones go to the first event.
            append(
                &mut start,
                RECORD_ATTRIBUTES,
                &attributes[..attributes.len().min(0xfff0)],
            );
        }
        // The crate cannot unpack a compressed record that directly follows the attributes.
        append(&mut start, RECORD_END_OF_ROUND, &[]);
        start.extend(record);
        stream.ready = Cursor::new(start);
        stream
    }

    /// Appends a record, with any tracing data that follows it, or appends nothing.
    fn next_record(&mut self, out: &mut Vec<u8>) -> Option<u32> {
        if self.damaged.get() || self.input.fill_buf().is_ok_and(<[u8]>::is_empty) {
            return None;
        }
        let start = out.len();
        let kind = self.copy_record(out);
        if kind.is_none() {
            out.truncate(start);
            self.damaged.set(true);
        }
        kind
    }

    fn copy_record(&mut self, out: &mut Vec<u8>) -> Option<u32> {
        let start = out.len();
        out.resize(start + HEADER_BYTES, 0);
        self.input.read_exact(&mut out[start..]).ok()?;
        let header = record::Header::parse(&out[start..])?;
        out.resize(start + header.size, 0);
        self.input
            .read_exact(&mut out[start + HEADER_BYTES..])
            .ok()?;
        let mut body = Bytes(out).at(start + HEADER_BYTES);
        let (size, copied) = match header.kind {
            RECORD_TRACING_DATA => {
                let size = body.u32()?.into();
                (size, io::copy(&mut self.input.by_ref().take(size), out))
            }
            RECORD_HARDWARE_TRACE => {
                let size = body.u64()?;
                out.truncate(start);
                (
                    size,
                    io::copy(&mut self.input.by_ref().take(size), &mut io::sink()),
                )
            }
            kind => return Some(kind),
        };
        (copied.ok()? == size).then_some(header.kind)
    }
}

fn append(out: &mut Vec<u8>, kind: u32, body: &[u8]) {
    out.extend(kind.to_le_bytes());
    out.extend([0, 0]);
    out.extend(((HEADER_BYTES + body.len()) as u16).to_le_bytes());
    out.extend(body);
}

impl<R: BufRead> Read for Stream<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.ready.fill_buf()?.is_empty() {
            let mut record = std::mem::take(&mut self.ready).into_inner();
            record.clear();
            match self.next_record(&mut record) {
                None => return Ok(0),
                Some(RECORD_TRACING_DATA) => {}
                Some(_) => self.ready = Cursor::new(record),
            }
        }
        self.ready.read(buffer)
    }
}
