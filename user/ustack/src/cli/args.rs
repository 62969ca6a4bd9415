// SPDX-License-Identifier: MIT
//! The command line. A flag that perf has means what it means there.

use std::path::PathBuf;
use std::time::Duration;

use clap::{value_parser, Args, Parser, Subcommand, ValueHint};
use ustack::output::lock_table::Order;
use ustack::Key;

pub use crate::options::*;

/// Call paths, lock waits and probes from Linux's deferred user stacks
#[derive(Parser)]
#[command(
    name = "ustack",
    version,
    after_help = "Examples:
  ustack doctor                           does this machine give whole stacks?
  ustack record -g -- python3 job.py      a call tree
  ustack record -a -d 10 -o all.svg       a flame graph of everything
  ustack report -i perf.data              the hottest functions of a recording
  ustack top -p 1234                      watch a process
  ustack dump 1234                        why does it hang?
  ustack trace --probe schedule -- make   each call, with its stacks
  ustack lock -g -a -d 10                 who waits for locks, and for whom"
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
  ustack record --off-cpu -g -- ./server
  ustack record --wall -p 1234 -d 10 -o wall.svg -o timeline.json
  ustack record -o perf.data -- ./job; ustack report -s srcline")]
    Record(Record),
    /// Read a perf.data, ftrace text made with userstacktrace_delay, pprof or folded stacks
    #[command(after_help = "Examples:
  perf record -g -- make; ustack report -g
  perf record -g -o - -- make | ustack report -i - -o make.svg
  ustack report -i /sys/kernel/tracing/trace -s comm,ustack")]
    Report(Report),
    /// Show a function's source, or its instructions, with each line's share
    #[command(after_help = "Example:
  perf record -- ./server; ustack annotate parse_request")]
    Annotate(Annotate),
    /// Show what grew and what shrank between two recordings
    #[command(after_help = "Examples:
  ustack diff before.pb.gz after.pb.gz
  ustack diff perf.data.old perf.data -s module -o change.svg")]
    Diff(Diff),
    /// Show where each thread of a process is now, in user space and in the kernel
    #[command(after_help = "Examples:
  ustack dump 1234
  ustack dump nginx --no-stop")]
    Dump(Dump),
    /// Watch the hottest functions, their callers, their callees and their source
    #[command(
        after_help = "Keys: Up and Down pick a function, Enter shows its source, ? lists the others, q quits.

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
  ustack trace --probe libc:fsync --latency -p 1234
  ustack trace --probe libc:malloc --args 1 --filter 'arg1 > 1000000' -- ./job
  ustack trace --list --probe 'python3:PyList_*'")]
    Trace(Trace),
    /// Measure waits for locks: the kernel's, and the futexes behind a program's own
    #[command(after_help = "Examples:
  ustack lock -a -d 10
  ustack lock -g -E 5 -- make -j8
  ustack lock --lock-cgroup -a -d 10 -x ,
  ustack lock -i perf.data -l -k wait_max")]
    Lock(Lock),
    /// List the events that -e takes
    List {
        /// Only those whose names hold this; * matches any text
        pattern: Option<String>,
    },
    /// Say which unwinder this machine has, test it, and give the next step
    #[command(after_help = "The exit status is 0 only if stacks are whole.")]
    Doctor,
    /// Write the manual pages and completion scripts that a package installs
    #[command(hide = true)]
    Generate { directory: PathBuf },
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
    /// Weigh stacks by elapsed time, on a CPU or not
    #[arg(long, conflicts_with_all = ["events", "off_cpu"])]
    pub wall: bool,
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
    /// The same as -i
    #[arg(conflicts_with = "input")]
    pub file: Option<PathBuf>,
    /// Keep only samples between these times, in seconds as `perf script` prints them
    #[arg(long, value_name = "[FROM],[TO]", value_parser = times)]
    pub time: Option<std::ops::RangeInclusive<u64>>,
    /// Weigh stacks by time blocked; needs a recording of context switches
    #[arg(long)]
    pub off_cpu: bool,
    /// Weigh stacks by elapsed time; needs a recording of a clock and of context switches
    #[arg(long, conflicts_with = "off_cpu")]
    pub wall: bool,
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
pub struct Annotate {
    /// The function; * matches any text
    pub function: String,
    /// A perf.data or ftrace text; - is standard input
    #[arg(short, long, value_name = "FILE", default_value = "perf.data")]
    pub input: PathBuf,
    /// Show instructions even if the source is there
    #[arg(long)]
    pub no_source: bool,
}

#[derive(Args)]
pub struct Diff {
    /// Any file that report reads
    #[arg(default_value = "perf.data.old")]
    pub before: PathBuf,
    /// The recording to compare it with
    #[arg(default_value = "perf.data")]
    pub after: PathBuf,
    /// What to group samples by
    #[arg(
        short,
        long,
        value_name = "KEY",
        value_delimiter = ',',
        default_value = "function"
    )]
    pub sort: Vec<Key>,
    /// Show at most this many rows; 0 shows all
    #[arg(short = 'E', long, value_name = "N", default_value = "30")]
    pub entries: usize,
    /// Compare time blocked; needs recordings of context switches
    #[arg(long)]
    pub off_cpu: bool,
    /// Also draw a differential flame graph
    #[arg(short, long, value_name = "FILE.svg")]
    pub output: Option<PathBuf>,
}

#[derive(Args)]
pub struct Dump {
    /// The processes, by id or by name
    #[arg(
        value_name = "PID",
        value_delimiter = ',',
        required_unless_present = "more"
    )]
    pub processes: Vec<String>,
    /// The same, as in the other commands
    #[arg(short = 'p', long = "pid", value_name = "PID", value_delimiter = ',')]
    pub more: Vec<String>,
    /// Stop no thread even for a moment, and do without the stacks of those that run
    #[arg(long)]
    pub no_stop: bool,
    /// Leave inlined calls out of stacks
    #[arg(long)]
    pub no_inline: bool,
    /// Give up on a process whose memory or files do not answer for this long
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = seconds)]
    pub timeout: Duration,
    #[arg(long, hide = true)]
    pub worker: bool,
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
    #[arg(short, long = "event", value_name = "EVENT", value_delimiter = ',')]
    pub events: Vec<String>,
    /// A kernel function, or PATH:SYMBOL in a program or library; * matches any text, and %return at the end probes the return
    #[arg(long = "probe", value_name = "[PATH:]SYMBOL")]
    pub probes: Vec<String>,
    /// Keep only events whose fields satisfy this, as in 'fd == 1 && count > 9'
    #[arg(long, value_name = "EXPRESSION")]
    pub filter: Option<String>,
    /// Time each call of the functions or system calls: a histogram, and the stacks of the slowest
    #[arg(long, conflicts_with_all = ["list", "call_graph", "focus", "ignore", "callers", "callees"])]
    pub latency: bool,
    /// Record the first N integer or pointer arguments of probed functions, as arg1 and so on
    #[arg(long = "args", value_name = "N", default_value = "0", value_parser = value_parser!(u8).range(..=6))]
    pub arguments: u8,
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
    #[arg(short, long, value_name = "FILE", conflicts_with_all = ["all", "processes", "duration", "command"])]
    pub input: Option<PathBuf>,
    /// A copy of /proc/kallsyms from the recorded kernel
    #[arg(long, value_name = "FILE", requires = "input")]
    pub kallsyms: Option<PathBuf>,
    /// A row for each thread instead of each caller
    #[arg(short, long)]
    pub threads: bool,
    /// A row for each lock, with its address and symbol
    #[arg(short, long)]
    pub lock_addr: bool,
    /// A row for each cgroup
    #[arg(long)]
    pub lock_cgroup: bool,
    /// Split rows by the user stack that waited, and show it with those that woke it
    #[arg(short = 'g', long)]
    pub call_graph: bool,
    /// Only these types of lock, such as futex, futex:mutex, mutex, spinlock or rwsem
    #[arg(short = 'Y', long, value_name = "TYPE", value_delimiter = ',')]
    pub type_filter: Vec<String>,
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
