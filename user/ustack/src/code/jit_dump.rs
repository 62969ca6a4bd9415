// SPDX-License-Identifier: MIT
//! A runtime's `jit-PID.dump`, which also says when each piece of code was made.

use std::fs::File;
use std::io::Read;
use std::ops::Range;

use linux_perf_data::jitdump::{
    JitCodeLoadRecord, JitCodeMoveRecord, JitDumpHeader, JitDumpRecordHeader, JitDumpRecordType,
};
use linux_perf_data::linux_perf_event_reader::{Endianness, RawData};
use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use crate::address::{FileOffset, RuntimeAddress};
use crate::text::printable;

/// The header's flag for times that are the processor's cycle counts.
const OWN_CLOCK: u64 = 1;

struct Function {
    time: u64,
    place: Range<RuntimeAddress>,
    /// Where it is if all functions are laid end to end. Unlike its address, this is never reused.
    offset: u64,
    name: String,
}

pub struct Dump {
    file: File,
    unparsed: Vec<u8>,
    /// `None` until the header has been read.
    has_our_clock: Option<bool>,
    functions: Vec<Function>,
    by_id: FxHashMap<u64, usize>,
    newest: RangeMap<RuntimeAddress, usize>,
    /// The first `applied` functions, which were there at the time last asked for.
    current: RangeMap<RuntimeAddress, usize>,
    applied: usize,
}

impl Dump {
    pub fn new(file: File) -> Self {
        Self {
            file,
            unparsed: Vec::new(),
            has_our_clock: None,
            functions: Vec::new(),
            by_id: FxHashMap::default(),
            newest: RangeMap::new(),
            current: RangeMap::new(),
            applied: 0,
        }
    }

    /// Reads what the runtime has added.
    pub fn update(&mut self) {
        let mut bytes = std::mem::take(&mut self.unparsed);
        if self.file.read_to_end(&mut bytes).unwrap_or(0) != 0 {
            let mut rest = &bytes[..];
            while let Some(after) = self.parse(rest) {
                rest = after;
            }
            bytes = rest.to_vec();
        }
        self.unparsed = bytes;
    }

    /// Takes in one whole record, and returns what follows it.
    fn parse<'a>(&mut self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        const ORDER: Endianness = Endianness::LittleEndian;
        if self.has_our_clock.is_none() {
            let header = JitDumpHeader::parse(RawData::Single(bytes)).ok()?;
            let rest = bytes.get(header.total_size as usize..)?;
            self.has_our_clock = Some(header.flags & OWN_CLOCK == 0);
            return Some(rest);
        }
        let header = JitDumpRecordHeader::parse(ORDER, RawData::Single(bytes)).ok()?;
        let (record, rest) = bytes.split_at_checked(header.total_size as usize)?;
        let body = RawData::Single(record.get(JitDumpRecordHeader::SIZE..)?);
        if header.record_type == JitDumpRecordType::JIT_CODE_LOAD {
            let load = JitCodeLoadRecord::parse(ORDER, body).ok()?;
            let name = printable(&load.function_name.as_slice());
            self.add(
                header.timestamp,
                load.code_index,
                load.code_addr,
                load.code_bytes.len() as u64,
                name,
            );
        } else if header.record_type == JitDumpRecordType::JIT_CODE_MOVE {
            let moved = JitCodeMoveRecord::parse(ORDER, body).ok()?;
            if let Some(&old) = self.by_id.get(&moved.code_index) {
                let Function { place, name, .. } = &self.functions[old];
                self.add(
                    header.timestamp,
                    moved.code_index,
                    moved.new_code_addr,
                    place.end.0 - place.start.0,
                    name.clone(),
                );
            }
        }
        Some(rest)
    }

    fn add(&mut self, time: u64, id: u64, start: u64, size: u64, name: String) {
        let place = RuntimeAddress(start)..RuntimeAddress(start.saturating_add(size));
        if place.is_empty() {
            return;
        }
        let offset = self.functions.last().map_or(0, |last| {
            last.offset + (last.place.end.0 - last.place.start.0)
        });
        self.by_id.insert(id, self.functions.len());
        self.newest.insert(place.clone(), self.functions.len());
        self.functions.push(Function {
            time,
            place,
            offset,
            name,
        });
    }

    /// The lasting place of the code that was at `address` at `time`. Times must not go back.
    pub fn offset_at(&mut self, address: RuntimeAddress, time: u64) -> Option<FileOffset> {
        self.has_our_clock.filter(|&ours| ours)?;
        while let Some(next) = self
            .functions
            .get(self.applied)
            .filter(|next| next.time <= time)
        {
            self.current.insert(next.place.clone(), self.applied);
            self.applied += 1;
        }
        let function = &self.functions[*self.current.get(&address)?];
        Some(FileOffset(
            function.offset + (address.0 - function.place.start.0),
        ))
    }

    /// The start, the distance from it and the name, for a result of [`Dump::offset_at`].
    pub fn function(&self, offset: FileOffset) -> Option<(RuntimeAddress, u64, &str)> {
        let after = self
            .functions
            .partition_point(|function| function.offset <= offset.0);
        let function = &self.functions[after.checked_sub(1)?];
        Some((
            function.place.start,
            offset.0 - function.offset,
            &function.name,
        ))
    }

    pub fn newest(&self, address: RuntimeAddress) -> Option<(RuntimeAddress, String)> {
        let function = &self.functions[*self.newest.get(&address)?];
        Some((function.place.start, function.name.clone()))
    }
}
