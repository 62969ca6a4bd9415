// SPDX-License-Identifier: MIT
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use ustack::address::{FileOffset, Mapping, RuntimeAddress};
use ustack::perf::record::{Chain, Mmap, Origin, Record, Sample};
use ustack::perf::tracepoint::Format;
use ustack::session::Event;
use ustack::symbols::Identity;
use ustack::{Key, Mode, Namer, Session, Snapshot};

pub const PID: u32 = 4_100_000;

pub fn bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

pub fn shell(directory: &Path, script: &str) -> String {
    let (code, out, err) = run(Command::new("sh").args(["-ec", script]), directory);
    assert_eq!(code, Some(0), "{script}: {err}");
    out
}

pub const TOOL: &str = env!("CARGO_BIN_EXE_ustack");

/// Runs the tool in `directory`. The arguments have no spaces.
pub fn ustack(directory: &Path, arguments: &str) -> (Option<i32>, String, String) {
    let mut command = Command::new(TOOL);
    run(command.args(arguments.split(' ')), directory)
}

fn run(command: &mut Command, directory: &Path) -> (Option<i32>, String, String) {
    let ran = command.current_dir(directory).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (ran.status.code(), text(ran.stdout), text(ran.stderr))
}

/// `program.c`, built and run, with the addresses that it really had.
pub struct Program {
    pub directory: TempDir,
    pub path: PathBuf,
    pub bounded: u64,
    pub distant: u64,
    pub mangled: u64,
    pub mappings: Vec<Mapping>,
    identity: Identity,
}

impl Program {
    pub fn build(flags: &str) -> Self {
        Self::make(&format!("gcc program.c -o code {flags}; ./code"))
    }

    /// `script` makes the file `code` from `program.c`, and runs it.
    pub fn make(script: &str) -> Self {
        let directory = TempDir::new().unwrap();
        fs::write(
            directory.path().join("program.c"),
            include_str!("program.c"),
        )
        .unwrap();
        let output = shell(directory.path(), script);
        let hex = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).unwrap();
        let functions: Vec<_> = output.lines().next().unwrap().split(' ').map(hex).collect();
        let mapping = |line: &str| {
            let fields: Vec<_> = line.splitn(5, [' ', '-']).collect();
            let offset = line.split(' ').nth(2).unwrap();
            Mapping {
                start: RuntimeAddress(hex(fields[0])),
                end: RuntimeAddress(hex(fields[1])),
                offset: FileOffset(hex(offset)),
            }
        };
        let path = directory.path().join("code");
        Self {
            mappings: output
                .lines()
                .filter(|line| line.ends_with("/code") && line.contains("r-xp"))
                .map(mapping)
                .collect(),
            identity: Identity::of(&File::open(&path).unwrap()),
            bounded: functions[0],
            distant: functions[1],
            mangled: functions[2],
            directory,
            path,
        }
    }

    pub fn shell(&self, script: &str) -> String {
        shell(self.directory.path(), script)
    }

    pub fn map_into(&self, session: &mut Session) {
        for &mapping in &self.mappings {
            let path = self.path.as_os_str().as_encoded_bytes();
            session.feed(
                0,
                Record::Mmap(Mmap {
                    pid: PID,
                    in_kernel: false,
                    mapping,
                    identity: self.identity.clone(),
                    path,
                }),
            );
        }
    }

    pub fn code_segments(&self) -> usize {
        self.mappings.len()
    }

    /// The name of a stack of these addresses, outermost frame first.
    pub fn name(&self, frames: &[u64]) -> String {
        let mut session = session(Mode::Count, &[]);
        self.map_into(&mut session);
        sample_with_stack(&mut session, frames);
        rows(&session, &mut Namer::default(), &[Key::UserStack])[0]
            .0
            .replace("[cut];", "")
    }
}

/// Event 0 samples a clock. The others are tracepoints, each with these 64-bit fields.
pub fn session(mode: Mode, tracepoints: &[(&str, &[&str])]) -> Session {
    with_events(Session::new(mode), tracepoints)
}

pub fn with_events(mut session: Session, tracepoints: &[(&str, &[&str])]) -> Session {
    let event = Event {
        name: "clock".into(),
        user_stacks: true,
        defers: true,
        marks_switches: true,
        max_stack: 3,
        ..Event::default()
    };
    session.events.push(event.clone());
    for (name, fields) in tracepoints {
        let mut format = format!("name: {name}\nID: 1\nformat:\n");
        for (index, field) in fields.iter().enumerate() {
            format += &format!(
                "\tfield:u64 {field};\toffset:{};\tsize:8;\tsigned:0;\n",
                8 * index
            );
        }
        session.events.push(Event {
            format: Format::parse(&format),
            marks_switches: false,
            ..event.clone()
        });
    }
    session
}

pub fn origin(tid: u32, time: u64) -> Origin {
    Origin {
        pid: PID,
        tid,
        cpu: 0,
        time,
    }
}

pub fn feed(session: &mut Session, event: usize, origin: Origin, chain: Chain, fields: &[u64]) {
    session.feed(
        event,
        Record::Sample(Sample {
            origin,
            chain,
            raw: &bytes(fields),
            ..Sample::default()
        }),
    );
}

pub fn deferred(cookie: u64) -> Chain<'static> {
    Chain {
        cookie: Some(cookie),
        ..Chain::default()
    }
}

pub fn sample_with_stack(session: &mut Session, frames: &[u64]) {
    feed(
        session,
        0,
        origin(PID, 0),
        Chain {
            user: &bytes(frames),
            ..Chain::default()
        },
        &[],
    );
}

pub fn deliver(session: &mut Session, tid: u32, cookie: u64, frames: &[u64]) {
    session.feed(
        0,
        Record::UserStack {
            origin: origin(tid, 0),
            cookie,
            frames: &bytes(frames),
        },
    );
}

/// Takes a snapshot and checks what holds for every one. Returns paths and weights, by path.
pub fn rows(session: &Session, namer: &mut Namer, keys: &[Key]) -> Vec<(String, u64)> {
    namer.refresh(&session.tables);
    let snapshot = Snapshot::take(session, namer, keys);
    let all = || snapshot.sections.iter().flat_map(|section| &section.rows);
    assert_eq!(all().map(|row| row.stat.count).sum::<u64>(), session.taken);
    assert!(all().all(|row| row.stat.count != 0));
    let name = |path: &[u32]| {
        path.iter()
            .map(|&label| &namer[label].name[..])
            .collect::<Vec<_>>()
            .join(";")
    };
    let mut rows: Vec<_> = all().map(|row| (name(&row.path), row.stat.total)).collect();
    rows.sort();
    assert!(
        rows.windows(2).all(|pair| pair[0].0 != pair[1].0),
        "{rows:?}"
    );
    rows
}

#[track_caller]
pub fn assert_rows(session: &Session, keys: &[Key], expected: &[(&str, u64)]) {
    let rows = rows(session, &mut Namer::default(), keys);
    assert_eq!(
        rows.iter()
            .map(|(path, weight)| (&path[..], *weight))
            .collect::<Vec<_>>(),
        expected
    );
}

/// Returns numbers below its argument, the same in every run.
pub fn seeded() -> impl FnMut(u64) -> u64 {
    let mut random = fastrand::Rng::with_seed(1);
    move |limit| random.u64(..limit)
}
