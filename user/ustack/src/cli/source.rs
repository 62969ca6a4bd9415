// SPDX-License-Identifier: MIT
//! Fills a session from the kernel or from a file, as the command line says.

use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{ensure, Context, Result};
use indicatif::ProgressBar;
use perf_event_open_sys::bindings::{PERF_SAMPLE_CGROUP, PERF_SAMPLE_CPU, PERF_SAMPLE_TIME};
use ustack::input::{self, Extent};
use ustack::live::events::EventSpec;
use ustack::live::{cgroups, runtimes, Plan, Recorder, Target};
use ustack::text::printable;
use ustack::{Mode, Session, Stop, Timing};

use crate::args::{Sampling, Watch};

pub const TICK: Duration = Duration::from_millis(100);

/// How gathering ended.
#[derive(Default)]
pub struct Outcome {
    /// To be reported as an error, after whatever results there are.
    pub problem: Option<String>,
    pub exit_code: u8,
}

impl Outcome {
    pub fn needing_samples(mut self, session: &Session) -> Self {
        if session.taken == 0 {
            let remedy = "record for longer or with a higher -F, and check the target and filters";
            self.problem
                .get_or_insert(format!("no samples were taken; {remedy}"));
        }
        self
    }
}

/// Prints a line for the user. Unlike `eprintln!`, it survives a closed terminal.
pub fn tell(line: &str) {
    _ = writeln!(io::stderr(), "ustack: {}", printable(line.as_bytes()));
}

pub fn sampling_session(off_cpu: bool, wall: bool) -> Session {
    match () {
        () if wall => Session::timed(Timing::Wall),
        () if off_cpu => Session::new(Mode::OffCpu),
        () => Session::new(Mode::Count),
    }
}

pub fn title(watch: &Watch) -> String {
    let words: Vec<_> = match target(watch) {
        Target::Everything => return "all processes".into(),
        Target::Processes(pids) => pids.iter().map(process_title).collect(),
        Target::Command => watch
            .command
            .iter()
            .map(|word| printable(word.as_encoded_bytes()))
            .collect(),
    };
    words.join(" ").chars().take(100).collect()
}

fn process_title(pid: &u32) -> String {
    let name = std::fs::read(format!("/proc/{pid}/comm")).unwrap_or_default();
    format!("{} ({pid})", printable(name.trim_ascii_end()))
}

pub fn file_title(path: &Path) -> String {
    printable(path.file_name().unwrap_or_default().as_encoded_bytes())
}

fn target(watch: &Watch) -> Target {
    match () {
        () if !watch.pids.is_empty() => Target::Processes(watch.pids.clone()),
        () if watch.all || watch.command.is_empty() => Target::Everything,
        () => Target::Command,
    }
}

pub fn parse_events(
    names: &[String],
    rate: Option<ustack::live::events::Rate>,
) -> Result<Vec<EventSpec>> {
    let mut events: Vec<EventSpec> = Vec::new();
    // The commas between a PMU's slashes do not separate events.
    let (list, mut in_terms) = (names.join(","), false);
    let is_separator = |c| {
        in_terms ^= c == '/';
        c == ',' && !in_terms
    };
    for name in list.split(is_separator).filter(|_| !names.is_empty()) {
        for event in EventSpec::parse(name, rate)? {
            if events.iter().all(|known| known.name != event.name) {
                events.push(event);
            }
        }
    }
    Ok(events)
}

pub fn sampled_events(sampling: &Sampling) -> Result<Vec<EventSpec>> {
    if sampling.off_cpu {
        let switches = EventSpec::parse("context-switches", None)?;
        return Ok(switches
            .into_iter()
            .map(|event| EventSpec {
                name: "off-cpu".into(),
                ..event
            })
            .collect());
    }
    match sampling.events.is_empty() {
        true => EventSpec::parse("cpu-clock", sampling.rate()),
        false => parse_events(&sampling.events, sampling.rate()),
    }
}

pub fn plan(events: Vec<EventSpec>, watch: &Watch, by_cgroup: bool) -> Plan {
    let command = watch.command.split_first().map(|(program, arguments)| {
        let mut command = Command::new(program);
        let change = (target(watch) == Target::Command && !watch.no_runtime_flags)
            .then(|| runtimes::prepare(&mut command));
        if let Some(change) = change.flatten() {
            tell(&format!(
                "{change}, for the program's own function names; --no-runtime-flags turns this off"
            ));
        }
        command.args(arguments);
        command
    });
    Plan {
        events,
        target: target(watch),
        command,
        duration: watch.duration,
        wants_cgroups: by_cgroup || !watch.cgroups.is_empty(),
        buffer_pages: watch
            .mmap_pages
            .map(|pages| pages.next_power_of_two() as usize),
    }
}

pub struct Recording {
    recorder: Recorder,
    has_command: bool,
    /// The processes whose runtimes are asked for their maps.
    asked: Vec<u32>,
}

impl Recording {
    pub fn start(plan: Plan, watch: &Watch, session: &mut Session) -> Result<Self> {
        session.cgroup_filter = watch
            .cgroups
            .iter()
            .map(|name| cgroups::full_path(name))
            .collect();
        for wanted in &session.cgroup_filter {
            let exists = cgroups::scan().iter().any(|(_, path)| path == wanted);
            ensure!(
                exists,
                "there is no cgroup {wanted}; /proc/PID/cgroup shows the name of a process's own"
            );
        }
        let has_command = plan.command.is_some();
        let mut asked = if watch.no_runtime_flags {
            Vec::new()
        } else {
            watch.pids.clone()
        };
        session
            .notices
            .extend(asked.iter().copied().filter_map(runtimes::restart_advice));
        // A process may be gone by the end, and `top` needs names from the start.
        asked.retain(|&pid| {
            runtimes::ask_for_map(pid)
                .inspect(|problem| tell(problem))
                .is_none()
        });
        let recorder = Recorder::start(plan, session, &Stop::on_signals()?)?;
        session.notices.drain(..).for_each(|notice| tell(&notice));
        Ok(Self {
            recorder,
            has_command,
            asked,
        })
    }

    /// False once the recording has ended.
    pub fn pump(&mut self, session: &mut Session) -> bool {
        self.recorder.pump(session, TICK) && session.taken < session.sample_limit
    }

    pub fn run_to_end(mut self, session: &mut Session) -> Result<Outcome> {
        // A command has the terminal to itself.
        let progress = if self.has_command {
            ProgressBar::hidden()
        } else {
            ProgressBar::new_spinner()
        };
        while self.pump(session) {
            progress.set_message(format!(
                "recording: {} taken, {} lost; Ctrl-C ends it",
                session.taken, session.lost
            ));
        }
        progress.finish_and_clear();
        self.finish(session)
    }

    pub fn finish(self, session: &mut Session) -> Result<Outcome> {
        let status = self.recorder.finish(session)?;
        session
            .notices
            .extend(self.asked.into_iter().filter_map(runtimes::ask_for_map));
        let code =
            status.and_then(|status| status.code().or(status.signal().map(|signal| 128 + signal)));
        Ok(Outcome {
            problem: None,
            exit_code: code.unwrap_or(0) as u8,
        })
    }
}

pub fn read_file(
    path: &Path,
    kallsyms: Option<&Path>,
    filter: &[String],
    by_cgroup: bool,
    session: &mut Session,
) -> Result<Outcome> {
    if let Some(kallsyms) = kallsyms {
        let text = std::fs::read_to_string(kallsyms).unwrap_or_default();
        ustack::symbols::kernel::Kallsyms::parse(text)
            .has_addresses()
            .then_some(())
            .with_context(|| {
                format!(
                    "{} has no kernel symbols; copy /proc/kallsyms as root",
                    kallsyms.display()
                )
            })?;
    }
    session.tables.kernel.kallsyms_path = kallsyms.map(Into::into);
    session.cgroup_filter = filter.iter().map(|name| cgroups::full_path(name)).collect();

    let progress =
        ProgressBar::new_spinner().with_message("reading; Ctrl-C shows what was read so far");
    if !progress.is_hidden() && path.is_file() {
        progress.enable_steady_tick(TICK);
    }
    let extent = input::read(path, session, &Stop::on_signals()?);
    progress.finish_and_clear();
    let problem = match extent? {
        Extent::Complete => None,
        Extent::Partial(problem) => Some(problem),
    };
    ensure!(
        (filter.is_empty() && !by_cgroup)
            || session
                .events
                .iter()
                .any(|event| event.layout.has(PERF_SAMPLE_CGROUP)),
        "{} does not say which cgroup a sample is from; record with `perf record --all-cgroups`",
        path.display()
    );
    let has = |field| session.events.iter().any(|event| event.layout.has(field));
    ensure!(
        session.narrow.cpus.is_empty() || has(PERF_SAMPLE_CPU),
        "{} does not say which CPU a sample is from; record with `perf record --sample-cpu`",
        path.display()
    );
    ensure!(
        session.narrow.times.is_none() || has(PERF_SAMPLE_TIME),
        "--time needs a perf.data with times; record with `perf record -T`"
    );
    Ok(Outcome {
        problem,
        exit_code: 0,
    })
}
