// SPDX-License-Identifier: MIT
//! Feeds the records of a `perf.data` to a session.

use std::cell::Cell;
use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use anyhow::{anyhow, ensure, Context, Result};
use linux_perf_data::{PerfFileReader, PerfFileRecord};
use perf_event_open_sys::bindings::{self as sys, perf_event_attr as Attr};

use super::perf_header::Header;
use super::perf_stream::{self, Stream};
use super::source::{Extent, Interruptible, BUFFER_BYTES};
use crate::bytes::words;
use crate::code::Identity;
use crate::live::{events, tracefs::Tracefs};
use crate::perf::record::{Parsed, Record, HEADER_BYTES};
use crate::session::Event;
use crate::{Mode, Session, Stop};

const NO_HEADER: &str = "its perf.data header is cut off or damaged; copy or record it again";

pub fn read_pipe(mut input: impl BufRead, session: &mut Session) -> Result<Extent> {
    input.read_exact(&mut [0; 16])?;
    read(input, Header::default(), true, session)
}

/// `parts` are the further files of a recording made with `perf record --threads`.
pub fn read_file(
    mut file: &File,
    parts: &[File],
    session: &mut Session,
    stop: &Stop,
) -> Result<Extent> {
    let (header, contents) = Header::of_file(file).context(NO_HEADER)?;
    file.seek(SeekFrom::Start(contents.records.start))
        .map_err(|_| anyhow!(NO_HEADER))?;
    let input = Interruptible::new(file, stop, true);
    let mut records: Box<dyn Read> =
        Box::new(input.take(contents.records.end.saturating_sub(contents.records.start)));
    for part in parts {
        let mut start = [0; HEADER_BYTES];
        _ = part.read_exact_at(&mut start, 0);
        let end = Cursor::new(perf_stream::terminator(&start));
        records = Box::new(
            records
                .chain(Interruptible::new(part, stop, true))
                .chain(end),
        );
    }
    read(
        BufReader::with_capacity(BUFFER_BYTES, records),
        header,
        contents.is_complete,
        session,
    )
}

fn read(
    input: impl BufRead,
    mut header: Header,
    is_complete: bool,
    session: &mut Session,
) -> Result<Extent> {
    let damaged = Cell::new(false);
    let mut stream = Stream::new(input, &mut header, &damaged);
    let indices = std::mem::take(&mut stream.events);
    ensure!(!header.events.is_empty(), NO_HEADER);
    let PerfFileReader {
        mut perf_file,
        mut record_iter,
    } = PerfFileReader::parse_pipe(stream)
        .map_err(|error| anyhow!("its events cannot be read ({error}); try `perf script`"))?;
    let attributes: Vec<_> = header.events.iter().map(|event| event.attr).collect();
    for (index, event) in header.events.iter().enumerate() {
        let member = |id| (id, (index, event.attr.inherit() != 0));
        session.weights.ids.extend(words(&event.ids).map(member));
    }
    session.events = header_events(&header, &attributes);
    session.tables.jit.shares_clock = attributes
        .iter()
        .all(|attr| attr.use_clockid() != 0 && attr.clockid == libc::CLOCK_MONOTONIC);
    describe_machine(header, session);

    loop {
        let (index, raw) = match record_iter.next_record(&mut perf_file) {
            Ok(Some(PerfFileRecord::EventRecord { attr_index, record })) => {
                (indices[attr_index], record)
            }
            Ok(Some(PerfFileRecord::UserRecord(_))) => continue,
            Ok(None) => break,
            // Ending the stream releases the records that are held for sorting.
            Err(_) if !damaged.replace(true) => continue,
            Err(_) => break,
        };
        if raw.record_type.0 != sys::PERF_RECORD_SAMPLE {
            session.advance(raw.timestamp().unwrap_or(0));
        }
        let body = raw.data.as_slice();
        match session.events[index]
            .layout
            .parse_fully(raw.record_type.0, raw.misc, &body)
        {
            Some(Parsed::Record(Record::Mmap(mmap)))
                if mmap.path.starts_with(b"[kernel.kallsyms]") =>
            {
                session.map(mmap, None);
                learn_from_running_kernel(&attributes, session);
            }
            Some(parsed) => session.feed_parsed(index, parsed),
            None => session.malformed += 1,
        }
    }
    check_usable(&attributes, session)?;
    Ok(
        match is_complete && !damaged.get() && session.malformed == 0 {
            true => Extent::Complete,
            false => Extent::Partial(
                "is cut off or damaged, so only a part was read; copy it again, or let perf finish"
                    .into(),
            ),
        },
    )
}

fn tracepoint(attr: &Attr) -> Option<u64> {
    (attr.type_ == sys::PERF_TYPE_TRACEPOINT).then_some(attr.config)
}

fn header_events(header: &Header, attributes: &[Attr]) -> Vec<Event> {
    let event = |(index, attr)| {
        let mut formats = header.formats.iter();
        let format = formats.find(|format| Some(format.id) == tracepoint(attr));
        events::describe(attr, header.names.get(index).cloned(), format.cloned())
    };
    attributes.iter().enumerate().map(event).collect()
}

fn describe_machine(header: Header, session: &mut Session) {
    let tables = &mut session.tables;
    if let Some(Identity::BuildId(id)) = header.build_ids.get(&b"[kernel.kallsyms]"[..]) {
        tables.kernel.build_id = Some(id.clone());
    }
    tables.kernel.release = header.release;
    tables.modules.build_ids = header.build_ids;
    tables.modules.foreign_kernel = !tables.kernel.is_running();
}

/// A cut-off file has lost its tracepoint formats, but the kernel that made it still has them.
fn learn_from_running_kernel(attributes: &[Attr], session: &mut Session) {
    let kernel = &session.tables.kernel;
    session.tables.modules.foreign_kernel = !kernel.is_running();
    if kernel.build_id.is_none() || !kernel.is_running() {
        return;
    }
    for (event, attributes) in session.events.iter_mut().zip(attributes) {
        let id = tracepoint(attributes).filter(|_| event.format.is_none());
        if let Some((name, format)) = id.and_then(|id| Tracefs::find().ok()?.by_id(id)) {
            (event.name, event.format) = (name, Some(format));
        }
    }
}

fn check_usable(attributes: &[Attr], session: &Session) -> Result<()> {
    let has = |name| session.events.iter().any(|event| event.is_tracepoint(name));
    match session.mode {
        Mode::Locks { .. } => ensure!(
            (has("contention_begin") && has("contention_end"))
                || (has("sys_enter_futex") && has("sys_exit_futex")),
            "has no lock events; record with `perf record -e 'lock:contention_*' -g`"
        ),
        Mode::OffCpu if !session.follows_switches() => {}
        Mode::OffCpu if !session.is_wall() => ensure!(
            attributes
                .iter()
                .any(|attributes| attributes.context_switch() != 0)
                && session.events.iter().any(Event::is_switch),
            "has no context switches; record with `perf record -e cs -c 1 --switch-events -g`"
        ),
        Mode::OffCpu => {
            ensure!(
            attributes.iter().any(|attributes| attributes.context_switch() != 0)
                && session.events.iter().any(Event::is_switch)
                && attributes.len() > 1,
            "lacks context switches or a clock; record with `ustack record --wall -o FILE.data`"
        )
        }
        Mode::Count | Mode::Trace => {}
    }
    Ok(())
}
