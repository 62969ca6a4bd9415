// SPDX-License-Identifier: MIT
//! The options that several commands share.

use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use clap::builder::PossibleValue;
use clap::{value_parser, Args, ValueEnum, ValueHint};
use ustack::live::events::{self, Rate};
use ustack::selection::{Root, Selection};
use ustack::session::Narrow;
use ustack::text::number_list;
use ustack::{Key, Namer};

#[derive(Args)]
pub struct Sampling {
    /// What to sample: cpu-clock, cycles, page-faults, SYSTEM:TRACEPOINT...; PMU/TERMS/; add :u or :k for one mode, :p or :P for precision [default: cpu-clock]
    #[arg(short, long = "event", value_name = "EVENT", value_delimiter = ',')]
    pub events: Vec<String>,
    /// Samples a second, or max [default: 999 for clocks and hardware events]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = hertz)]
    pub freq: Option<u64>,
    /// Events a sample [default: 1 for other events]
    #[arg(short, long, value_name = "N", conflicts_with = "freq", value_parser = value_parser!(u64).range(1..))]
    pub count: Option<u64>,
    /// Weigh stacks by time blocked
    #[arg(long, conflicts_with_all = ["events", "freq", "count"])]
    pub off_cpu: bool,
}

impl Sampling {
    pub fn rate(&self) -> Option<Rate> {
        self.freq
            .map(Rate::Frequency)
            .or(self.count.map(Rate::Period))
    }
}

#[derive(Args)]
pub struct Watch {
    /// Watch the whole machine [default without -p or a command]
    #[arg(short, long = "all-cpus")]
    pub all: bool,
    /// Watch these running processes, by id or by name
    #[arg(
        short,
        long = "pid",
        value_name = "PID",
        value_delimiter = ',',
        conflicts_with = "all"
    )]
    pub processes: Vec<String>,
    /// The ids of `processes`.
    #[arg(skip)]
    pub pids: Vec<u32>,
    /// Keep only these cgroups and those below them
    #[arg(
        short = 'G',
        long = "cgroup",
        value_name = "NAME",
        value_delimiter = ','
    )]
    pub cgroups: Vec<String>,
    /// Stop after this long
    #[arg(short, long, value_name = "SECONDS", value_parser = seconds)]
    pub duration: Option<Duration>,
    /// The size of each CPU's buffer in pages, rounded up to a power of two
    #[arg(short, long, value_name = "PAGES", value_parser = value_parser!(u32).range(1..=1 << 18))]
    pub mmap_pages: Option<u32>,
    /// Do not set or ask for what Python, node and Java need to name their functions
    #[arg(long)]
    pub no_runtime_flags: bool,
    /// The command to run and watch; with -a or -p it only sets the duration
    #[arg(trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct View {
    /// Show a call tree instead of a table
    #[arg(short = 'g', long)]
    pub call_graph: bool,
    /// What to group samples by, outermost first
    #[arg(short, long, value_name = "KEY", value_delimiter = ',')]
    pub sort: Vec<SortKey>,
    /// Keep only these threads; while recording, also watch them
    #[arg(short, long = "tid", value_name = "TID", value_delimiter = ',')]
    pub tids: Vec<u32>,
    /// Keep only these CPUs, as in 0-3,8; while recording, watch all that runs on them
    #[arg(short = 'C', long = "cpu", value_name = "CPUS", value_parser = cpus)]
    pub cpus: Vec<Vec<u32>>,
    /// Keep only threads with these names; * matches any text
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub comms: Vec<String>,
    /// Show only stacks that have this function; * matches any text; can be repeated
    #[arg(long, value_name = "FUNCTION")]
    pub focus: Vec<String>,
    /// Leave out stacks that have this function; can be repeated
    #[arg(long, value_name = "FUNCTION")]
    pub ignore: Vec<String>,
    /// Show the tree of this function's callers
    #[arg(long, value_name = "FUNCTION", conflicts_with_all = ["sort", "callees"])]
    pub callers: Option<String>,
    /// Show the tree of what this function calls
    #[arg(long, value_name = "FUNCTION", conflicts_with = "sort")]
    pub callees: Option<String>,
    /// Show at most this many rows of a table; 0 shows all [default: 30 on a terminal and in top]
    #[arg(short = 'E', long, value_name = "N")]
    pub entries: Option<usize>,
    /// Show code without a symbol under its module's name, not by address
    #[arg(short = 'U', long)]
    pub hide_unresolved: bool,
    /// Leave inlined calls out of stacks
    #[arg(long)]
    pub no_inline: bool,
    /// Fetch missing debug files from $DEBUGINFOD_URLS, with debuginfod-find
    #[arg(long)]
    pub debuginfod: bool,
    /// Sum up branches of the call tree that are smaller than this
    #[arg(long, value_name = "PERCENT", default_value = "0.5")]
    pub percent_limit: f64,
}

impl View {
    pub fn namer(&self) -> Namer {
        let mut namer = Namer::default();
        namer.hides_unresolved = self.hide_unresolved;
        namer.addresses_as_lines = self.sort.contains(&SortKey::Line);
        namer
    }

    pub fn narrow(&self) -> Narrow {
        let mut narrow = Narrow::default();
        (narrow.tids, narrow.cpus, narrow.names) =
            (self.tids.clone(), self.cpus.concat(), self.comms.clone());
        narrow
    }

    pub fn selection(&self) -> Selection {
        let mut selection = Selection::default();
        (selection.focus, selection.ignore) = (self.focus.clone(), self.ignore.clone());
        selection.root = self
            .callers
            .clone()
            .map(Root::OfCallers)
            .or(self.callees.clone().map(Root::OfCallees));
        selection
    }

    pub fn keys(&self) -> Vec<Key> {
        let key = |key: &SortKey| match key {
            SortKey::Plain(key) => *key,
            SortKey::Line => Key::Address,
            SortKey::State => Key::STATE,
        };
        self.sort.iter().map(key).collect()
    }
}

/// The library's keys, and two that it gives under other names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SortKey {
    Plain(Key),
    Line,
    State,
}

impl ValueEnum for SortKey {
    fn value_variants<'a>() -> &'a [Self] {
        static ALL: LazyLock<Vec<SortKey>> = LazyLock::new(|| {
            let plain = Key::value_variants().iter().copied().map(SortKey::Plain);
            plain.chain([SortKey::State, SortKey::Line]).collect()
        });
        &ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        match self {
            Self::Plain(key) => key.to_possible_value(),
            Self::State => {
                Some(PossibleValue::new("state").help("With --wall: running, blocked or preempted"))
            }
            Self::Line => Some(PossibleValue::new("srcline").help("The source file and line")),
        }
    }
}

#[derive(Args)]
pub struct Files {
    /// Write to a .svg, .folded, .pb.gz, .json, .data or .txt file, or - for standard output; can be repeated
    #[arg(short, long = "output", value_name = "FILE")]
    pub outputs: Vec<PathBuf>,
    /// The format, if it is not the one that the file's name suggests
    #[arg(long)]
    pub format: Option<Format>,
    /// With a perf.data, do not keep copies of the sampled programs in ~/.debug
    #[arg(short = 'N', long)]
    pub no_buildid_cache: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Svg,
    Folded,
    Pprof,
    Firefox,
    /// A perf.data
    Perf,
}

/// Seconds, or a number with a unit.
pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let units = [
        ("ms", 1e-3),
        ("s", 1.0),
        ("m", 60.0),
        ("h", 3600.0),
        ("", 1.0),
    ];
    let seconds = units
        .iter()
        .find_map(|(unit, size)| Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * size));
    let duration = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration
        .filter(|duration| !duration.is_zero())
        .ok_or("give a positive number of seconds, or a time such as 500ms or 2m")
}

fn hertz(text: &str) -> Result<u64, &'static str> {
    let number = if text == "max" {
        Some(events::max_hertz())
    } else {
        text.parse().ok()
    };
    number
        .filter(|&hertz| hertz != 0)
        .ok_or("give a positive number, or max")
}

fn cpus(text: &str) -> Result<Vec<u32>, &'static str> {
    number_list(text).ok_or("give numbers and ranges, as in 0-3,8")
}

pub fn times(text: &str) -> Result<RangeInclusive<u64>, &'static str> {
    // A float would lose nanoseconds on a machine that has been up for long.
    let nanoseconds = |text: &str, open: u64| {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let time = || format!("{whole}{fraction:0<9.9}").parse().ok();
        if text.is_empty() {
            Some(open)
        } else {
            time()
        }
    };
    let range = text
        .split_once(',')
        .and_then(|(from, to)| Some(nanoseconds(from, 0)?..=nanoseconds(to, u64::MAX)?));
    range
        .filter(|range| !range.is_empty())
        .ok_or("give two times in seconds, as in 120.5,130 or 120.5,")
}

pub fn separator(text: &str) -> Result<String, &'static str> {
    match text {
        "\\t" => Ok("\t".into()),
        _ if text.is_empty() || text.contains(['"', '\n', '\r']) => {
            Err("give a character such as a comma")
        }
        _ => Ok(text.into()),
    }
}
