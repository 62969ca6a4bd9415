// SPDX-License-Identifier: GPL-2.0
//! Reads what `perf script` prints.

use std::collections::HashMap;

use ustack_ktap::{Context, Failure, Outcome};

use crate::stack::{hex, End, Frame, Place, Stack};

pub const END_EVENT: &str = "unwind:unwind_user_end";

/// One sample.
#[derive(Clone, Debug)]
pub struct Sample {
    pub tid: u32,
    pub nanoseconds: u64,
    /// The rest of the sample's line: the event's name, then its fields.
    pub event: String,
    /// If perf found no stack for a cookie, it leaves the cookie as the only frame.
    pub stack: Stack,
}

/// The samples in time order, each with the end reason of its walk.
pub(super) fn joined(text: &str) -> Outcome<Vec<Sample>> {
    let mut all = parse(text)?;
    all.sort_by_key(|sample| sample.nanoseconds);

    // The joined output has no cookies. A sample's walk is its thread's next one, unless the
    // sample came after delivery; then it repeats the frames of the one before.
    let mut samples: Vec<Sample> = Vec::new();
    let mut waiting: HashMap<u32, Vec<usize>> = HashMap::new();
    let mut delivered: HashMap<u32, Stack> = HashMap::new();
    for mut sample in all {
        let waiting = waiting.entry(sample.tid).or_default();
        if !sample.event.starts_with(END_EVENT) {
            let repeated = delivered
                .get(&sample.tid)
                .filter(|s| s.frames == sample.stack.frames);
            sample.stack.end = repeated.and_then(|stack| stack.end);
            waiting.push(samples.len());
            samples.push(sample);
            continue;
        }
        let end = Some(End::parse(field(&sample.event, "end=")?)?);
        let Some(&last) = waiting.last() else {
            continue;
        };
        let frames = samples[last].stack.frames.clone();
        for index in waiting.drain(..) {
            if samples[index].stack.frames == frames {
                samples[index].stack.end = end;
            }
        }
        delivered.insert(sample.tid, Stack { frames, end });
    }
    Ok(samples)
}

/// The deferred records of `--no-merge-callchains`, with the end reasons for their cookies.
pub(super) fn deferred_records(text: &str) -> Outcome<Vec<(u64, Stack)>> {
    let mut ends = HashMap::new();
    let mut records = Vec::new();
    for Sample { event, stack, .. } in parse(text)? {
        if event.starts_with(END_EVENT) {
            ends.insert(
                hex(field(&event, "cookie=")?)?,
                End::parse(field(&event, "end=")?)?,
            );
        } else if event.contains("DEFERRED CALLCHAIN") {
            let cookie = hex(field(&event, "[cookie: ")?.trim_end_matches(']'))?;
            records.push((
                cookie,
                Stack {
                    end: ends.get(&cookie).copied(),
                    ..stack
                },
            ));
        }
    }
    Ok(records)
}

fn field<'a>(text: &'a str, name: &str) -> Outcome<&'a str> {
    let value = text
        .split_once(name)
        .and_then(|(_, rest)| rest.split(' ').next());
    value.context(format_args!("{name} in {text:?}"))
}

fn parse(text: &str) -> Outcome<Vec<Sample>> {
    let mut samples: Vec<Sample> = Vec::new();
    for line in text.lines().filter(|line| !line.is_empty()) {
        if line.contains("PERF_RECORD_LOST") {
            return Err(Failure::Broken(format!("perf lost records: {line}")));
        }
        match (line.strip_prefix('\t'), samples.last_mut()) {
            (Some(text), Some(sample)) => sample.stack.frames.push(frame(text).context(line)?),
            _ => samples.push(heading(line).context(line)?),
        }
    }
    Ok(samples)
}

/// `  TID  SECONDS.NANOSECONDS: EVENT: FIELDS`
fn heading(line: &str) -> Outcome<Sample> {
    let (tid, rest) = line.trim_start().split_once(' ').context("thread")?;
    let (time, event) = rest.trim_start().split_once(':').context("time")?;
    Ok(Sample {
        // A thread that has been reaped is -1.
        tid: tid.parse::<i32>()? as u32,
        nanoseconds: time.replace('.', "").parse()?,
        event: event.trim().to_owned(),
        stack: Stack::default(),
    })
}

/// `  ADDRESS (OBJECT+0xOFFSET)`, or `  ADDRESS ([unknown])`
fn frame(text: &str) -> Outcome<Frame> {
    let (address, object) = text.trim_start().split_once(" (").context("object")?;
    let object = object.strip_suffix(')').context("closing bracket")?;
    let place = match object.rsplit_once("+0x") {
        // perf may name it after the temporary copy that it reads symbols from.
        Some((name, offset)) if name.starts_with("[vdso") || name.starts_with("/tmp/perf-vdso") => {
            Place::Vdso {
                offset: hex(offset)?,
            }
        }
        // perf names anonymous code after the file where a JIT might list its symbols.
        Some((name, offset)) if name.starts_with('/') && !name.starts_with("/tmp/perf-") => {
            Place::File {
                path: name.trim_end_matches(" (deleted)").into(),
                offset: hex(offset)?,
            }
        }
        _ => Place::Elsewhere,
    };
    Ok(Frame {
        address: Some(hex(address)?),
        place,
    })
}
