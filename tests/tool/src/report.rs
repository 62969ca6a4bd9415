// SPDX-License-Identifier: GPL-2.0
//! `ustack report`, on what stock perf, ftrace and trace-cmd record.

use std::fs;

use ustack_ktap::{ensure, ensure_eq, Kernel, Outcome, Test};

use crate::folded::{start_of, Folded};
use crate::shell::{refused, run, start, CGROUP_V2};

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
        Test::new("report.cgroups", cgroups),
        Test::new("report.off_cpu", off_cpu).rust_only(),
        Test::new("report.trace_text", trace_text).rust_only(),
        Test::new("report.same_from_i686", same_from_i686).limit_seconds(300),
    ]
}

/// A frame of `perf script -F ip,sym,symoff,dso`: its name, unless perf has none to compare.
fn comparable(line: &str, is_leaf: bool) -> Option<&str> {
    let (name, offset) = line.split_whitespace().nth(1)?.split_once('+')?;
    // perf names a return address after what follows the call.
    let follows_call = !is_leaf && offset == "0x0";
    // The tools choose differently among the aliases in libc, ld.so and the vDSO.
    let has_aliases = line.contains(".so.") || line.contains("[vdso]");
    // perf does not demangle the kernel's Rust functions.
    let is_mangled = name.starts_with("_R");
    (!follows_call && !has_aliases && !is_mangled).then_some(name)
}

/// Gives perf's sample `theirs` one of its `candidates` among ours, moving others aside if need be.
fn pair(
    theirs: usize,
    candidates: &[Vec<usize>],
    partners: &mut [Option<usize>],
    tried: &mut [bool],
) -> bool {
    for &ours in &candidates[theirs] {
        if !std::mem::replace(&mut tried[ours], true)
            && partners[ours].is_none_or(|other| pair(other, candidates, partners, tried))
        {
            partners[ours] = Some(theirs);
            return true;
        }
    }
    false
}

/// Pairs each of perf's samples with one of ours that has the same depth and the same names.
fn agrees_with_perf_script() -> Outcome {
    run(&format!(
        "{PERF} {CLOCK} -o perf.data -- work-fp spin call=3000 deep=20"
    ))?;
    let (folded, _) = Folded::of(&format!("{REPORT} --no-inline -s stack"))?;
    folded.has("main;outer;middle;leaf")?;
    let mut ours: Vec<Vec<&str>> = Vec::new();
    for (path, &count) in &folded.0 {
        let frames = path
            .rsplit(';')
            .filter(|frame| !frame.starts_with('[') || frame.contains("vdso"));
        ours.extend(std::iter::repeat_n(frames.collect(), count as usize));
    }

    let script = run("perf script -F tid,ip,sym,symoff,dso --no-inline --max-stack 1000")?.out;
    let (mut candidates, mut partners) = (Vec::new(), vec![None; ours.len()]);
    for sample in script
        .split("\n\n")
        .filter(|sample| !sample.trim().is_empty())
    {
        let lines = sample
            .lines()
            .filter(|line| line.starts_with('\t') && !line.contains("(cookie)"));
        let names: Vec<_> = lines
            .enumerate()
            .map(|(depth, line)| comparable(line, depth == 0))
            .collect();
        // A stock kernel can deliver a stack before a sample. perf then shows the cookie in its place.
        let user_frames: Vec<_> = sample
            .lines()
            .filter(|line| line.starts_with('\t') && !line.contains("[kernel"))
            .collect();
        let is_unjoined = Kernel::running() == Kernel::C
            && matches!(user_frames[..], [only] if only.ends_with("([unknown])"));
        let same = |frames: &[&str]| {
            (frames.len() == names.len() || is_unjoined)
                && frames
                    .iter()
                    .zip(&names)
                    .all(|(a, b)| b.is_none_or(|b| b == *a))
        };
        candidates.push(
            (0..ours.len())
                .filter(|&index| same(&ours[index]))
                .collect(),
        );
        let is_paired = pair(
            candidates.len() - 1,
            &candidates,
            &mut partners,
            &mut vec![false; ours.len()],
        );
        ensure!(is_paired, "only perf has {sample}; we have {folded:#?}");
    }
    ensure_eq!(candidates.len(), ours.len());
    println!("{} samples agree", ours.len());
    Ok(())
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

fn cgroups() -> Outcome {
    run(&format!(
        "{CGROUP_V2}; C=$C/shop; mkdir $C $C/till ${{C}}2
         {PERF} -e syscalls:sys_enter_getppid --all-cgroups --call-graph fp,defer -o perf.data \\
             -- work cgroup=${{C}}2 call=3 cgroup=$C/till call=5
         rmdir $C/till $C ${{C}}2"
    ))?;
    let (all, _) = Folded::of(&format!("{REPORT} -s cgroup"))?;
    ensure_eq!(all, Folded::parse("/shop2 3\n/shop/till 5\n")?);
    let (chosen, _) = Folded::of(&format!("{REPORT} -s cgroup -G shop"))?;
    ensure_eq!(chosen, Folded::parse("/shop/till 5\n")?);
    Ok(())
}

/// Checks a lower bound only, as a busy host can make any wait longer.
fn off_cpu() -> Outcome {
    run(&format!(
        "{PERF} -e sched:sched_switch --switch-events --call-graph fp,defer -o perf.data -- work nap=300"
    ))?;
    let stacks = Folded::parse(&run(&format!("{REPORT} --off-cpu"))?.out)?;
    ensure!(
        stacks.weight("main;nap;usleep") >= 270_000_000,
        "{stacks:#?}"
    );
    Ok(())
}

fn trace_text() -> Outcome {
    run(
        "T=/sys/kernel/tracing/instances/tool; mkdir $T; trap 'rmdir $T' EXIT
         echo 1 >$T/options/userstacktrace_delay; echo 1 >$T/options/stacktrace
         echo 1 >$T/events/syscalls/sys_enter_getppid/enable
         work call=20; echo 0 >$T/tracing_on; cat $T/trace >trace.txt
         echo 1 >$T/options/latency-format; cat $T/trace >columns.txt
         trace-cmd extract -B tool -o trace.dat 2>/dev/null; trace-cmd report trace.dat >report.txt
         trace-cmd report -l trace.dat >latency.txt; trace-cmd report --ts-diff trace.dat >deltas.txt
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
    for name in [
        "report.txt",
        "windows.txt",
        "columns.txt",
        "latency.txt",
        "deltas.txt",
    ] {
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

fn report_from_both_builds(options: &str) -> Outcome<String> {
    let wide = run(&format!("ustack report {options}"))?;
    let narrow = run(&format!("ustack-i686 report {options}"))?;
    ensure_eq!(narrow.out, wide.out);
    ensure_eq!(narrow.err, wide.err);
    Ok(wide.out)
}

fn same_from_i686() -> Outcome {
    let tool = run("command -v ustack-i686")?.out;
    ensure_eq!(
        &fs::read(tool.trim())?[..5],
        b"\x7fELF\x01",
        "the class of {tool}"
    );
    // Random bytes cost enough time in the kernel that it is sure to be sampled.
    let work = "head -c 16M /dev/urandom >/dev/null; work-fp spin call=20000 exec $P/work-32 spin";
    run(&format!(
        r#"{PERF} {CLOCK} -z -o perf.data -- sh -c "{work}""#
    ))?;
    // The 64-bit tool finds the 32-bit vDSO only in a running process.
    let mut vdso_holder = start("exec work-32 say=ready hang")?;
    vdso_holder.await_line("ready")?;

    report_from_both_builds("--format folded")?;
    // An address is named after its symbol, not after what was inlined there.
    let stacks = Folded::parse(&report_from_both_builds("--format folded --no-inline")?)?;
    let addresses = report_from_both_builds("-s process,address")?;
    for caller in ["leaf", "do_syscall_64"] {
        let is_named = stacks
            .0
            .keys()
            .filter(|path| path.split(';').any(|frame| frame == caller))
            .filter_map(|path| path.rsplit(';').next())
            .any(|function| addresses.contains(&format!(" {function}+0x")));
        ensure!(is_named, "{caller} in {stacks:#?} and {addresses}");
    }
    vdso_holder.signal("KILL")
}
