// SPDX-License-Identifier: MIT
//! The Firefox Profiler's JSON.
//!
//! A session keeps sums, not times, so the call tree and flame graph are exact, but the order
//! along the timeline means nothing.

use std::io::{self, Write};
use std::time::SystemTime;

use fxprof_processed_profile::{
    CategoryColor, CpuDelta, Frame, FrameFlags, FrameInfo, Profile, SamplingInterval, Timestamp,
};
use rustc_hash::FxHashMap;

use crate::symbols::{LabelId, LabelKind, Namer};
use crate::Snapshot;

/// Each thread gets a track for each event. Times are rounded to microseconds.
pub fn write(
    snapshot: &Snapshot,
    namer: &Namer,
    title: &str,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (step, unit, note) = match snapshot.weighs_time {
        true => (1_000, 1_000, ", 1 sample = 1 us"),
        false => (1_000_000, 1, ""),
    };
    let mut profile = Profile::new(
        title,
        SystemTime::now().into(),
        SamplingInterval::from_nanos(step),
    );
    profile.set_symbolicated(true);
    let user = profile.add_category("User", CategoryColor::Yellow);
    let kernel = profile.add_category("Kernel", CategoryColor::Orange);
    let other = profile.add_category("Not code", CategoryColor::Gray);
    let start = Timestamp::from_nanos_since_reference(0);
    let mut processes = FxHashMap::default();

    for section in &snapshot.sections {
        let mut tracks = FxHashMap::default();
        for row in &section.rows {
            let Some(thread) = &row.thread else { continue };
            let (track, elapsed) = tracks.entry(thread).or_insert_with(|| {
                let process = processes
                    .entry((thread.pid, &thread.process_name))
                    .or_insert_with(|| {
                        profile.add_process(&thread.process_name, thread.pid, start)
                    });
                // A main thread would be shown under its process's name, without the event.
                let track = profile.add_thread(*process, thread.tid, start, false);
                profile
                    .set_thread_name(track, &format!("{} ({}{note})", thread.name, section.event));
                (track, 0u64)
            });
            let frame = |&label: &LabelId| FrameInfo {
                frame: Frame::Label(profile.intern_string(&namer[label].name)),
                category_pair: match namer[label].kind {
                    LabelKind::User => user.into(),
                    LabelKind::Kernel => kernel.into(),
                    LabelKind::Gap | LabelKind::Group => other.into(),
                },
                flags: FrameFlags::empty(),
            };
            let frames: Vec<_> = row.path.iter().map(frame).collect();
            let stack = profile.intern_stack_frames(*track, frames.into_iter());
            let mut left = row.stat.total.saturating_add(unit / 2) / unit;
            while left != 0 {
                let weight = i32::try_from(left).unwrap_or(i32::MAX);
                let time = Timestamp::from_nanos_since_reference(elapsed.saturating_mul(step));
                profile.add_sample(*track, time, stack, CpuDelta::ZERO, weight);
                *elapsed = elapsed.saturating_add(weight as u64);
                left -= weight as u64;
            }
        }
    }
    Ok(serde_json::to_writer(out, &profile)?)
}
