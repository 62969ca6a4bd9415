// SPDX-License-Identifier: MIT
//! The Firefox Profiler's processed format, which keeps each table as a list for each column.
//!
//! `fxprof-processed-profile` writes the same, but cannot give a frame its file and line.

use std::io::{self, Write};
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{json, Map, Value};

use crate::intern::Interner;
use crate::profile::Thread;
use crate::symbols::{LabelId, LabelKind, Namer};

/// The viewer upgrades any older version than its own.
const VERSION: u32 = 55;
const CATEGORIES: [(&str, &str); 4] = [
    ("Other", "grey"),
    ("User", "yellow"),
    ("Kernel", "orange"),
    ("Waiting", "blue"),
];
const WAITING: usize = 3;

/// Times are milliseconds.
pub struct Sample {
    pub stack: Option<u32>,
    pub time: f64,
    pub weight: Value,
    pub cpu_microseconds: Option<u64>,
}

pub struct Wait {
    pub name: String,
    pub stack: Option<u32>,
    pub start: f64,
    pub end: f64,
}

pub struct Track {
    pub thread: Thread,
    pub name: String,
    pub samples: Vec<Sample>,
    pub waits: Vec<Wait>,
    /// A label, and whether it is the innermost frame of a wait.
    frames: Interner<(LabelId, bool)>,
    /// The caller's stack, and the frame.
    stacks: Interner<(Option<u32>, u32)>,
}

pub struct Profile<'a> {
    pub title: &'a str,
    pub start: SystemTime,
    pub interval: f64,
    /// Weights are milliseconds, not samples.
    pub weighs_time: bool,
    pub tracks: Vec<Track>,
}

fn table<const N: usize>(names: [&str; N], rows: impl Iterator<Item = [Value; N]>) -> Value {
    let mut columns = [const { Vec::new() }; N];
    for row in rows {
        columns
            .iter_mut()
            .zip(row)
            .for_each(|(column, cell)| column.push(cell));
    }
    let mut table = Map::from_iter([("length".into(), columns[0].len().into())]);
    table.extend(
        names
            .into_iter()
            .map(Into::into)
            .zip(columns.map(Value::Array)),
    );
    table.into()
}

macro_rules! row {
    ($($cell:expr),*) => { [$(json!($cell)),*] };
}

impl Track {
    pub fn new(thread: Thread, name: String) -> Self {
        Self {
            thread,
            name,
            samples: Vec::new(),
            waits: Vec::new(),
            frames: Interner::default(),
            stacks: Interner::default(),
        }
    }

    pub fn stack(&mut self, path: &[LabelId], waits: bool) -> Option<u32> {
        path.iter()
            .enumerate()
            .fold(None, |caller, (depth, &label)| {
                let frame = self
                    .frames
                    .intern((label, waits && depth + 1 == path.len()));
                Some(self.stacks.intern((caller, frame)))
            })
    }

    fn weight(&self) -> f64 {
        let weights = self
            .samples
            .iter()
            .map(|sample| match sample.cpu_microseconds {
                Some(microseconds) => microseconds as f64 / 1e3,
                None => sample.weight.as_f64().unwrap_or(0.0),
            });
        weights.sum()
    }

    /// Adds the tables of frames, functions and modules.
    fn describe_code(&self, namer: &Namer, strings: &mut Interner<String>, track: &mut Value) {
        let (mut functions, mut modules) = (Interner::default(), Interner::default());
        let known = |line: u32| (line != 0).then_some(line);
        let frame = |&(id, waits): &(LabelId, bool)| {
            let (label, site) = (&namer[id], namer.site(id));
            let category = match label.kind {
                _ if waits => WAITING,
                LabelKind::User => 1,
                LabelKind::Kernel => 2,
                LabelKind::Gap | LabelKind::Group => 0,
            };
            let function = functions.intern((label, &site.source.file, site.source.first_line));
            row![
                function,
                category,
                0,
                known(site.source.line),
                (),
                -1,
                0,
                (),
                0
            ]
        };
        let names = [
            "func",
            "category",
            "subcategory",
            "line",
            "column",
            "address",
            "inlineDepth",
            "nativeSymbol",
            "innerWindowID",
        ];
        track["frameTable"] = table(names, self.frames.values().iter().map(frame));

        let names = [
            "name",
            "resource",
            "fileName",
            "lineNumber",
            "columnNumber",
            "isJS",
            "relevantForJS",
        ];
        let rows = functions.values().iter().map(|&(label, file, line)| {
            let module = (!label.module.is_empty()).then(|| modules.intern(&label.module));
            let name = strings.intern_ref(&label.name[..]);
            let file = (!file.is_empty()).then(|| strings.intern_ref(&file[..]));
            row![
                name,
                module.map_or(-1, i64::from),
                file,
                known(line),
                (),
                false,
                false
            ]
        });
        track["funcTable"] = table(names, rows);
        let rows = modules
            .values()
            .iter()
            .map(|name| row![strings.intern_ref(&name[..]), 0, (), ()]);
        track["resourceTable"] = table(["name", "type", "lib", "host"], rows);
    }

    fn to_json(&self, tid: String, weighs_time: bool, namer: &Namer) -> Value {
        let mut strings = Interner::<String>::default();
        let stacks = self
            .stacks
            .values()
            .iter()
            .map(|(caller, frame)| row![caller, frame]);
        let samples = self
            .samples
            .iter()
            .map(|one| row![one.stack, one.time, one.weight, one.cpu_microseconds]);
        let mut samples = table(["stack", "time", "weight", "threadCPUDelta"], samples);
        samples["weightType"] = json!(if weighs_time { "tracing-ms" } else { "samples" });
        if self
            .samples
            .iter()
            .all(|one| one.cpu_microseconds.is_none())
        {
            _ = samples
                .as_object_mut()
                .map(|columns| columns.remove("threadCPUDelta"));
        }
        let marker = |wait: &Wait| {
            let data = json!({ "type": "Wait", "cause": { "stack": wait.stack } });
            // Phase 1 is an interval.
            row![
                strings.intern_ref(&wait.name[..]),
                wait.start,
                wait.end,
                1,
                WAITING,
                data
            ]
        };
        let names = ["name", "startTime", "endTime", "phase", "category", "data"];
        let mut track = json!({
            "name": self.name,
            "pid": self.thread.pid.to_string(),
            "tid": tid,
            "processName": &*self.thread.process_name,
            "processType": "default",
            // A main thread would be shown under its process's name, without the event.
            "isMainThread": false,
            "processStartupTime": 0,
            "processShutdownTime": null,
            "registerTime": 0,
            "unregisterTime": null,
            "pausedRanges": [],
            "showMarkersInTimeline": !self.waits.is_empty(),
            "nativeSymbols": table(["name", "address", "functionSize", "libIndex"], std::iter::empty()),
        });
        track["markers"] = table(names, self.waits.iter().map(marker));
        track["stackTable"] = table(["prefix", "frame"], stacks);
        track["samples"] = samples;
        self.describe_code(namer, &mut strings, &mut track);
        track["stringArray"] = json!(strings.values());
        track
    }
}

impl Profile<'_> {
    pub fn write(mut self, namer: &Namer, out: &mut dyn Write) -> io::Result<()> {
        self.tracks
            .sort_by_key(|track| (track.thread.pid, track.thread.tid));
        let weights = self.tracks.iter().map(Track::weight).enumerate();
        let busiest = weights.max_by(|a, b| a.1.total_cmp(&b.1).then(b.0.cmp(&a.0)));
        let categories = CATEGORIES.map(
            |(name, color)| json!({ "name": name, "color": color, "subcategories": ["Other"] }),
        );
        let meta = json!({
            "product": self.title,
            "startTime": self.start.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64() * 1e3,
            "interval": self.interval,
            "version": 24,
            "preprocessedProfileVersion": VERSION,
            "processType": 0,
            "categories": categories,
            "sampleUnits": { "time": "ms", "eventDelay": "ms", "threadCPUDelta": "µs" },
            "markerSchema": [{
                "name": "Wait",
                "display": ["marker-chart", "marker-table", "timeline-overview"],
                "fields": [],
            }],
            "symbolicated": true,
            "usesOnlyOneStackType": true,
            "sourceCodeIsNotOnSearchfox": true,
            "initialSelectedThreads": Vec::from_iter(busiest.map(|(index, _)| index)),
        });
        // One track at a time, as JSON values take much memory.
        write!(
            out,
            r#"{{"meta":{meta},"libs":[],"pages":[],"counters":[],"threads":["#
        )?;
        let mut separator = "";
        for same in self.tracks.chunk_by(|a, b| a.thread.tid == b.thread.tid) {
            for (index, track) in same.iter().enumerate() {
                let tid = match index {
                    0 => track.thread.tid.to_string(),
                    _ => format!("{}.{index}", track.thread.tid),
                };
                let track = track.to_json(tid, self.weighs_time, namer);
                write!(out, "{}{track}", std::mem::replace(&mut separator, ","))?;
            }
        }
        write!(out, "]}}")
    }
}
