// SPDX-License-Identifier: GPL-2.0
//! `ustack report`, on what stock perf, ftrace and trace-cmd record.

use std::collections::BTreeMap;
use std::fs;

use ustack_ktap::{ensure, ensure_eq, Context, Outcome, Test};

use crate::folded::{start_of, Folded};
use crate::shell::{refused, run, start};

/// perf's cache would hide a missing file, and filling it is slow.
pub const PERF: &str = "perf record -q --no-buildid-cache --no-bpf-event";
const CLOCK: &str = "-e cpu-clock -F 299 --call-graph fp,defer";
const REPORT: &str = "ustack report --format folded";

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("report.agrees_with_perf_script", agrees_with_perf_script),
        Test::new(
            "report.piped_compressed_and_cut_off",
            piped_compressed_and_cut_off,
        )
        .rust_only(),
        Test::new("report.other_build_is_not_used", other_build_is_not_used),
        Test::new("report.trace_text", trace_text).rust_only(),
        Test::new("report.same_from_i686", same_from_i686),
    ]
}

/// A frame of `perf script -F ip,sym,symoff,dso`: its name, unless perf has none to compare.
fn comparable(line: &str, is_leaf: bool) -> Option<&str> {
    let (name, offset) = line.split_whitespace().nth(1)?.split_once('+')?;
    // perf names a return address after what follows the call.
    let follows_call = !is_leaf && offset == "0x0";
    // The tools choose differently among the aliases in libc, ld.so and the vDSO.
    let has_aliases = line.contains(".so.") || line.contains("[vdso]");
    (!follows_call && !has_aliases).then_some(name)
}

/// Pairs each of perf's samples with one of ours that has the same depth and the same names.
fn agrees_with_perf_script() -> Outcome {
    run(&format!(
        "{PERF} {CLOCK} -o perf.data -- work-fp spin call=3000 deep=20"
    ))?;
    let (Folded(ours), _) = Folded::of(&format!("{REPORT} -s stack"))?;
    let is_frame = |frame: &&str| !frame.starts_with('[') || frame.contains("vdso");
    let mut unpaired: Vec<(Vec<_>, u64)> = ours
        .iter()
        .map(|(path, &count)| (path.rsplit(';').filter(is_frame).collect(), count))
        .collect();

    let script = run("perf script -F tid,ip,sym,symoff,dso --no-inline --max-stack 1000")?.out;
    let mut theirs = BTreeMap::<Vec<Option<&str>>, u64>::new();
    for sample in script
        .split("\n\n")
        .filter(|sample| !sample.trim().is_empty())
    {
        let frames = sample
            .lines()
            .filter(|line| line.starts_with('\t') && !line.contains("(cookie)"));
        *theirs
            .entry(
                frames
                    .enumerate()
                    .map(|(depth, line)| comparable(line, depth == 0))
                    .collect(),
            )
            .or_default() += 1;
    }
    let mut theirs: Vec<_> = theirs.into_iter().collect();
    theirs.sort_by_key(|(frames, _)| frames.iter().filter(|frame| frame.is_none()).count());
    for (frames, count) in &theirs {
        let same = |ours: &[&str]| {
            ours.len() == frames.len()
                && ours
                    .iter()
                    .zip(frames)
                    .all(|(a, b)| b.is_none_or(|b| b == *a))
        };
        for _ in 0..*count {
            let partner = unpaired
                .iter_mut()
                .find(|(ours, left)| *left != 0 && same(ours));
            partner
                .context(format!("only perf has {frames:?}; we have {ours:#?}"))?
                .1 -= 1;
        }
    }
    unpaired.retain(|(_, left)| *left != 0);
    ensure!(unpaired.is_empty(), "perf lacks {unpaired:?}");
    println!(
        "{} samples agree",
        theirs.iter().map(|(_, count)| count).sum::<u64>()
    );
    Folded(ours).has("main;outer;middle;leaf")
}

fn piped_compressed_and_cut_off() -> Outcome {
    let events = "-e syscalls:sys_enter_getppid/call-graph=fp/ -e unwind:unwind_user_end/call-graph=no/ --call-graph fp,defer";
    let path = format!("{};call;probed;getppid", start_of("work"));
    let scripts = [
        format!("{PERF} {events} -z -o - -- work call=300 | {REPORT} -i -"),
        format!(
            "{PERF} {events} -z -o packed.data -- work call=300; cat packed.data | {REPORT} -i -"
        ),
        format!("{PERF} {events} -o perf.data -- work call=300; {REPORT}"),
    ];
    for script in scripts {
        let (stacks, ran) = Folded::of(&script)?;
        ensure_eq!(stacks.weight(&path), 300, "{script}: {stacks:#?}");
        ensure_eq!(
            ran.summary(),
            "300 samples, 0 lost, 100.0% of user stacks whole"
        );
    }

    let whole = fs::read("perf.data")?;
    let word = |at: usize| whole[at..at + 8].try_into().map(u64::from_le_bytes);
    fs::write("cut.data", &whole[..(word(40)? + word(48)? / 2) as usize])?;
    let ran = start(&format!("{REPORT} -i cut.data"))?.finish()?;
    let stacks = Folded::parse(&ran.out)?;
    ensure!(
        ran.code == Some(1) && ran.err.contains("cut.data: is cut off"),
        "{}",
        ran.err
    );
    ensure!(
        (100..300).contains(&ran.taken()?) && stacks.weight(&path) + 1 >= ran.taken()?,
        "{stacks:#?}"
    );
    refused(
        "ustack lock -i perf.data",
        &["no lock events", "perf record"],
    )?;
    refused(
        "ustack report --off-cpu",
        &["no context switches", "--switch-events"],
    )?;
    refused("ustack report -s cgroup", &["--all-cgroups"])
}

fn other_build_is_not_used() -> Outcome {
    run(&format!(
        "cp $P/first.so lib.so; {PERF} {CLOCK} -o perf.data -- work plugin=./lib.so"
    ))?;
    let (before, _) = Folded::of(&format!("{REPORT} -s function"))?;
    before.has("first")?;
    let (after, ran) = Folded::of(&format!("cat $P/other.so >lib.so; {REPORT} -s function"))?;
    let unnamed: u64 = after
        .0
        .iter()
        .filter(|(name, _)| name.starts_with("lib.so+0x"))
        .map(|(_, count)| count)
        .sum();
    ensure!(
        after.weight("other") == 0 && unnamed >= before.weight("first"),
        "{after:#?}"
    );
    ensure!(
        ran.err.contains("no names for") && ran.err.contains("lib.so"),
        "{}",
        ran.err
    );
    Ok(())
}

fn trace_text() -> Outcome {
    run(
        "T=/sys/kernel/tracing/instances/tool; mkdir $T; trap 'rmdir $T' EXIT
         echo 1 >$T/options/userstacktrace_delay; echo 1 >$T/options/stacktrace
         echo 1 >$T/events/syscalls/sys_enter_getppid/enable
         work call=20; echo 0 >$T/tracing_on; cat $T/trace >trace.txt
         trace-cmd extract -B tool -o trace.dat 2>/dev/null; trace-cmd report trace.dat >report.txt
         grep -v '^#' trace.txt | sed 's/$/\\r/' >windows.txt; mkdir -p $T",
    )?;
    let (expected, ran) = Folded::of(&format!("{REPORT} -s ustack -i trace.txt"))?;
    ensure_eq!(
        expected.weight("_start;__libc_start_main;*;main;call;probed;getppid"),
        20
    );
    ensure_eq!(
        ran.err,
        "ustack: 20 samples, 0 lost, 100.0% of user stacks whole\n"
    );
    for name in ["report.txt", "windows.txt"] {
        let (stacks, other) = Folded::of(&format!("{REPORT} -s ustack -i {name}"))?;
        ensure_eq!(stacks, expected, "{name}");
        ensure_eq!(other.err, ran.err, "{name}");
    }
    let (stacks, _) = Folded::of(&format!("{REPORT} -i trace.txt"))?;
    ensure_eq!(
        stacks.weight("getppid;entry_SYSCALL_64_after_hwframe;do_syscall_64"),
        20,
        "{stacks:#?}"
    );
    refused("ustack report -i trace.dat", &["trace-cmd report"])
}

fn same_from_i686() -> Outcome {
    let tool = run("command -v ustack-i686")?.out;
    ensure_eq!(
        &fs::read(tool.trim())?[..5],
        b"\x7fELF\x01",
        "the class of {tool}"
    );
    run(&format!(
        "{PERF} {CLOCK} -z -o perf.data -- work-fp spin call=20000 exec $P/work-32 spin"
    ))?;
    for options in ["--format folded", "-s process,address"] {
        let (wide, narrow) = (
            run(&format!("ustack report {options}"))?,
            run(&format!("ustack-i686 report {options}"))?,
        );
        ensure!(
            wide.out.contains("leaf") && wide.out.contains("do_syscall_64"),
            "{}",
            wide.out
        );
        ensure_eq!(narrow.out, wide.out);
        ensure_eq!(narrow.err, wide.err);
    }
    Ok(())
}
