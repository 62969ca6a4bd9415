// SPDX-License-Identifier: MIT
//! The command line. A flag that perf has means what it means there.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{value_parser, Args, Parser, Subcommand, ValueEnum, ValueHint};
use ustack::live::events::Rate;
use ustack::output::lock_table::Order;
use ustack::Key;

/// Call paths, lock waits and probes from Linux's deferred user stacks
#[derive(Parser)]
#[command(
    name = "ustack",
    version,
    after_help = "Examples:
  ustack record -g -- python3 job.py      a call tree
  ustack record -a -d 10 -o all.svg       a flame graph of everything
  ustack report -i perf.data              the hottest functions of a recording
  ustack top -p 1234                      watch a process
  ustack trace --probe schedule -- make   each call, with its stacks
  ustack lock -g -a -d 10                 who waits for kernel locks"
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Profile a command, processes or the whole machine
    #[command(after_help = "Examples:
  ustack record -- python3 job.py
  ustack record -p 1234 -d 30 -o profile.svg -o profile.pb.gz
  ustack record -a -d 5 -s cgroup,function
  ustack record --off-cpu -g -- ./server")]
    Record(Record),
    /// Read a perf.data, or ftrace text made with userstacktrace_delay
    #[command(after_help = "Examples:
  perf record --call-graph fp,defer -- make; ustack report -g
  perf record --call-graph fp,defer -o - -- make | ustack report -i - -o make.svg
  ustack report -i /sys/kernel/tracing/trace -s comm,ustack")]
    Report(Report),
    /// Watch the hottest functions, their callers and their addresses
    #[command(
        after_help = "Keys: Up and Down pick a function, s sorts by self or total, Tab changes the event, q quits.

Examples:
  ustack top
  ustack top -p 1234 -e page-faults
  ustack top -d 60 --delay 10 -s process | tee log"
    )]
    Top(Top),
    /// Show each event or function call with its kernel and user stack
    #[command(after_help = "Examples:
  ustack trace -e syscalls:sys_enter_openat -- git status
  ustack trace --probe schedule -p 1234 -d 5 --summary
  ustack trace --probe ./server:handle_request -a
  ustack trace --list --probe 'python3:PyList_*'")]
    Trace(Trace),
    /// Measure waits for kernel locks
    #[command(after_help = "Examples:
  ustack lock -a -d 10
  ustack lock -g -E 5 -- make -j8
  ustack lock --lock-cgroup -a -d 10 -x ,
  ustack lock -i perf.data -l -k wait_max")]
    Lock(Lock),
    /// Print a completion script
    #[command(after_help = "Example:
  ustack completions bash > ~/.local/share/bash-completion/completions/ustack")]
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages into a directory
    #[command(after_help = "Example:
  ustack man ~/.local/share/man/man1")]
    Man {
        #[arg(value_hint = ValueHint::DirPath)]
        directory: PathBuf,
    },
}

#[derive(Args)]
pub struct Record {
    #[command(flatten)]
    pub sampling: Sampling,
    #[command(flatten)]
    pub watch: Watch,
    #[command(flatten)]
    pub view: View,
    #[command(flatten)]
    pub files: Files,
}

#[derive(Args)]
pub struct Report {
    /// The recording; - is standard input
    #[arg(short, long, value_name = "FILE", default_value = "perf.data")]
    pub input: PathBuf,
    /// Weigh stacks by time blocked; needs a recording of context switches
    #[arg(long)]
    pub off_cpu: bool,
    /// Keep only these cgroups and those below them
    #[arg(
        short = 'G',
        long = "cgroup",
        value_name = "NAME",
        value_delimiter = ','
    )]
    pub cgroups: Vec<String>,
    /// A copy of /proc/kallsyms from the recorded kernel
    #[arg(long, value_name = "FILE")]
    pub kallsyms: Option<PathBuf>,
    #[command(flatten)]
    pub view: View,
    #[command(flatten)]
    pub files: Files,
}

#[derive(Args)]
pub struct Top {
    /// Seconds between snapshots
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = seconds)]
    pub delay: Duration,
    /// Print snapshots even on a terminal; -s and -g imply this
    #[arg(long)]
    pub stdio: bool,
    #[command(flatten)]
    pub sampling: Sampling,
    #[command(flatten)]
    pub watch: Watch,
    #[command(flatten)]
    pub view: View,
    #[command(flatten)]
    pub files: Files,
}

#[derive(Args)]
pub struct Trace {
    /// Tracepoints as SYSTEM:NAME, where * matches any text, or events such as page-faults
    #[arg(
        short,
        long = "event",
        value_name = "EVENT",
        value_delimiter = ',',
        required_unless_present = "probes"
    )]
    pub events: Vec<String>,
    /// A kernel function, or PATH:SYMBOL in a program or library; * matches any text
    #[arg(long = "probe", value_name = "[PATH:]SYMBOL")]
    pub probes: Vec<String>,
    /// Only list what matches, with address, file and line
    #[arg(long)]
    pub list: bool,
    /// The running kernel's image, for --list to find files and lines in
    #[arg(short = 'k', long, value_name = "FILE", requires = "list")]
    pub vmlinux: Option<PathBuf>,
    /// Count events by stack instead of printing each; -s and -o imply this
    #[arg(long)]
    pub summary: bool,
    /// Stop after this many events
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub max_events: Option<u64>,
    #[command(flatten)]
    pub watch: Watch,
    #[command(flatten)]
    pub view: View,
    #[command(flatten)]
    pub files: Files,
}

#[derive(Args)]
pub struct Lock {
    /// Read a perf.data instead of recording
    #[arg(short, long, value_name = "FILE", conflicts_with_all = ["all", "pids", "duration", "command"])]
    pub input: Option<PathBuf>,
    /// A copy of /proc/kallsyms from the recorded kernel
    #[arg(long, value_name = "FILE", requires = "input")]
    pub kallsyms: Option<PathBuf>,
    /// A row for each thread instead of each kernel caller
    #[arg(short, long)]
    pub threads: bool,
    /// A row for each lock, with its address and symbol
    #[arg(short, long)]
    pub lock_addr: bool,
    /// A row for each cgroup
    #[arg(long)]
    pub lock_cgroup: bool,
    /// Split rows by the user stack that waited, and show it
    #[arg(short = 'g', long)]
    pub call_graph: bool,
    /// Write CSV with this separator, and times in nanoseconds
    #[arg(short = 'x', long, value_name = "SEP", value_parser = separator)]
    pub field_separator: Option<String>,
    /// What to sort by
    #[arg(short, long, default_value = "wait_total")]
    pub key: Order,
    /// Show at most this many rows; 0 shows all
    #[arg(short = 'E', long, value_name = "N", default_value = "0")]
    pub entries: usize,
    #[command(flatten)]
    pub watch: Watch,
    #[command(flatten)]
    pub files: Files,
}

#[derive(Args)]
pub struct Sampling {
    /// What to sample: cpu-clock, cycles, page-faults, SYSTEM:TRACEPOINT...; add :u or :k for one mode [default: cpu-clock]
    #[arg(short, long = "event", value_name = "EVENT", value_delimiter = ',')]
    pub events: Vec<String>,
    /// Samples a second [default: 999 for clocks and hardware events]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = value_parser!(u64).range(1..))]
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
    /// Watch these running processes
    #[arg(
        short,
        long = "pid",
        value_name = "PID",
        value_delimiter = ',',
        conflicts_with = "all"
    )]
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
    pub sort: Vec<Key>,
    /// Show at most this many rows of a table; 0 shows all [default: 30 on a terminal and in top]
    #[arg(short = 'E', long, value_name = "N")]
    pub entries: Option<usize>,
    /// Sum up branches of the call tree that are smaller than this
    #[arg(long, value_name = "PERCENT", default_value = "0.5")]
    pub percent_limit: f64,
}

#[derive(Args)]
pub struct Files {
    /// Write to a .svg, .folded, .pb.gz, .json or .txt file, or - for standard output; can be repeated
    #[arg(short, long = "output", value_name = "FILE")]
    pub outputs: Vec<PathBuf>,
    /// The format, if it is not the one that the file's name suggests
    #[arg(long)]
    pub format: Option<Format>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Svg,
    Folded,
    Pprof,
    Firefox,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text
        .parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration
        .filter(|duration| !duration.is_zero())
        .ok_or("give a positive number of seconds")
}

fn separator(text: &str) -> Result<String, &'static str> {
    match text {
        "\\t" => Ok("\t".into()),
        _ if text.is_empty() || text.contains(['"', '\n', '\r']) => {
            Err("give a character such as a comma")
        }
        _ => Ok(text.into()),
    }
}
