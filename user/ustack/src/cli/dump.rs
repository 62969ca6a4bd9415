// SPDX-License-Identifier: MIT
//! `ustack dump`. A worker process reads each target, so that this one can always give up on it.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};

use anyhow::{anyhow, Context, Result};
use rustix::process::{self, Signal};
use ustack::dump::{self, Options, Thread};

use crate::args::Dump;
use crate::habits;
use crate::source::tell;

/// Names are printable, so they hold neither this nor a tab.
const BETWEEN_FRAMES: &str = "\x1f";

pub fn run(args: &Dump) -> Result<ExitCode> {
    let pids = habits::pids_of(&[&args.processes[..], &args.more].concat())?;
    if args.worker {
        return work(pids[0], args);
    }
    let mut code = ExitCode::SUCCESS;
    let mut lacks_kernel_stacks = false;
    for pid in pids.into_iter().map(dump::process_of) {
        let mut threads = BTreeMap::new();
        let outcome = supervise(pid, args, &mut threads);
        let threads: Vec<_> = threads.into_values().collect();
        if !threads.is_empty() {
            let mut out = BufWriter::new(io::stdout().lock());
            ustack::output::dump::write(pid, &threads, &mut out)?;
            out.flush()?;
        }
        lacks_kernel_stacks |= threads
            .iter()
            .any(|one| !one.call.is_empty() && one.kernel.is_empty());
        if let Err(error) = outcome {
            tell(&format!("{error:#}"));
            code = ExitCode::FAILURE;
        }
    }
    if lacks_kernel_stacks && !process::geteuid().is_root() {
        tell("kernel stacks are left out; run as root to see them");
    }
    Ok(code)
}

fn supervise(pid: u32, args: &Dump, threads: &mut BTreeMap<u32, Thread>) -> Result<()> {
    // A worker that cannot even be killed must hold none of our caller's pipes. In a group of its
    // own, Ctrl-Z cannot suspend it while it has a thread stopped.
    let mut worker = Command::new("/proc/self/exe")
        .arg0("ustack")
        .args(["dump", "--worker", &pid.to_string()])
        .args(args.no_stop.then_some("--no-stop"))
        .args(args.no_inline.then_some("--no-inline"))
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .map_err(|error| {
            anyhow!("cannot start a second process: {error}; check /proc and ulimit -u")
        })?;
    let (sender, lines) = mpsc::channel();
    let output = BufReader::new(worker.stdout.take().context("no pipe")?);
    std::thread::spawn(move || {
        output
            .lines()
            .map_while(Result::ok)
            .try_for_each(|line| sender.send(line))
    });

    let (mut problem, mut last_activity) = (None, dump::activity(worker.id()));
    loop {
        match lines.recv_timeout(args.timeout) {
            Ok(line) => match decode(&line) {
                Some(thread) => _ = threads.insert(thread.tid, thread),
                None => problem = Some(line),
            },
            Err(RecvTimeoutError::Disconnected) => break,
            // Large debug information is slow to read, but that is no hang.
            Err(RecvTimeoutError::Timeout) => {
                let activity = dump::activity(worker.id());
                if std::mem::replace(&mut last_activity, activity) == activity && activity.is_some()
                {
                    _ = worker.kill();
                    anyhow::bail!("gave up on process {pid}, as its memory or one of its files does not answer; see its kernel stacks, or raise --timeout");
                }
            }
        }
    }
    let status = worker.wait()?;
    let crash = (!status.success()).then(|| format!("reading process {pid} ended with {status}"));
    problem
        .or(crash)
        .map_or(Ok(()), |problem| Err(anyhow!(problem)))
}

fn work(pid: u32, args: &Dump) -> Result<ExitCode> {
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    let mut options = Options::default();
    (options.never_stops, options.no_inline) = (args.no_stop, args.no_inline);
    let mut out = io::stdout().lock();
    let mut send = |thread: &Thread| out.write_all(encode(thread).as_bytes());
    if let Err(error) = dump::inspect(pid, options, &mut send) {
        writeln!(out, "{error:#}")?;
    }
    Ok(ExitCode::SUCCESS)
}

fn encode(thread: &Thread) -> String {
    let Thread {
        tid,
        name,
        state,
        call,
        argument,
        ..
    } = thread;
    let stacks = [&thread.kernel].into_iter().chain(&thread.user);
    let stacks: Vec<_> = stacks.map(|frames| frames.join(BETWEEN_FRAMES)).collect();
    format!(
        "{tid}\t{name}\t{state}\t{call}\t{argument}\t{}\n",
        stacks.join("\t")
    )
}

fn decode(line: &str) -> Option<Thread> {
    let (mut fields, mut thread) = (line.split('\t'), Thread::default());
    let frames = |text: &str| {
        text.split_terminator(BETWEEN_FRAMES)
            .map(Into::into)
            .collect()
    };
    thread.tid = fields.next()?.parse().ok()?;
    for text in [
        &mut thread.name,
        &mut thread.state,
        &mut thread.call,
        &mut thread.argument,
    ] {
        *text = fields.next()?.into();
    }
    thread.kernel = frames(fields.next()?);
    thread.user = fields.next().map(frames);
    Some(thread)
}
