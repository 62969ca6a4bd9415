// SPDX-License-Identifier: MIT
//! Writes recordings that only a real processor could make.

use std::fs;
use std::path::Path;

use tempfile::TempDir;

use crate::support::{bytes, ustack, Program, PID};

pub const KERNEL: u64 = 1;
pub const USER: u64 = 2;
/// The fields IP, TID, TIME, CALLCHAIN, PERIOD and IDENTIFIER.
pub const FIELDS: u64 = 0x1_0127;

/// A `perf.data` as a machine with a PMU would write it.
pub struct Recording {
    events: Vec<(Vec<u8>, Vec<u8>)>,
    pub records: Vec<u8>,
    pub time: u64,
}

impl Recording {
    /// Hardware events 0 (cycles), 1 (instructions) and so on, each with its ids. The words after
    /// the period in their attributes start with `attributes`.
    pub fn new(ids: &[&[u64]], attributes: &[u64]) -> Self {
        let event = |(config, ids): (u64, &&[u64])| {
            let mut words = [&[128 << 32, config, 4000], attributes].concat();
            words.resize(16, 0);
            // Frequency mode, with sample_id_all and deferral.
            words[5] |= 1 << 10 | 1 << 18 | 1 << 38;
            (bytes(&words), bytes(ids))
        };
        Self {
            events: (0..).zip(ids).map(event).collect(),
            records: Vec::new(),
            time: 0,
        }
    }

    /// Stamps records with `CLOCK_MONOTONIC`, as `perf record -k mono` does.
    pub fn use_monotonic_clock(&mut self) {
        let attributes = &mut self.events[0].0;
        (attributes[43], attributes[92]) = (attributes[43] | 1 << 1, 1);
    }

    pub fn of(program: &Program) -> Self {
        let mut recording = Self::new(&[&[1]], &[FIELDS]);
        for mapping in &program.mappings {
            let place = [
                mapping.start.0,
                mapping.end.0 - mapping.start.0,
                mapping.offset.0,
            ];
            recording.map(USER, place, program.path.to_str().unwrap());
        }
        recording
    }

    fn task() -> u64 {
        u64::from(PID) << 32 | u64::from(PID)
    }

    pub fn raw(&mut self, kind: u64, misc: u64, body: &[u64]) {
        self.records.extend(bytes(&[kind
            | misc << 32
            | (8 + 8 * body.len() as u64) << 48]));
        self.records.extend(bytes(body));
    }

    /// Any record but a sample.
    pub fn note(&mut self, kind: u64, misc: u64, body: &[u64], name: &str) {
        self.time += 1;
        let mut text = name.as_bytes().to_vec();
        text.resize(
            (text.len() + usize::from(!name.is_empty())).next_multiple_of(8),
            0,
        );
        let text = text
            .as_chunks()
            .0
            .iter()
            .map(|word| u64::from_le_bytes(*word));
        let words: Vec<_> = body
            .iter()
            .copied()
            .chain(text)
            .chain([Self::task(), self.time, 1])
            .collect();
        self.raw(kind, misc, &words);
    }

    /// `place` is the start, the length and the offset.
    pub fn map(&mut self, mode: u64, place: [u64; 3], path: &str) {
        self.note(1, mode, &[&[Self::task()][..], &place].concat(), path);
    }

    /// `rest` follows the period.
    pub fn sample_with(&mut self, id: u64, mode: u64, ip: u64, period: u64, rest: &[u64]) {
        self.time += 1;
        self.raw(
            9,
            mode,
            &[&[id, ip, Self::task(), self.time, period], rest].concat(),
        );
    }

    pub fn sample(&mut self, mode: u64, ip: u64, period: u64, chain: &[u64]) {
        self.sample_with(
            1,
            mode,
            ip,
            period,
            &[&[chain.len() as u64], chain].concat(),
        );
    }

    pub fn write(&self, path: &Path) {
        let (mut table, mut ids) = (Vec::new(), Vec::new());
        let ids_start = 104 + 144 * self.events.len() as u64;
        for (attributes, own) in &self.events {
            table.extend(attributes);
            table.extend(bytes(&[ids_start + ids.len() as u64, own.len() as u64]));
            ids.extend(own);
        }
        let (start, size) = (ids_start + ids.len() as u64, self.records.len() as u64);
        let header = [
            104,
            144,
            104,
            table.len() as u64,
            start,
            size,
            0,
            0,
            0,
            0,
            0,
            0,
        ];
        fs::write(
            path,
            [
                b"PERFILE2",
                &bytes(&header)[..],
                &table,
                &ids,
                &self.records,
            ]
            .concat(),
        )
        .unwrap();
    }

    /// The tool's output and notices.
    pub fn report(&self, options: &str) -> (String, String) {
        let directory = TempDir::new().unwrap();
        self.write(&directory.path().join("perf.data"));
        let (code, out, err) = ustack(directory.path(), &format!("report {options}"));
        assert_eq!(code, Some(0), "{err}");
        (out, err)
    }

    pub fn folded(&self, keys: &str) -> String {
        self.report(&format!("--format folded -s {keys}"))
            .0
            .replace("[cut];", "")
    }
}
