// SPDX-License-Identifier: GPL-2.0
//! `ustack record`.

use std::fs;

use ustack_ktap::{ensure, ensure_eq, fail, Outcome, Test};

use crate::folded::{start_of, Folded};
use crate::shell::{
    refused, run, start, with_sysctl, without_immediate_walks, AS_NOBODY, CGROUP_V2,
};

pub const RECORD: &str = "ustack record -F 299 --format folded";

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("record.command", command).rust_only(),
        Test::new("record.frame_pointers", frame_pointers),
        Test::new("record.kernel_that_does_not_defer", || {
            without_immediate_walks(kernel_that_does_not_defer)
        }),
        Test::new("record.running_process", running_process),
        Test::new("record.everything", everything),
        Test::new("record.cgroup_filter", cgroup_filter),
        Test::new("record.off_cpu", || without_immediate_walks(off_cpu)),
        Test::new("record.still_blocked", still_blocked).rust_only(),
        Test::new("record.wall", wall),
        Test::new("record.perf_data", perf_data),
        Test::new("record.threads_cpus_and_names", threads_cpus_and_names),
        Test::new("record.default_views", default_views).rust_only(),
        Test::new("record.cut_stacks", cut_stacks).rust_only(),
        Test::new("record.losses", losses),
        Test::new("record.interrupted", interrupted),
        Test::new("record.unprivileged", unprivileged),
        Test::new("record.bad_input", bad_input),
        Test::new("record.pprof_and_firefox", pprof_and_firefox).rust_only(),
    ]
}

fn command() -> Outcome {
    let (stacks, ran) = Folded::of(&format!("{RECORD} -- work spin interrupt noreturn"))?;
    let main = start_of("work");
    stacks.has_only(&format!("{main};outer;middle"))?;
    stacks.has(&format!("{main};interrupt;raise;*;*;handler;leaf"))?;
    stacks.has_only(&format!("{main};never_return;spin_and_exit"))?;
    ensure!(ran.figure("% of user stacks whole") >= 98.0, "{}", ran.err);
    ensure!(!ran.err.contains("judged"), "{}", ran.err);
    ensure_eq!(
        start("ustack record -- sh -c 'work spin; exit 7'")?
            .finish()?
            .code,
        Some(7)
    );
    Ok(())
}

/// A stock kernel's walk ends in libc, which has no frame pointers, and must be shown as cut.
fn frame_pointers() -> Outcome {
    let (stacks, ran) = Folded::of(&format!("{RECORD} -- work-fp spin"))?;
    stacks.has("main;outer;middle;leaf")?;
    ensure!(!ran.err.contains("does not defer"), "{}", ran.err);
    if fs::exists("/sys/kernel/tracing/events/unwind")? {
        return stacks.has(&start_of("work-fp"));
    }
    ensure!(
        ran.summary().contains("judged by their last frame"),
        "{}",
        ran.err
    );
    let is_marked = |path: &&String| !path.contains(";main;") || path.starts_with("work-fp;[cut];");
    ensure!(stacks.0.keys().all(|path| is_marked(&path)), "{stacks:#?}");
    Ok(())
}

fn kernel_that_does_not_defer() -> Outcome {
    for mode in ["reject", "ignore"] {
        let (stacks, ran) = Folded::of(&format!(
            "NO_DEFER={mode} LD_PRELOAD=$P/no_defer.so {RECORD} -- work-fp spin"
        ))?;
        stacks.has("main;outer;middle;leaf")?;
        ensure_eq!(
            ran.err.matches("does not defer").count(),
            1,
            "{mode}: {}",
            ran.err
        );
    }
    Ok(())
}

fn running_process() -> Outcome {
    let spins = "spin ".repeat(200);
    let mut watched = start(&format!(
        "cp $P/work-fp gone; exec ./gone say=ready {spins}"
    ))?;
    let other = start(&format!("exec work-fp {spins}"))?;
    watched.await_line("ready")?;
    let pid = watched.id();
    let (stacks, _) = Folded::of(&format!(
        "rm gone; {RECORD} -s process,ustack -p {pid} -d 1"
    ))?;
    watched.signal("KILL")?;
    other.signal("KILL")?;
    stacks.has("main;outer;middle;leaf")?;
    ensure_eq!(stacks.weight(&format!("gone ({pid})")), stacks.weight(""));
    Ok(())
}

fn everything() -> Outcome {
    let (stacks, _) = Folded::of(&format!("{RECORD} -a -- work-fp spin"))?;
    stacks.has("main;outer;middle;leaf")
}

fn cgroup_filter() -> Outcome {
    let (stacks, _) = Folded::of(&format!(
        "{CGROUP_V2}; C=$C/web; mkdir $C $C/inner ${{C}}2
         {RECORD} -a -G web -s cgroup,function -- work cgroup=${{C}}2 spin cgroup=$C/inner spin
         rmdir $C/inner $C ${{C}}2"
    ))?;
    stacks.has("/web/inner;leaf")?;
    ensure_eq!(stacks.weight("/web/inner"), stacks.weight(""));
    Ok(())
}

/// Checks lower bounds only, as a busy host can make any wait longer.
fn off_cpu() -> Outcome {
    let mut running = start(
        "exec ustack record --off-cpu --format folded -- work-fp nap=500 spin say=ready hang",
    )?;
    running.await_line("ready")?;
    std::thread::sleep(std::time::Duration::from_millis(500));
    running.signal("INT")?;
    let ran = running.succeed()?;
    let stacks = Folded::parse(&ran.out)?;
    let in_call = |call: &str| {
        stacks
            .0
            .iter()
            .filter(|(path, _)| path.contains(call))
            .collect::<Vec<_>>()
    };
    let [(napping, &napped)] = in_call("sys_clock_nanosleep")[..] else {
        fail!("no single nap in {stacks:#?}");
    };
    ensure!(
        napped >= 450_000_000 && !napping.contains("[stack"),
        "{napping} {napped}"
    );
    // It never left the kernel again, so its stack never came.
    let hung = in_call("sys_pause");
    ensure!(
        hung.len() == 1 && hung[0].0.starts_with("work-fp;[stack missing];"),
        "{stacks:#?}"
    );
    ensure_eq!(ran.figure("missing"), 1.0);
    ensure_eq!(
        stacks.weight("leaf"),
        0,
        "being preempted is not being blocked: {stacks:#?}"
    );
    Ok(())
}

/// These tasks do not leave the kernel before the run ends, so no deferred stack could come.
fn still_blocked() -> Outcome {
    for (command, frames) in [
        ("record --off-cpu", "main;hang;pause"),
        ("lock -g", "read_terminal;read"),
    ] {
        let mut running = start(&format!(
            "exec ustack {command} --format folded -- work spin queue say=ready hang"
        ))?;
        running.await_line("ready")?;
        std::thread::sleep(std::time::Duration::from_millis(500));
        running.signal("INT")?;
        let stacks = Folded::parse(&running.succeed()?.out)?;
        ensure!(
            stacks.weight(frames) >= 100_000_000,
            "{command}: {stacks:#?}"
        );
        let cut = stacks
            .0
            .keys()
            .find(|path| path.contains(frames) && path.contains("[cut"));
        ensure!(cut.is_none(), "{command}: {cut:?}");
    }
    Ok(())
}

/// One thread sleeps from before the run, and the other works and naps.
fn wall() -> Outcome {
    let steps = "spin nap=200 ".repeat(100);
    let mut watched = start(&format!("exec work-fp idlers=1 nap=100 say=ready {steps}"))?;
    watched.await_line("ready")?;
    let options = "--wall -s thread,ustack,state";
    let ran = run(&format!(
        "ustack record {options} -F 299 -p {} -d 2 -N -o a.data -o a.folded; cat a.folded",
        watched.id()
    ))?;
    watched.signal("KILL")?;
    let stacks = Folded::parse(&ran.out)?;
    let (idle, busy) = (
        stacks.weight("idle;pause"),
        stacks.weight(&format!("work-fp ({})", watched.id())),
    );
    ensure!(
        idle >= 2_000_000_000 && idle + busy == stacks.weight(""),
        "{stacks:#?}"
    );
    ensure!(busy.abs_diff(idle) < idle / 100, "{busy} against {idle}");
    ensure!(
        stacks.weight("[running]") > 0 && stacks.weight("[blocked]") > idle,
        "{stacks:#?}"
    );
    let again = run(&format!("ustack report a.data {options} --format folded"))?;
    ensure_eq!(Folded::parse(&again.out)?.weight(""), stacks.weight(""));
    Ok(())
}

fn perf_data() -> Outcome {
    let (live, _) = Folded::of(
        "cp $P/work-fp gone
         ustack record -e cpu-clock,sched:sched_process_exec -F 299 -o a.data -o a.folded -- ./gone spin
         rm gone; cat a.folded",
    )?;
    let (kept, _) = Folded::of("ustack report a.data --format folded")?;
    let frames = "main;outer;middle;leaf";
    kept.has(frames)?;
    ensure_eq!(
        [frames, ""].map(|path| kept.weight(path)),
        [frames, ""].map(|path| live.weight(path))
    );
    let script = run("perf script -i a.data --no-inline")?.out;
    ensure_eq!(
        script.matches(" middle+").count() as u64,
        live.weight("middle")
    );
    ensure!(
        script.contains("sched_process_exec: filename=./gone")
            && script.contains("exec_binprm+") | script.contains("bprm_execve+"),
        "{script}"
    );
    Ok(())
}

fn threads_cpus_and_names() -> Outcome {
    let spins = "spin ".repeat(200);
    let mut first = start(&format!(
        "exec taskset -c 0 work-fp name=first say=ready {spins}"
    ))?;
    let mut other = start(&format!(
        "exec taskset -c 1 work-fp name=other say=ready {spins}"
    ))?;
    first.await_line("ready")?;
    other.await_line("ready")?;
    let (one, two) = (first.id(), other.id());
    for (options, expected) in [
        (format!("-t {one}"), [true, false]),
        ("-C 1".into(), [false, true]),
        ("-p other".into(), [false, true]),
        (format!("-p {one} {two}"), [true, true]),
    ] {
        let (stacks, _) = Folded::of(&format!("{RECORD} -s comm -d 500ms {options}"))?;
        ensure_eq!(
            ["first", "other"].map(|name| stacks.weight(name) != 0),
            expected,
            "{options}"
        );
    }
    first.signal("KILL")?;
    other.signal("KILL")
}

fn default_views() -> Outcome {
    let waits = run("ustack record --off-cpu -- work nap=200")?.out;
    ensure!(
        waits.contains("\tnap (work)") && !waits.contains("schedule"),
        "{waits}"
    );
    let table = run("ustack record -F 299 -a -- work nap=300 spin")?.out;
    ensure!(table.ends_with("[idle]\n"), "{table}");
    Ok(())
}

fn cut_stacks() -> Outcome {
    let (stacks, ran) = Folded::of(&format!("{RECORD} -- work deep=50 deep=300"))?;
    stacks.has(&format!(
        "{};deep;{}leaf",
        start_of("work"),
        "recurse;".repeat(51)
    ))?;
    stacks.has("work;[cut: max_stack];recurse")?;
    ensure_eq!(
        ran.figure("cut (max_stack)") as u64,
        stacks.weight("[cut: max_stack]")
    );
    ensure!(ran.err.contains("perf_event_max_stack"), "{}", ran.err);
    Ok(())
}

fn losses() -> Outcome {
    // The command stops the tool, so that nothing empties the buffers.
    let (stacks, ran) = Folded::of(
        "ustack record -m 1 -e syscalls:sys_enter_getppid --format folded -- \
         sh -c 'kill -STOP $PPID; work call=500; kill -CONT $PPID'",
    )?;
    ensure!(
        stacks.weight("") < 500 && stacks.weight("") + ran.figure("lost") as u64 >= 500,
        "{}",
        ran.err
    );
    ensure!(ran.err.contains("larger buffers"), "{}", ran.err);
    Ok(())
}

fn interrupted() -> Outcome {
    fs::write("out.folded", "old")?;
    let mut running =
        start("exec ustack record -F 299 -o out.folded -- work-fp spin say=ready hang")?;
    running.await_line("ready")?;
    ensure_eq!(fs::read_to_string("out.folded")?, "old");
    running.signal("INT")?;
    running.succeed()?;
    ensure_eq!(fs::read_dir(".")?.count(), 1, "files left behind");
    Folded::parse(&fs::read_to_string("out.folded")?)?.has("middle;leaf")
}

fn unprivileged() -> Outcome {
    with_sysctl("perf_event_paranoid", "2", || {
        let (stacks, ran) = Folded::of(&format!("{AS_NOBODY} {RECORD} -- work-fp spin"))?;
        stacks.has("main;outer;middle;leaf")?;
        ensure!(
            ran.err.contains("user mode only") && ran.summary().contains("judged"),
            "{}",
            ran.err
        );
        if fs::exists("/sys/kernel/tracing/events/unwind")? {
            ensure!(ran.figure("% of user stacks whole") >= 98.0, "{}", ran.err);
        }
        refused(
            &format!("{AS_NOBODY} ustack record -a -d 1"),
            &["no permission", "perf_event_paranoid"],
        )?;
        refused(
            &format!("{AS_NOBODY} ustack lock -d 1"),
            &["no permission", "root"],
        )?;
        refused(
            &format!("{AS_NOBODY} ustack trace --probe schedule -d 1"),
            &["no permission", "root"],
        )
    })
}

fn bad_input() -> Outcome {
    refused(
        "ustack record -e sched:nonesuch -- true",
        &["unknown event sched:nonesuch", "available_events"],
    )?;
    refused("ustack record -p 4000000", &["no process 4000000"])?;
    refused("ustack record -- ./nonesuch", &["cannot run ./nonesuch"])?;
    refused("ustack record -G nonesuch -d 1", &["no cgroup /nonesuch"])?;
    refused(
        "ustack record -F 99999999 -- true",
        &["perf_event_max_sample_rate"],
    )?;
    refused(
        "echo old >a.svg; ustack record -e syscalls:sys_enter_reboot -o a.svg -- true",
        &["no samples"],
    )?;
    ensure_eq!(fs::read_to_string("a.svg")?, "old\n");
    Ok(())
}

/// A deep look at these formats is taken on the host. Here they come from a real recording.
fn pprof_and_firefox() -> Outcome {
    run("ustack record -F 299 -o a.pb.gz -o a.json -o a.svg -- work spin; gzip -dc a.pb.gz | grep -q middle")?;
    ensure!(fs::read_to_string("a.json")?.contains("\"middle\""));
    ensure!(fs::read_to_string("a.svg")?.contains("<title>middle ("));
    Ok(())
}
