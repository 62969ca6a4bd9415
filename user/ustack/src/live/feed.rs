// SPDX-License-Identifier: MIT
//! Hands a recorder's records to its session, and to the session's journal.

use perf_event_open_sys::bindings as sys;

use super::mapped_files::MappedFiles;
use super::opener::Directory;
use super::present;
use super::reader::{self, Entry};
use crate::perf::encode::Encoder;
use crate::perf::record::{Header, Origin, Parsed, Record, HEADER_BYTES};
use crate::Session;

pub fn encoder_of(event: usize, directory: &Directory) -> Encoder {
    let is_its = |id: &&u64| directory[*id].0 == event;
    Encoder(directory.keys().filter(is_its).min().copied().unwrap_or(0))
}

/// Feeds `session` what happened to the `running` processes before the recording.
pub fn describe_present(
    running: &[u32],
    directory: &Directory,
    files: &mut MappedFiles,
    session: &mut Session,
) {
    let encoder = encoder_of(0, directory);
    if let Some(journal) = &mut session.journal {
        for (&id, &(event, _)) in directory {
            journal
                .events
                .get_mut(event)
                .into_iter()
                .for_each(|(_, ids)| ids.push(id));
        }
        for record in present::kernel(&session.tables.kernel, encoder) {
            journal.add(&record, &Parsed::Record(Record::Other));
        }
        for (&id, path) in &session.tables.cgroups {
            journal.add(&encoder.cgroup(id, path), &Parsed::Record(Record::Other));
        }
    }
    for record in running
        .iter()
        .flat_map(|&pid| present::process(pid, encoder))
    {
        reader::entry(&record, files)
            .into_iter()
            .for_each(|entry| feed(entry, directory, session));
    }
}

/// Starts the clocks of threads that were there before `time`, and might never make a record. Each
/// comes with its process, and with its stack if it sleeps. The next record of any other shows
/// whether it was running or preempted.
pub fn describe_threads(
    threads: Vec<(u32, u32, Option<Vec<u64>>)>,
    time: u64,
    directory: &Directory,
    session: &mut Session,
) {
    let Some(event) = session.events.iter().position(|event| event.marks_switches) else {
        return;
    };
    let (encoder, layout) = (encoder_of(event, directory), session.events[event].layout);
    let saw_inline_stack = session.saw_inline_stack;
    for (pid, tid, stack) in threads {
        let origin = Origin {
            pid,
            tid,
            cpu: 0,
            time,
        };
        for record in encoder.leave_cpu(origin, layout, stack.as_deref()) {
            let entry = reader::entry(&record, &mut MappedFiles::default());
            entry
                .into_iter()
                .for_each(|entry| feed(entry, directory, session));
        }
    }
    // These stacks say nothing about the kernel's.
    session.saw_inline_stack = saw_inline_stack;
}

pub fn feed(entry: Entry, directory: &Directory, session: &mut Session) {
    let (Some(header), Some(&(event, layout))) =
        (Header::parse(&entry.bytes), directory.get(&entry.event_id))
    else {
        return;
    };
    let Some(parsed) = layout.parse_fully(header.kind, header.misc, &entry.bytes[HEADER_BYTES..])
    else {
        return session.malformed += 1;
    };
    session.advance(entry.time);
    if let Some(mut journal) = session.journal.take() {
        let is_kept = match &parsed {
            // The walks' verdicts are not in the file.
            _ if event >= journal.events.len() => false,
            Parsed::Sample(sample, _) => {
                let cgroup = layout.has(sys::PERF_SAMPLE_CGROUP).then_some(sample.cgroup);
                session.kept_thread(sample.origin, cgroup).is_some()
            }
            _ => true,
        };
        if is_kept {
            journal.add(&entry.bytes, &parsed);
        }
        session.journal = Some(journal);
    }
    match parsed {
        Parsed::Record(Record::Mmap(mut mmap)) => {
            let (identity, file) = entry.file.map(|opened| *opened).unzip();
            mmap.identity = identity.unwrap_or(mmap.identity);
            session.map(mmap, file.flatten());
        }
        parsed => session.feed_parsed(event, parsed),
    }
}
