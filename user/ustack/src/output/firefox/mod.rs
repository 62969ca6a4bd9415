// SPDX-License-Identifier: MIT
//! The Firefox Profiler's JSON. Frames have files and lines if the namer
//! [keeps sites](Namer::keeps_sites).

mod tables;

use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::profile::Stat;
use crate::selection::{Selection, Selector};
use crate::session::{Moment, RUNNING};
use crate::snapshot::path_of;
use crate::symbols::Namer;
use crate::{live, Key, Session, Snapshot};
use tables::{Profile, Sample, Track, Wait};

type Tracks<K> = IndexMap<K, Track, FxBuildHasher>;

/// A wait is drawn as up to this many samples, so that a part of it can be selected.
const MAX_SLICES: u64 = 64;

fn milliseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e6
}

/// For samples without times: the call tree and flame graph are exact, but the order along the
/// timeline means nothing. Each thread gets a track for each event.
pub fn write(
    snapshot: &Snapshot,
    namer: &Namer,
    title: &str,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut tracks = Tracks::default();
    for section in &snapshot.sections {
        let (unit, note) = match 10u64.pow((section.total.average() / 10).max(1).ilog10()) {
            _ if snapshot.weighs_time => (1e6, String::new()),
            _ if !section.weighs_events() => (1.0, String::new()),
            unit => (unit as f64, format!(", 1 sample = {unit} events")),
        };
        for row in &section.rows {
            let Some(thread) = &row.thread else { continue };
            let track = tracks.entry((thread, &section.event)).or_insert_with(|| {
                Track::new(
                    thread.clone(),
                    format!("{} ({}{note})", thread.name, section.event),
                )
            });
            let weight = row.stat.total as f64 / unit;
            let end = |last: &Sample| last.time + last.weight.as_f64().unwrap_or(0.0);
            let sample = Sample {
                stack: track.stack(&row.path, false),
                time: track.samples.last().map_or(0.0, end),
                weight: if unit == 1.0 {
                    row.stat.total.into()
                } else {
                    weight.into()
                },
                // The viewer hides tracks that used no CPU.
                cpu_microseconds: Some((weight * 1e3) as u64),
            };
            track.samples.push(sample);
        }
    }
    let profile = Profile {
        title,
        start: SystemTime::now(),
        interval: 1.0,
        weighs_time: snapshot.weighs_time,
        tracks: tracks.into_values().collect(),
    };
    profile.write(namer, out)
}

/// Each sample of the session's [timeline](Session::timeline) at its time, and each wait as a marker.
pub fn write_timeline(
    session: &Session,
    namer: &mut Namer,
    (keys, selection): (&[Key], &Selection),
    title: &str,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut moments: Vec<_> = session.timeline.iter().flatten().collect();
    moments.sort_by_key(|moment| moment.time);
    let mut periods = vec![Stat::default(); session.events.len()];
    for moment in &moments {
        periods[moment.context.event as usize].add(Stat::of(moment.weight));
    }
    let first = moments.first().map_or(0, |moment| moment.time);
    let (mut selector, mut tracks, mut stacks) = (
        Selector::new(selection),
        Tracks::default(),
        FxHashMap::default(),
    );
    for &Moment {
        context,
        time,
        weight,
    } in moments
    {
        let (thread, event) = (
            &session.tables.threads[context.thread],
            &session.events[context.event as usize],
        );
        let kind = (!session.is_wall()).then_some(&event.name);
        let track = tracks
            .entry((thread.pid, thread.tid, kind))
            .or_insert_with(|| Track::new(thread.clone(), String::new()));
        // A thread goes by its last name.
        if track.name.is_empty() || track.thread != *thread {
            track.name = kind.map_or(thread.name.to_string(), |kind| {
                format!("{} ({kind})", thread.name)
            });
            track.thread = thread.clone();
        }
        let waits = session.mode.weighs_time() && event.name != RUNNING;
        let stack = *stacks.entry(context).or_insert_with(|| {
            track.stack(
                &path_of(&context, keys, session, &mut selector, namer)?,
                waits,
            )
        });
        let (time, periods) = (time - first, &periods[context.event as usize]);
        if stack.is_none() {
            continue;
        }
        if waits {
            let name = context.lock.map_or(&event.name[..], |lock| lock.kind.0);
            add_wait(track, name, stack, time, weight);
            continue;
        }
        let is_cpu_time = session.mode.weighs_time() || (event.is_clock() && weight > 1);
        track.samples.push(Sample {
            stack,
            time: milliseconds(time),
            weight: match () {
                () if session.mode.weighs_time() => milliseconds(weight).into(),
                () if periods.min == periods.max => 1.into(),
                () => (weight as f64 / periods.average().max(1) as f64).into(),
            },
            cpu_microseconds: is_cpu_time.then_some(weight / 1000),
        });
    }
    let mut tracks: Vec<_> = tracks
        .into_values()
        .filter(|track| !track.samples.is_empty())
        .collect();
    for track in &mut tracks {
        track.samples.sort_by(|a, b| a.time.total_cmp(&b.time));
        // Beside waits alone, a column of zeros would have the viewer hide every track.
        if !session.is_wall() && session.mode.weighs_time() {
            track
                .samples
                .iter_mut()
                .for_each(|sample| sample.cpu_microseconds = None);
        }
    }
    let mut clocks = session.events.iter().zip(&periods);
    let clock = clocks.find(|(event, periods)| event.is_clock() && periods.min > 1);
    let age = if session.live {
        live::now().saturating_sub(first)
    } else {
        0
    };
    let profile = Profile {
        title,
        start: SystemTime::now() - Duration::from_nanos(age),
        interval: clock.map_or(1.0, |(_, periods)| milliseconds(periods.average())),
        weighs_time: session.mode.weighs_time(),
        tracks,
    };
    profile.write(namer, out)
}

fn add_wait(track: &mut Track, name: &str, stack: Option<u32>, start: u64, length: u64) {
    let slices = (length / 1_000_000).clamp(1, MAX_SLICES);
    let (start, length) = (milliseconds(start), milliseconds(length));
    let step = length / slices as f64;
    track.samples.extend((0..slices).map(|slice| Sample {
        stack,
        time: start + step * (slice as f64 + 0.5),
        weight: step.into(),
        cpu_microseconds: Some(0),
    }));
    track.waits.push(Wait {
        name: name.into(),
        stack,
        start,
        end: start + length,
    });
}
