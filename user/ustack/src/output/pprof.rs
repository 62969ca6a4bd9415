// SPDX-License-Identifier: MIT
//! pprof's gzipped `profile.proto`.

use std::io::{self, Write};

use prost::Message;

use crate::intern::Interner;
use crate::pprof::{Function, Line, Location, Mapping, Profile, Sample, Tag, ValueType};
use crate::symbols::{LabelId, Namer};
use crate::text::hex;
use crate::{Session, Snapshot};

/// Each event is a sample type. Threads become tags.
pub fn write(snapshot: &Snapshot, namer: &Namer, out: &mut dyn Write) -> io::Result<()> {
    write_with(snapshot, namer, None, out)
}

/// `session` adds the period and the duration. If `namer` [keeps sites](Namer::keeps_sites), there
/// are also addresses, lines and build IDs.
pub fn write_with(
    snapshot: &Snapshot,
    namer: &Namer,
    session: Option<&Session>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut writer = Writer {
        profile: Profile::default(),
        strings: Interner::default(),
        locations: Interner::default(),
    };
    writer.string("");
    writer.add_samples(snapshot, namer);
    writer.add_locations(namer, session);
    if let Some(session) = session {
        writer.add_timing(snapshot, session);
    }
    writer.profile.strings = writer.strings.values().to_vec();
    let mut packed = flate2::write::GzEncoder::new(out, flate2::Compression::default());
    packed.write_all(&writer.profile.encode_to_vec())?;
    packed.finish().map(drop)
}

/// The ids of all but strings count from 1.
struct Writer<'a> {
    profile: Profile,
    strings: Interner<String>,
    /// A function and the calls that were inlined into it, outermost first.
    locations: Interner<&'a [LabelId]>,
}

impl<'a> Writer<'a> {
    fn string(&mut self, text: &str) -> u32 {
        self.strings.intern_ref(text)
    }

    fn value_type(&mut self, name: &str, unit: &str) -> ValueType {
        ValueType {
            name: self.string(name),
            unit: self.string(unit),
        }
    }

    fn add_samples(&mut self, snapshot: &'a Snapshot, namer: &Namer) {
        let unit = if snapshot.weighs_time {
            "nanoseconds"
        } else {
            "count"
        };
        // Go's compiler looks for a type of this name.
        let counts_samples = snapshot.sections.len() == 1 && !snapshot.weighs_time;
        for (index, section) in snapshot.sections.iter().enumerate() {
            let kind = self.value_type(&section.event, unit);
            self.profile.default_sample_type = kind.name;
            self.profile.sample_types.push(kind);
            for row in &section.rows {
                let mut values = vec![0; snapshot.sections.len()];
                values[index] = row.stat.total;
                values.extend(counts_samples.then_some(row.stat.count));
                let frames = row
                    .path
                    .chunk_by(|_, &callee| namer.site(callee).is_inlined);
                let mut locations: Vec<_> = frames
                    .map(|frame| self.locations.intern(frame) + 1)
                    .collect();
                locations.reverse();
                let tags = row.thread.iter().flat_map(|thread| {
                    [
                        ("comm", thread.name.to_string()),
                        ("pid", thread.pid.to_string()),
                        ("tid", thread.tid.to_string()),
                    ]
                });
                let tags = tags
                    .map(|(key, text)| Tag {
                        key: self.string(key),
                        text: self.string(&text),
                    })
                    .collect();
                self.profile.samples.push(Sample {
                    locations,
                    values,
                    tags,
                });
            }
        }
        if counts_samples {
            let kind = self.value_type("samples", "count");
            self.profile.sample_types.push(kind);
        }
    }

    fn add_locations(&mut self, namer: &Namer, session: Option<&Session>) {
        let (mut modules, mut functions) = (Interner::default(), Interner::default());
        for (id, frame) in (1..).zip(self.locations.values()) {
            let line = |&label: &LabelId| {
                let (site, name) = (namer.site(label), &namer[label].name[..]);
                // The format has its own way to say what was inlined.
                let name = name
                    .strip_suffix(" (inlined)")
                    .filter(|_| site.is_inlined)
                    .unwrap_or(name);
                let function = (
                    name,
                    &namer[label].module,
                    &site.source.file,
                    site.source.first_line,
                );
                Line {
                    function: functions.intern(function) + 1,
                    line: site.source.line,
                }
            };
            let site = namer.site(frame[0]);
            self.profile.locations.push(Location {
                id,
                mapping: modules.intern((&namer[frame[0]].module, site.module)) + 1,
                address: site.address,
                lines: frame.iter().rev().map(line).collect(),
            });
        }
        for (id, &(name, _, file, first_line)) in (1..).zip(functions.values()) {
            let (name, file) = (self.string(name), self.string(file));
            self.profile.functions.push(Function {
                id,
                name,
                file,
                first_line,
            });
        }
        for (id, &(name, module)) in (1..).zip(modules.values()) {
            let known = session.map(|session| &session.tables.modules).zip(module);
            let path = known.map_or(name.clone(), |(modules, id)| modules.path(id));
            let build_id = known.and_then(|(modules, id)| modules.elf(id)?.build_id.clone());
            let (file, build_id) = (
                self.string(&path),
                self.string(&hex(&build_id.unwrap_or_default())),
            );
            // A mapping without bounds tells pprof that addresses are the file's own.
            self.profile.mappings.push(Mapping {
                id,
                limit: u64::MAX,
                file,
                build_id,
                has_functions: true,
            });
        }
    }

    fn add_timing(&mut self, snapshot: &Snapshot, session: &Session) {
        self.profile.nanoseconds = session.duration();
        let Some(section) = snapshot.sections.last() else {
            return;
        };
        let event = session
            .events
            .iter()
            .position(|event| event.name == section.event);
        let is_clock = event.is_some_and(|event| session.events[event].is_clock());
        let (name, unit) = if is_clock {
            ("cpu", "nanoseconds")
        } else {
            (&section.event[..], "count")
        };
        self.profile.period_type = Some(self.value_type(name, unit));
        self.profile.period = match event.and_then(|event| session.fixed_period(event)) {
            _ if snapshot.weighs_time => 1,
            period => period.unwrap_or(section.total.average()),
        };
    }
}
