// SPDX-License-Identifier: GPL-2.0
//! What large, busy and changing machines do to a recording.

use std::collections::BTreeMap;

use ustack_ktap::{ensure, ensure_eq, Context, Outcome, Test};

use crate::folded::Folded;
use crate::record::RECORD;
use crate::report::PERF;
use crate::shell::{run, start, with_sysctl};

pub fn tests() -> Vec<Test> {
    vec![
        Test::new(
            "machines.shares_agree_with_perf_report",
            shares_agree_with_perf_report,
        ),
        Test::new("machines.periods", periods),
        Test::new(
            "machines.event_syntax_and_rate_limit",
            event_syntax_and_rate_limit,
        ),
        Test::new("machines.few_descriptors", few_descriptors),
        Test::new("machines.cpu_goes_offline", cpu_goes_offline),
    ]
}

/// The shares of the program's own functions, from lines that start with a share and name both.
fn shares(table: &str) -> BTreeMap<String, f64> {
    let row = |line: &str| {
        let words: Vec<_> = line
            .split_whitespace()
            .filter(|word| *word != "[.]")
            .collect();
        match words[..] {
            [share, _, "work-fp", name] => {
                Some((name.into(), share.strip_suffix('%')?.parse().ok()?))
            }
            _ => None,
        }
    };
    table.lines().filter_map(row).collect()
}

fn shares_agree_with_perf_report() -> Outcome {
    for options in [
        "-e page-faults -F 500",
        "-e page-faults -c 7",
        "-e cpu-clock -F 299 --threads -z",
    ] {
        run(&format!("rm -rf perf.data; {PERF} {options} --call-graph fp,defer -o perf.data -- work-fp burst=4000 trickle=150 spin"))?;
        let theirs =
            run("perf report --stdio -q -n --no-children --no-inline -g none -s dso,sym")?.out;
        let ours = run("ustack report -s module,function")?.out;
        let (expected, found) = (shares(&theirs), shares(&ours));
        let agrees =
            |(name, share): (&String, &f64)| (found.get(name).unwrap_or(&0.0) - share).abs() <= 0.1;
        ensure!(
            !expected.is_empty() && expected.iter().all(agrees),
            "{options}: {theirs}{ours}"
        );
    }
    Ok(())
}

fn periods() -> Outcome {
    let faults = |rate| {
        Folded::parse(&run(&format!("ustack record -e page-faults {rate} -s function --format folded -- work burst=4000 trickle=150"))?.out)
    };
    let (by_frequency, by_period) = (faults("-F 500")?, faults("-c 10")?);
    ensure!(by_frequency.weight("burst") > 1000, "{by_frequency:#?}");
    ensure!(
        (390..=410).contains(&by_period.weight("burst")),
        "{by_period:#?}"
    );
    // Each of these events counts nanoseconds, and is still one event.
    let ran = run("ustack trace -e sched_stat_runtime -- work spin >/dev/null")?;
    ensure!(
        (1..3000).contains(&ran.taken()?) && ran.figure("lost") == 0.0,
        "{}",
        ran.err
    );
    Ok(())
}

fn event_syntax_and_rate_limit() -> Outcome {
    let (stacks, ran) = with_sysctl("perf_event_max_sample_rate", "250", || {
        Folded::of("ustack record -e software/config=1,config1=0/u,cpu-clock:P --format folded -s function -- work spin")
    })?;
    stacks.has("software/config=1,config1=0/u;leaf")?;
    stacks.has("cpu-clock:P;leaf")?;
    ensure!(ran.err.contains("limits cpu-clock:P to 250"), "{}", ran.err);
    Ok(())
}

/// With too few descriptors for each thread, the tool watches all and picks out the process.
fn few_descriptors() -> Outcome {
    let spins = "spin ".repeat(200);
    let mut watched = start(&format!("exec work-fp idlers=40 say=ready {spins}"))?;
    let other = start(&format!("exec work-fp {spins}"))?;
    watched.await_line("ready")?;
    let pid = watched.id();
    for limit in [64, 400] {
        let (stacks, _) = Folded::of(&format!(
            "ulimit -n {limit}; {RECORD} -s process,ustack -p {pid} -d 1"
        ))?;
        stacks.has("main;outer;middle;leaf")?;
        ensure_eq!(
            stacks.weight(&format!("work-fp ({pid})")),
            stacks.weight("")
        );
    }
    watched.signal("KILL")?;
    other.signal("KILL")
}

fn cpu_goes_offline() -> Outcome {
    let online = "/sys/devices/system/cpu/cpu1/online";
    std::fs::metadata(online).context("a second CPU")?;
    let ran = run(&format!(
        "{RECORD} -a -- sh -c 'echo 0 >{online}; echo 1 >{online}; work spin'"
    ))?;
    ensure!(
        ran.err.contains("CPU 1 was offline") && !ran.err.contains("CPU 0"),
        "{}",
        ran.err
    );
    Ok(())
}
