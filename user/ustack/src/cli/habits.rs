// SPDX-License-Identifier: MIT
//! Makes what perf's users type work, or says what to type instead.

use std::ffi::OsStr;
use std::fs;

use anyhow::{bail, ensure, Result};
use ustack::text::printable;

use crate::args::{Command, View, Watch};

pub fn accommodate(command: &mut Command) -> Result<()> {
    match command {
        Command::Record(args) => {
            watch_and_view(&mut args.watch, &mut args.view)?;
            args.view.call_graph |= args.wall && args.view.sort.is_empty();
            Ok(())
        }
        Command::Top(args) => watch_and_view(&mut args.watch, &mut args.view),
        Command::Trace(args) => watch_and_view(&mut args.watch, &mut args.view),
        Command::Report(args) => {
            args.input = args.file.take().unwrap_or(args.input.clone());
            view(&mut args.view);
            args.view.call_graph |= args.wall && args.view.sort.is_empty();
            Ok(())
        }
        Command::Lock(args) => match first_word(&args.watch) {
            Some(word @ ("contention" | "con" | "record" | "report")) => {
                bail!("lock has no subcommands; leave out `{word}`, and read a perf.data with -i")
            }
            _ => find_processes(&mut args.watch),
        },
        _ => Ok(()),
    }
}

/// The first word of the command, unless there is such a program.
fn first_word(watch: &Watch) -> Option<&str> {
    watch
        .command
        .first()
        .filter(|word| !is_program(word))?
        .to_str()
}

fn is_program(word: &OsStr) -> bool {
    let search = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&search).any(|directory| directory.join(word).is_file())
}

fn view(view: &mut View) {
    view.call_graph |= view.callers.is_some() || view.callees.is_some();
}

fn watch_and_view(watch: &mut Watch, options: &mut View) -> Result<()> {
    let mode = first_word(watch)
        .filter(|word| matches!(word.split(',').next(), Some("fp" | "dwarf" | "lbr")));
    if let Some(mode) = mode.filter(|_| options.call_graph) {
        bail!("--call-graph takes no value, as stacks are always recorded in the best way there is; leave out `{mode}`");
    }
    view(options);
    find_processes(watch)?;
    if watch.pids.is_empty() && !watch.all {
        watch.pids.clone_from(&options.tids);
        watch.all = watch.pids.is_empty() && !options.cpus.is_empty();
    }
    Ok(())
}

fn find_processes(watch: &mut Watch) -> Result<()> {
    // `-p $(pidof NAME)` leaves all but the first id where the command would be.
    while let Some(id) =
        first_word(watch).filter(|word| !watch.processes.is_empty() && word.parse::<u32>().is_ok())
    {
        watch.processes.push(id.into());
        watch.command.remove(0);
        if let Some(option) = watch
            .command
            .first()
            .filter(|word| word.as_encoded_bytes().starts_with(b"-"))
        {
            ensure!(option == "--", "options cannot follow a list of ids with spaces; use commas, as in -p $(pidof -S, NAME)");
            watch.command.remove(0);
            break;
        }
    }
    watch.pids = pids_of(&watch.processes)?;
    Ok(())
}

/// Each is an id, or a name that one or more have.
pub fn pids_of(processes: &[String]) -> Result<Vec<u32>> {
    let mut pids = Vec::new();
    for process in processes {
        let found = process
            .parse()
            .map_or_else(|_| named(process), |pid| vec![pid]);
        ensure!(
            !found.is_empty(),
            "there is no process {}; find its id with ps",
            printable(process.as_bytes())
        );
        pids.extend(found);
    }
    Ok(pids)
}

fn named(name: &str) -> Vec<u32> {
    // The kernel keeps this much of a name.
    let kept = &name.as_bytes()[..name.len().min(15)];
    let pid = |entry: fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        (fs::read(entry.path().join("comm"))
            .ok()?
            .strip_suffix(b"\n")?
            == kept
            && pid != std::process::id())
        .then_some(pid)
    };
    fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(pid)
        .collect()
}
