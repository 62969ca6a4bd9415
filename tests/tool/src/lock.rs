// SPDX-License-Identifier: GPL-2.0
//! `ustack lock`.

use std::collections::BTreeMap;

use ustack_ktap::{ensure, ensure_eq, Context, Outcome, Test};

use crate::report::PERF;
use crate::shell::{run, CGROUP_V2};

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("lock.agrees_with_perf", agrees_with_perf),
        Test::new("lock.user_stacks", user_stacks).rust_only(),
        Test::new("lock.futexes", futexes).rust_only(),
        Test::new("lock.cgroup_filter", cgroup_filter),
        Test::new("lock.cgroups_v2", || cgroups(CGROUP_V2)).limit_seconds(300),
        Test::new("lock.cgroups_v1", || {
            cgroups("C=$PWD/v1; mkdir -p $C; mount -t cgroup -o perf_event none $C; trap 'sleep 1; umount $C' EXIT")
        }).limit_seconds(300),
    ]
}

/// The number of waits, their sum and the longest.
type Totals = [u64; 3];

/// Adds up the rows of a CSV table by one of its columns.
fn totals(csv: &str, column: usize) -> Outcome<BTreeMap<String, Totals>> {
    let mut rows = BTreeMap::<String, Totals>::new();
    for line in csv
        .lines()
        .filter(|line| line.starts_with(|c: char| c.is_ascii_digit()))
    {
        let cells: Vec<_> = line.split(',').map(str::trim).collect();
        let row = rows
            .entry(cells.get(column).context(line)?.to_string())
            .or_default();
        *row = [
            row[0] + cells[0].parse::<u64>()?,
            row[1] + cells[1].parse::<u64>()?,
            row[2].max(cells[2].parse()?),
        ];
    }
    ensure!(!rows.is_empty(), "no contention in {csv:?}");
    Ok(rows)
}

fn agrees_with_perf() -> Outcome {
    run(&format!(
        "{PERF} -m 2048 -e 'lock:contention_*' --call-graph fp,defer -o perf.data -- work contend=75"
    ))?;
    let both = |options: &str| {
        let theirs = run(&format!(
            "perf lock contention -i perf.data -x , {options} 2>&1"
        ))?
        .out;
        Outcome::Ok((
            run(&format!("ustack lock -i perf.data -x , {options}"))?.out,
            theirs,
        ))
    };
    for options in ["-t", "-l"] {
        let (ours, theirs) = both(options)?;
        ensure_eq!(totals(&ours, 4)?, totals(&theirs, 4)?, "with {options}");
        if options == "-l" {
            ensure_eq!(
                totals(&ours, 5)?.get("chrdevs_lock").context(&ours)?,
                &totals(&theirs, 5)?["chrdevs_lock"]
            );
        }
    }
    // perf skips a fixed number of frames unless told not to, which can take it past the caller.
    let (ours, theirs) = (
        both("")?.0,
        run("perf lock contention -i perf.data -x , --stack-skip 1 2>&1")?.out,
    );
    let caller = |csv: &str| {
        Outcome::Ok(
            totals(csv, 5)?
                .into_iter()
                .find(|(name, _)| name.starts_with("chrdev_show+")),
        )
    };
    ensure!(caller(&ours)?.is_some(), "{ours}");
    ensure_eq!(caller(&ours)?, caller(&theirs)?, "{ours}{theirs}");
    println!(
        "{} waits agree",
        totals(&ours, 4)?.values().map(|row| row[0]).sum::<u64>()
    );
    Ok(())
}

fn user_stacks() -> Outcome {
    let ran = run("ustack lock -g -x , -k contended -E 2 -- work contend=75")?;
    let mut lines = ran.out.lines();
    ensure_eq!(
        lines.next(),
        Some("contended,total wait,max wait,avg wait,type,caller,stack")
    );
    let mut counts = Vec::new();
    for line in lines {
        ensure!(
            !line.contains("[cut") && (!counts.is_empty() || line.contains(";take_locks;")),
            "{line}"
        );
        counts.push(line.split(',').next().unwrap_or_default().parse::<u64>()?);
    }
    ensure!(
        counts.len() == 2 && counts.is_sorted_by(|a, b| a >= b),
        "{}",
        ran.out
    );
    Ok(())
}

fn futexes() -> Outcome {
    let ran = run("ustack lock -l -g -x , -o - -o lock.data -N -- work hold=300")?;
    let row = ran
        .out
        .lines()
        .find(|row| row.contains(",shared_lock,"))
        .context(&ran.out)?;
    let cells: Vec<_> = row.split(',').collect();
    ensure!(
        cells[0] == "1" && cells[1].parse::<u64>()? >= 200_000_000,
        "{row}"
    );
    ensure!(
        cells[6].contains(";want_lock;") && cells[7].contains(";main;hold_lock;"),
        "{row}"
    );
    ensure!(ran.err.contains("-Y futex shows them"), "{}", ran.err);
    let kinds = run("ustack lock -i lock.data -Y futex -x ,")?.out;
    ensure!(
        kinds.contains(",futex:mutex,want_lock+") && kinds.contains(",futex:join,hold_lock+"),
        "{kinds}"
    );
    Ok(())
}

/// `mount` sets `$C` to the hierarchy. One cgroup is there before the run, and one is made
/// during it. Both are gone before its end.
fn cgroups(mount: &str) -> Outcome {
    for target in ["-a", ""] {
        let ran = run(&format!(
            "{mount}; export C; mkdir $C/old
             ustack lock --lock-cgroup -x , {target} -- sh -ec '
                 mkdir -p $C/new/inner
                 work cgroup=$C/old contend=20 & work cgroup=$C/new/inner contend=20; wait
                 rmdir $C/old $C/new/inner $C/new'"
        ))?;
        let rows = totals(&ran.out, 4)?;
        ensure!(
            rows.contains_key("/old") && rows.contains_key("/new/inner"),
            "{}",
            ran.out
        );
        ensure!(rows.keys().all(|path| path.starts_with('/')), "{}", ran.out);
        ensure_eq!(rows.values().map(|row| row[0]).sum::<u64>(), ran.taken()?);
    }
    Ok(())
}

fn cgroup_filter() -> Outcome {
    let ran = run(&format!(
        "{CGROUP_V2}; export C; mkdir $C/kept $C/other
         ustack lock -a -G kept --lock-cgroup -x , -- sh -ec '
             work cgroup=$C/other contend=20 & work cgroup=$C/kept contend=20; wait'
         rmdir $C/kept $C/other"
    ))?;
    ensure!(totals(&ran.out, 4)?.keys().eq(["/kept"]), "{}", ran.out);
    Ok(())
}
