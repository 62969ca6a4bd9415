// SPDX-License-Identifier: MIT
//! What a `perf.data` says about itself, as far as that is still there.

use std::fs::File;
use std::mem::offset_of;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use perf_event_open_sys::bindings::{perf_event_attr as Attr, PERF_ATTR_SIZE_VER0};
use rustc_hash::FxHashMap;

use crate::bytes::Bytes;
use crate::code::Identity;
use crate::perf::features::{self, MISC_BUILD_ID_SIZE};
use crate::perf::record;
use crate::perf::tracepoint::Format;
use crate::text::printable;

/// The header's size field when the data is a stream of records.
pub const PIPE_SIZE: [u8; 8] = 16u64.to_le_bytes();

#[derive(Default)]
pub struct Header {
    pub events: Vec<Recorded>,
    pub names: Vec<String>,
    pub formats: Vec<Format>,
    pub build_ids: FxHashMap<Vec<u8>, Identity>,
    pub release: Option<Vec<u8>>,
}

/// An event, as it was opened.
pub struct Recorded {
    pub attr: Attr,
    /// One for each thread and CPU, as 64-bit words.
    pub ids: Vec<u8>,
}

/// Where the records of a `perf.data` file are.
pub struct Contents {
    pub records: Range<u64>,
    pub is_complete: bool,
}

impl Recorded {
    /// The `perf_event_attr` may be shorter or longer than ours. Any ids follow it.
    pub fn parse(recorded: &[u8]) -> Self {
        let size = Bytes(recorded).at(offset_of!(Attr, size)).u32();
        let size = recorded
            .len()
            .min(size.unwrap_or(0).max(PERF_ATTR_SIZE_VER0) as usize);
        let mut bytes = recorded[..size].to_vec();
        bytes.resize(size_of::<Attr>(), 0);
        // SAFETY: `bytes` is as long as an `Attr`, which holds only integers.
        let attr = unsafe { bytes.as_ptr().cast::<Attr>().read_unaligned() };
        Self {
            attr,
            ids: recorded[size..].to_vec(),
        }
    }
}

impl Header {
    /// `None` if the file ends before its records begin.
    pub fn of_file(file: &File) -> Option<(Self, Contents)> {
        let length = file.metadata().ok()?.len();
        let section = |place: &mut Bytes| {
            let (offset, size) = (place.u64()?, place.u64()?);
            read_range(file, offset..offset.checked_add(size)?, length)
        };
        let fixed = read_range(file, 16..104, length)?;
        let mut fixed = Bytes(&fixed);
        let entry_size = usize::try_from(fixed.u64()?)
            .ok()
            .filter(|&size| size > 16)?;
        let mut header = Self::default();
        for entry in section(&mut fixed)?.chunks_exact(entry_size) {
            let (attributes, ids) = entry.split_at(entry_size - 16);
            let ids = section(&mut Bytes(ids))?;
            header.events.push(Recorded {
                ids,
                ..Recorded::parse(attributes)
            });
        }
        let (start, size, features) = (fixed.u64()?, fixed.u64()?, fixed.at(16).u64()?);
        // perf writes the size and the features last. If it was killed, records run to the end.
        let end = start
            .checked_add(size)
            .filter(|&end| size != 0 && end <= length);
        let mut contents = Contents {
            records: start..end.unwrap_or(length),
            is_complete: end.is_some(),
        };
        let Some(end) = end else {
            return Some((header, contents));
        };
        for (index, feature) in (0u64..).zip((0..64).filter(|bit| features >> bit & 1 != 0)) {
            let place = read_range(file, end + 16 * index..end + 16 * (index + 1), length);
            match place.and_then(|place| section(&mut Bytes(&place))) {
                Some(data) => header.add_feature(feature, &data),
                None => contents.is_complete = false,
            }
        }
        Some((header, contents))
    }

    pub fn add_feature(&mut self, feature: u64, data: &[u8]) {
        match feature {
            features::TRACING_DATA => self.add_tracing_data(data),
            features::BUILD_ID => _ = self.add_build_ids(Bytes(data)),
            features::RELEASE => self.release = Some(Bytes(data).at(4).string().to_vec()),
            features::EVENT_NAMES => self.names = event_names(Bytes(data)).unwrap_or_default(),
            _ => {}
        }
    }

    pub fn add_tracing_data(&mut self, data: &[u8]) {
        self.formats.extend(Format::find_all(data));
    }

    pub fn add_build_ids(&mut self, mut entries: Bytes) -> Option<()> {
        loop {
            let header = record::Header::parse(entries.0)?;
            let mut entry = Bytes(entries.take(header.size as u64)?).at(record::HEADER_BYTES + 4);
            let id = entry.take(24)?;
            let size = if header.misc & MISC_BUILD_ID_SIZE == 0 {
                20
            } else {
                id[20].min(20)
            };
            self.build_ids.insert(
                entry.string().to_vec(),
                Identity::from_build_id(&id[..size.into()]),
            );
        }
    }
}

fn event_names(mut bytes: Bytes) -> Option<Vec<String>> {
    let (events, attributes_size) = (bytes.u32()?, bytes.u32()?);
    let name = |_| {
        bytes.take(attributes_size.into())?;
        let (ids, length) = (bytes.u32()?, bytes.u32()?);
        let name = Bytes(bytes.take(length.into())?).string();
        bytes.words(ids.into()).map(|_| printable(name))
    };
    (0..events).map(name).collect()
}

fn read_range(file: &File, range: Range<u64>, file_length: u64) -> Option<Vec<u8>> {
    (range.end <= file_length).then_some(())?;
    let mut bytes = vec![0; usize::try_from(range.end - range.start).ok()?];
    file.read_exact_at(&mut bytes, range.start)
        .ok()
        .map(|()| bytes)
}
