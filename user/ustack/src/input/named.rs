// SPDX-License-Identifier: MIT
//! Feeds a session the formats that hold names and sums: folded stacks and pprof.

use std::io::{BufRead, Read};

use anyhow::{anyhow, ensure, Context as _, Result};
use prost::Message;
use rustc_hash::FxHashMap;

use super::source::Extent;
use crate::code::Source;
use crate::pprof::{Profile, Sample};
use crate::profile::{Context, Fate, Frame, FrameId, Stat, Thread};
use crate::session::Event;
use crate::text::printable;
use crate::{Mode, Session};

/// Keeps sums and shares from overflowing.
const MAX_SAMPLES: u64 = 1 << 52;
const INLINED: &str = " (inlined)";

/// A function and the calls that were inlined into it.
struct Call {
    module: String,
    /// Innermost first.
    sources: Vec<Source>,
}

/// The path and the weight of a line of folded stacks.
pub fn folded_line(line: &[u8]) -> Option<(&[u8], u64)> {
    let line = line.trim_ascii_end();
    let space = line.iter().rposition(|&byte| byte == b' ')?;
    Some((
        &line[..space],
        std::str::from_utf8(&line[space + 1..]).ok()?.parse().ok()?,
    ))
}

/// The first of several frames is taken for the thread's name, as we and `perf script` put it there.
pub fn read_folded(input: impl BufRead, session: &mut Session) -> Result<Extent> {
    session.events.push(Event {
        name: "folded".into(),
        ..Event::default()
    });
    for (number, line) in (1u64..).zip(input.split(b'\n')) {
        let line = line?;
        if line.trim_ascii().is_empty() {
            continue;
        }
        let Some((path, weight)) = folded_line(&line) else {
            return Ok(Extent::Partial(format!("line {number} is cut off or is no folded stack, so only a part was read; write the file again")));
        };
        let path = printable(path);
        let (name, path) = path.split_once(';').unwrap_or(("[unknown]", &path));
        let names: Vec<_> = path.split(';').collect();
        let source = |name: &&str| Source {
            function: name.strip_suffix(INLINED).unwrap_or(name).into(),
            ..Source::default()
        };
        let call = |names: &[&str]| Call {
            module: names[0].split_once(":fn_").unwrap_or_default().0.into(),
            sources: names.iter().rev().map(source).collect(),
        };
        let calls = names
            .chunk_by(|_, callee| callee.ends_with(INLINED))
            .rev()
            .map(call)
            .collect();
        let thread = Thread {
            pid: 0,
            tid: 0,
            name: name.into(),
            process_name: name.into(),
        };
        add(
            0,
            thread,
            calls,
            Stat {
                count: weight,
                total: weight,
                ..Stat::of(1)
            },
            session,
        )?;
    }
    Ok(Extent::Complete)
}

pub fn read_pprof(mut input: impl Read, session: &mut Session) -> Result<Extent> {
    const DAMAGED: &str = "its pprof data is cut off or damaged; write the file again";
    let mut bytes = Vec::new();
    input.read_to_end(&mut bytes)?;
    let profile = Profile::decode(&bytes[..]).map_err(|_| anyhow!(DAMAGED))?;
    let text = |id: u32| {
        profile
            .strings
            .get(id as usize)
            .map(|text| printable(text.as_bytes()))
    };
    let functions: FxHashMap<_, _> = profile.functions.iter().map(|one| (one.id, one)).collect();
    let locations: FxHashMap<_, _> = profile.locations.iter().map(|one| (one.id, one)).collect();
    let files: FxHashMap<_, _> = profile
        .mappings
        .iter()
        .map(|one| (one.id, one.file))
        .collect();
    let call = |id: &u32| {
        let location = locations.get(id)?;
        let sources = location.lines.iter().map(|line| {
            let function = functions.get(&line.function)?;
            Some(Source {
                function: text(function.name)?,
                file: text(function.file)?,
                line: line.line,
                first_line: function.first_line,
            })
        });
        let sources = sources
            .collect::<Option<Vec<_>>>()
            .filter(|sources| !sources.is_empty())?;
        Some(Call {
            module: text(files.get(&location.mapping).copied().unwrap_or(0))?,
            sources,
        })
    };
    let thread = |sample: &Sample| {
        let tag = |key| {
            text(
                sample
                    .tags
                    .iter()
                    .find(|tag| text(tag.key).is_some_and(|own| own == key))?
                    .text,
            )
        };
        let id = |key| tag(key).and_then(|id| id.parse().ok()).unwrap_or(0);
        let name = tag("comm").unwrap_or("[unknown]".into());
        Thread {
            pid: id("pid"),
            tid: id("tid"),
            name: name.as_str().into(),
            process_name: name.into(),
        }
    };

    let mut names = profile
        .sample_types
        .iter()
        .map(|kind| text(kind.name))
        .collect::<Option<Vec<_>>>()
        .context(DAMAGED)?;
    let has_counts = names.len() == 2 && names.pop_if(|name| name == "samples").is_some();
    if profile
        .sample_types
        .first()
        .and_then(|kind| text(kind.unit))
        .is_some_and(|unit| unit == "nanoseconds")
    {
        session.mode = Mode::OffCpu;
    }
    session.events = names
        .into_iter()
        .map(|name| Event {
            name,
            ..Event::default()
        })
        .collect();
    for sample in &profile.samples {
        for (event, &total) in sample.values.iter().enumerate().take(session.events.len()) {
            let count = match sample.values.get(1) {
                Some(&count) if has_counts => count,
                _ if session.mode.weighs_time() => total.min(1),
                _ => total,
            };
            let calls = sample
                .locations
                .iter()
                .map(call)
                .collect::<Option<_>>()
                .context(DAMAGED)?;
            add(
                event,
                thread(sample),
                calls,
                Stat {
                    count,
                    ..Stat::of(total)
                },
                session,
            )?;
        }
    }
    Ok(Extent::Complete)
}

/// `calls` is innermost first.
fn add(
    event: usize,
    thread: Thread,
    mut calls: Vec<Call>,
    stat: Stat,
    session: &mut Session,
) -> Result<()> {
    ensure!(
        stat.count < MAX_SAMPLES - session.taken,
        "its weights are too large to add up; divide them"
    );
    if stat.count == 0 {
        return Ok(());
    }
    let name = |call: &Call| {
        call.sources
            .last()
            .map(|source| source.function.clone())
            .unwrap_or_default()
    };
    let marked = calls.last().and_then(|call| Fate::of_marker(&name(call)));
    calls.truncate(calls.len() - usize::from(marked.is_some()));
    let user = calls.split_off(
        calls
            .iter()
            .take_while(|call| call.module == "[kernel]")
            .count(),
    );
    let fate = marked.unwrap_or(if user.is_empty() {
        Fate::KernelOnly
    } else {
        Fate::Whole
    });

    let tables = &mut session.tables;
    let kernel: Vec<FrameId> = calls
        .iter()
        .map(|call| {
            tables
                .frames
                .intern(Frame::KernelFunction(name(call).into()))
        })
        .collect();
    let frame = |call: Call| {
        let (module, offset) = tables.modules.add_named(&call.module, call.sources);
        tables.frames.intern(Frame::File { module, offset })
    };
    let user: Vec<_> = user.into_iter().map(frame).collect();
    let context = Context {
        event: event as u32,
        thread: tables.threads.intern(thread),
        cgroup: 0,
        kernel: tables.stacks.intern_ref(&kernel[..]),
        user: tables.stacks.intern_ref(&user[..]),
        fate,
        lock: None,
    };
    session.add_sum(context, stat);
    Ok(())
}
