// SPDX-License-Identifier: MIT
//! Fills a session from the kernel or from a file, as the command line says.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{ensure, Context, Result};
use indicatif::ProgressBar;
use perf_event_open_sys::bindings::PERF_SAMPLE_CGROUP;
use ustack::input::{self, Extent};
use ustack::live::events::EventSpec;
use ustack::live::{cgroups, Plan, Recorder, Target};
use ustack::text::printable;
use ustack::{Session, Stop};

use crate::args::{Sampling, Watch};
use crate::tell;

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
    for name in names {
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
        let recorder = Recorder::start(plan, session, &Stop::on_signals()?)?;
        session.notices.drain(..).for_each(|notice| tell(&notice));
        Ok(Self {
            recorder,
            has_command,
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
    Ok(Outcome {
        problem,
        exit_code: 0,
    })
}
