// SPDX-License-Identifier: MIT
//! A process's threads, with those that are at the same place shown once.

use std::io::{self, Write};

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use crate::dump::Thread;

/// What is rare is more likely the cause of a hang. So threads in `D` come first, then those that
/// run, then small groups.
pub fn write(pid: u32, threads: &[Thread], out: &mut dyn Write) -> io::Result<()> {
    let first = threads
        .iter()
        .find(|thread| thread.tid == pid)
        .or(threads.first());
    let name = first.map_or("", |thread| &thread.name);
    writeln!(out, "# process {pid} ({name}): {}", count(threads.len()))?;
    let mut groups = IndexMap::<_, Vec<_>, FxBuildHasher>::default();
    for thread in threads {
        let place = (&thread.state, &thread.call, &thread.kernel, &thread.user);
        groups.entry(place).or_default().push(thread);
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|group| {
        let state = &group[0].state;
        (
            !state.starts_with('D'),
            !state.starts_with('R'),
            group.len(),
        )
    });
    groups.iter().try_for_each(|group| write_group(group, out))
}

fn write_group(group: &[&Thread], out: &mut dyn Write) -> io::Result<()> {
    let Thread {
        state,
        call,
        argument,
        kernel,
        user,
        ..
    } = group[0];
    let call = match group.iter().all(|thread| thread.argument == *argument) {
        _ if call.is_empty() => String::new(),
        true => format!(", in {call}({argument}, ...)"),
        false => format!(", in {call}"),
    };
    let names = group.chunk_by(|a, b| a.name == b.name).map(|same| {
        let tids: Vec<_> = same.iter().map(|thread| thread.tid.to_string()).collect();
        format!("{} ({})", same[0].name, tids.join(" "))
    });
    let names = names.collect::<Vec<_>>().join(", ");
    writeln!(out, "{}, {state}{call}: {names}", count(group.len()))?;
    let unread = ["[stack missing: reading it would block]".into()];
    for frame in kernel.iter().chain(user.as_deref().unwrap_or(&unread)) {
        writeln!(out, "\t{frame}")?;
    }
    writeln!(out)
}

fn count(threads: usize) -> String {
    format!("{threads} thread{}", if threads == 1 { "" } else { "s" })
}
