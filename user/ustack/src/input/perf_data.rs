// SPDX-License-Identifier: MIT
//! Feeds the records of a `perf.data` to a session.

use std::cell::Cell;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};

use anyhow::{anyhow, ensure, Context, Result};
use linux_perf_data::{PerfFileReader, PerfFileRecord};
use perf_event_open_sys::bindings as sys;

use super::perf_header::Header;
use super::perf_stream::Stream;
use super::{Extent, Interruptible, BUFFER_BYTES};
use crate::live::{events, tracefs::Tracefs};
use crate::perf::bytes::Bytes;
use crate::perf::record::{Layout, Record};
use crate::session::Event;
use crate::symbols::Identity;
use crate::{Mode, Session, Stop};

const NO_HEADER: &str = "its perf.data header is cut off or damaged; copy or record it again";

// Bit positions in the flags of `perf_event_attr`.
const FREQUENCY: u32 = 10;
const SAMPLE_ID_ALL: u32 = 18;
const EXCLUDE_CALLCHAIN_USER: u32 = 22;
const CONTEXT_SWITCH: u32 = 26;
const DEFER_CALLCHAIN: u32 = 38;

pub fn read_pipe(mut input: impl BufRead, session: &mut Session) -> Result<Extent> {
    input.read_exact(&mut [0; 16])?;
    read(input, Header::default(), true, session)
}

pub fn read_file(mut file: &File, session: &mut Session, stop: &Stop) -> Result<Extent> {
    let (header, contents) = Header::of_file(file).context(NO_HEADER)?;
    file.seek(SeekFrom::Start(contents.records.start))
        .map_err(|_| anyhow!(NO_HEADER))?;
    let input = Interruptible {
        file,
        stop,
        deadline: None,
        is_seekable: true,
    };
    let records = input.take(contents.records.end.saturating_sub(contents.records.start));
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
    let stream = Stream::new(input, &mut header, &damaged);
    ensure!(!header.attributes.is_empty(), NO_HEADER);
    let PerfFileReader {
        mut perf_file,
        mut record_iter,
    } = PerfFileReader::parse_pipe(stream)
        .map_err(|error| anyhow!("its events cannot be read ({error}); try `perf script`"))?;
    let recorded = std::mem::take(&mut header.attributes);
    let attributes: Vec<_> = recorded
        .iter()
        .map(|bytes| Attributes::new(bytes))
        .collect();
    session.events = header_events(&header, &attributes);
    describe_machine(header, session);

    loop {
        let (index, raw) = match record_iter.next_record(&mut perf_file) {
            Ok(Some(PerfFileRecord::EventRecord { attr_index, record })) => (attr_index, record),
            Ok(Some(PerfFileRecord::UserRecord(_))) => continue,
            Ok(None) => break,
            // Ending the stream releases the records that are held for sorting.
            Err(_) if !damaged.replace(true) => continue,
            Err(_) => break,
        };
        let body = raw.data.as_slice();
        match session.events[index]
            .layout
            .parse(raw.record_type.0, raw.misc, &body)
        {
            Some(Record::Mmap(mmap)) if mmap.path.starts_with(b"[kernel.kallsyms]") => {
                session.map(mmap, None);
                learn_from_running_kernel(&attributes, session);
            }
            Some(record) => session.feed(index, record),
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

/// A recorded `perf_event_attr`, which may be shorter or longer than ours.
struct Attributes<'a>(Bytes<'a>);

impl<'a> Attributes<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        let size = Bytes(bytes)
            .at(4)
            .u32()
            .unwrap_or(0)
            .max(sys::PERF_ATTR_SIZE_VER0);
        Self(Bytes(bytes.get(..size as usize).unwrap_or(bytes)))
    }

    fn word(&self, offset: usize) -> u64 {
        self.0.at(offset).u64().unwrap_or(0)
    }

    fn type_and_config(&self) -> (u32, u64) {
        (self.word(0) as u32, self.word(8))
    }

    fn tracepoint(&self) -> Option<u64> {
        let (kind, config) = self.type_and_config();
        (kind == sys::PERF_TYPE_TRACEPOINT).then_some(config)
    }

    fn flag(&self, bit: u32) -> bool {
        self.word(40) >> bit & 1 != 0
    }

    fn event(&self) -> Event {
        let layout = Layout {
            sample_type: self.word(24),
            read_format: self.word(32),
            branch_sample_type: self.word(72),
            user_registers: self.word(80),
            interrupt_registers: self.word(96),
            sample_id_all: self.flag(SAMPLE_ID_ALL),
        };
        let takes_every_event = !self.flag(FREQUENCY) && self.word(16) == 1;
        Event {
            name: events::name_of(self.type_and_config()),
            layout,
            format: None,
            user_stacks: layout.has(sys::PERF_SAMPLE_CALLCHAIN)
                && !self.flag(EXCLUDE_CALLCHAIN_USER),
            defers: self.flag(DEFER_CALLCHAIN),
            max_stack: match self.0.at(108).u16() {
                None | Some(0) => sys::PERF_MAX_STACK_DEPTH as usize,
                Some(frames) => frames.into(),
            },
            marks_switches: takes_every_event && self.type_and_config() == events::CONTEXT_SWITCHES,
        }
    }
}

fn header_events(header: &Header, attributes: &[Attributes]) -> Vec<Event> {
    let event = |(index, attributes): (usize, &Attributes)| {
        let mut event = attributes.event();
        event.format = header
            .formats
            .iter()
            .find(|format| Some(format.id) == attributes.tracepoint())
            .cloned();
        if let Some(name) = header.names.get(index) {
            event.name.clone_from(name);
        }
        event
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
fn learn_from_running_kernel(attributes: &[Attributes], session: &mut Session) {
    let kernel = &session.tables.kernel;
    session.tables.modules.foreign_kernel = !kernel.is_running();
    if kernel.build_id.is_none() || !kernel.is_running() {
        return;
    }
    for (event, attributes) in session.events.iter_mut().zip(attributes) {
        let id = attributes.tracepoint().filter(|_| event.format.is_none());
        if let Some((name, format)) = id.and_then(|id| Tracefs::find().ok()?.by_id(id)) {
            (event.name, event.format) = (name, Some(format));
        }
    }
}

fn check_usable(attributes: &[Attributes], session: &Session) -> Result<()> {
    let has = |name| session.events.iter().any(|event| event.is_tracepoint(name));
    match session.mode {
        Mode::Locks { .. } => ensure!(
            has("contention_begin") && has("contention_end"),
            "has no lock events; record with `perf record -e 'lock:contention_*' --call-graph fp,defer`"
        ),
        Mode::OffCpu => ensure!(
            attributes.iter().any(|attributes| attributes.flag(CONTEXT_SWITCH))
                && (has("sched_switch") || session.events.iter().any(|event| event.marks_switches)),
            "has no context switches; record with `perf record -e cs -c 1 --switch-events --call-graph fp,defer`"
        ),
        Mode::Count | Mode::Trace => {}
    }
    Ok(())
}
