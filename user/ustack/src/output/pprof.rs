// SPDX-License-Identifier: MIT
//! pprof's gzipped `profile.proto`. Only the fields in use are declared.

use std::io::{self, Write};

use prost::Message;

use crate::intern::Interner;
use crate::symbols::{LabelId, Namer};
use crate::Snapshot;

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
}

#[derive(Message)]
struct ValueType {
    #[prost(uint32, tag = "1")]
    name: u32,
    #[prost(uint32, tag = "2")]
    unit: u32,
}

#[derive(Message)]
struct Sample {
    #[prost(uint32, repeated, tag = "1")]
    locations: Vec<u32>,
    #[prost(uint64, repeated, tag = "2")]
    values: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    tags: Vec<Tag>,
}

#[derive(Message)]
struct Tag {
    #[prost(uint32, tag = "1")]
    key: u32,
    #[prost(uint32, tag = "2")]
    text: u32,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint32, tag = "1")]
    id: u32,
    #[prost(uint32, tag = "5")]
    file: u32,
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint32, tag = "1")]
    id: u32,
    #[prost(uint32, tag = "2")]
    mapping: u32,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint32, tag = "1")]
    function: u32,
}

#[derive(Message)]
struct Function {
    #[prost(uint32, tag = "1")]
    id: u32,
    #[prost(uint32, tag = "2")]
    name: u32,
}

/// Each event is a sample type. Threads become tags.
pub fn write(snapshot: &Snapshot, namer: &Namer, out: &mut dyn Write) -> io::Result<()> {
    let mut profile = Profile::default();
    let mut strings = Interner::<String>::default();
    let mut string = |text: &str| strings.intern_ref(text);
    string("");
    // Ids count from 1.
    let (mut labels, mut modules) = (Interner::<LabelId>::default(), Interner::<&str>::default());

    for (index, section) in snapshot.sections.iter().enumerate() {
        let unit = string(if snapshot.weighs_time {
            "nanoseconds"
        } else {
            "count"
        });
        profile.sample_types.push(ValueType {
            name: string(&section.event),
            unit,
        });
        for row in &section.rows {
            let mut values = vec![0; snapshot.sections.len()];
            values[index] = row.stat.total;
            let tags = row.thread.iter().flat_map(|thread| {
                [
                    ("comm", thread.name.to_string()),
                    ("pid", thread.pid.to_string()),
                    ("tid", thread.tid.to_string()),
                ]
            });
            profile.samples.push(Sample {
                locations: row
                    .path
                    .iter()
                    .rev()
                    .map(|&label| labels.intern(label) + 1)
                    .collect(),
                values,
                tags: tags
                    .map(|(key, text)| Tag {
                        key: string(key),
                        text: string(&text),
                    })
                    .collect(),
            });
        }
    }
    for (id, &label) in (1..).zip(labels.values()) {
        let mapping = modules.intern(&namer[label].module) + 1;
        profile.functions.push(Function {
            id,
            name: string(&namer[label].name),
        });
        profile.locations.push(Location {
            id,
            mapping,
            lines: vec![Line { function: id }],
        });
    }
    for (id, module) in (1..).zip(modules.values()) {
        profile.mappings.push(Mapping {
            id,
            file: string(module),
            has_functions: true,
        });
    }
    profile.strings = strings.values().to_vec();

    let mut packed = flate2::write::GzEncoder::new(out, flate2::Compression::default());
    packed.write_all(&profile.encode_to_vec())?;
    packed.finish().map(drop)
}
