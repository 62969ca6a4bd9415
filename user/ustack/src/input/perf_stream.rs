// SPDX-License-Identifier: MIT
//! Presents any `perf.data` to `linux-perf-data` as a tidy pipe, for it to sort and decompress.
//!
//! Given the file itself, that crate rejects one that is cut off, and loses its place at the
//! tracing data in a pipe.

use std::cell::Cell;
use std::io::{self, BufRead, Cursor, Read};

use linux_perf_data::linux_perf_event_reader::AttrFlags;
use perf_event_open_sys::bindings::{self as sys, perf_event_attr as Attr};

use super::perf_header::{Header, Recorded, PIPE_SIZE};
use crate::bytes::Bytes;
use crate::perf::encode::{self, RECORD_END_OF_ROUND};
use crate::perf::record::{self, HEADER_BYTES};

const RECORD_ATTRIBUTES: u32 = 64;
const RECORD_TRACING_DATA: u32 = 66;
const RECORD_BUILD_ID: u32 = 67;
const RECORD_HARDWARE_TRACE: u32 = 71;
const RECORD_FEATURE: u32 = 80;
const RECORD_COMPRESSED: [u32; 2] = [81, 83];
const IDS_IN_A_RECORD: usize = 8000;

pub struct Stream<'a, R> {
    input: R,
    /// For each event that the crate sees, its index in the header.
    pub events: Vec<usize>,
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
            events: Vec::new(),
            ready: Cursor::default(),
            damaged,
        };
        let mut record = Vec::new();
        while let Some(kind) = stream.next_record(&mut record) {
            let mut body = Bytes(&record).at(HEADER_BYTES);
            match kind {
                RECORD_ATTRIBUTES => header.events.push(Recorded::parse(body.0)),
                RECORD_FEATURE => header.add_feature(body.u64().unwrap_or(0), body.0),
                RECORD_BUILD_ID => _ = header.add_build_ids(Bytes(&record)),
                RECORD_TRACING_DATA => header.add_tracing_data(body.0),
                _ => break,
            }
            record.clear();
        }
        let mut start = [b"PERFILE2", &PIPE_SIZE[..]].concat();
        for (index, event) in header.events.iter().enumerate() {
            // A record holds about 8,000 ids, so an event with more is given in parts.
            let none = event.ids.is_empty().then_some(&[][..]);
            for ids in event.ids.chunks(8 * IDS_IN_A_RECORD).chain(none) {
                append(
                    &mut start,
                    RECORD_ATTRIBUTES,
                    &[&layout_only(&event.attr), ids].concat(),
                );
                stream.events.push(index);
            }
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

/// The oldest form of `attr`, with only what places ids and times in records. The crate refuses
/// kinds of event that it does not know.
fn layout_only(attr: &Attr) -> Vec<u8> {
    let size = u64::from(sys::PERF_ATTR_SIZE_VER0);
    let flags = if attr.sample_id_all() == 0 {
        AttrFlags::empty()
    } else {
        AttrFlags::SAMPLE_ID_ALL
    };
    let words = [
        size << 32 | u64::from(sys::PERF_TYPE_SOFTWARE),
        0,
        0,
        attr.sample_type,
        attr.read_format,
        flags.bits(),
        0,
        0,
    ];
    words.map(u64::to_le_bytes).concat()
}

/// What must follow a file of records that starts with `start`, for another to come after it.
pub fn terminator(start: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    if record::Header::parse(start).is_some_and(|header| RECORD_COMPRESSED.contains(&header.kind)) {
        // perf leaves its zstd frame open. This is an empty last block.
        append(&mut out, RECORD_COMPRESSED[0], &[1, 0, 0]);
    }
    out
}

fn append(out: &mut Vec<u8>, kind: u32, body: &[u8]) {
    out.extend(encode::record(kind, 0, &[body]));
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
