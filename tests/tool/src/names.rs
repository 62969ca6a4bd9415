// SPDX-License-Identifier: GPL-2.0
//! Names outlive the processes and files that they came from.

use ustack_ktap::{ensure, ensure_eq, Outcome, Test};

use crate::folded::{start_of, Folded};
use crate::record::RECORD;
use crate::report::PERF;
use crate::shell::{run, start};

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("names.layouts_and_exec", layouts_and_exec).rust_only(),
        Test::new("names.dlclose", dlclose),
        Test::new("names.replaced_files", replaced_files),
        Test::new("names.container", container),
        Test::new("names.running_container", running_container),
        Test::new("names.python", python).rust_only(),
    ]
}

fn layouts_and_exec() -> Outcome {
    let (stacks, _) = Folded::of(&format!(
        "{RECORD} -- work spin exec $P/work-fixed spin exec $P/work-32 spin"
    ))?;
    for program in ["work", "work-fixed", "work-32"] {
        stacks.has(&format!("{};outer;middle;leaf", start_of(program)))?;
    }
    Ok(())
}

fn dlclose() -> Outcome {
    let (stacks, ran) = Folded::of(&format!(
        "{RECORD} -s symbol -- work plugin=$P/first.so plugin=$P/other.so"
    ))?;
    let addresses: Vec<_> = ran.out.lines().take(2).collect();
    ensure_eq!(
        addresses[0],
        addresses[1],
        "the second library must take the first one's place"
    );
    stacks.has("first (first.so)")?;
    stacks.has("other (other.so)")
}

/// One path holds three files in turn, and in the end none. The second is written in place.
fn replaced_files() -> Outcome {
    for kind in ["so", "no-id.so"] {
        let (stacks, _) = Folded::of(&format!(
            "{RECORD} -s function -- sh -ec '
             cp $P/first.{kind} lib.so; work plugin=./lib.so; sleep 0.5
             cat $P/other.{kind} >lib.so; work plugin=./lib.so
             cp $P/third.{kind} new.so; mv new.so lib.so; work plugin=./lib.so
             rm lib.so'"
        ))?;
        for name in ["first", "other", "third"] {
            stacks.has(name)?;
        }
    }
    Ok(())
}

/// The container's files and its `/tmp` are gone by the end, and outside is a decoy.
fn container() -> Outcome {
    let (stacks, _) = Folded::of(&format!(
        "cp $P/other.so /tmp/contained.so
         {RECORD} -s function -- unshare --mount --pid --fork sh -ec '
             mount -t tmpfs none /tmp; cp $P/first.so /tmp/contained.so
             exec work plugin=/tmp/contained.so jit publish=inside nap=1000'
         rm /tmp/contained.so"
    ))?;
    stacks.has("first")?;
    stacks.has("inside")?;
    ensure!(stacks.weight("other") == 0, "{stacks:#?}");
    Ok(())
}

/// A `perf.data` has only paths, and the library, its debug file and the map are all inside.
fn running_container() -> Outcome {
    let mut contained = start(
        "exec unshare --mount sh -ec 'mount -t tmpfs none /mnt; cd /mnt; mount -t tmpfs none /tmp
         objcopy --only-keep-debug $P/first.so first.debug
         objcopy --strip-all --add-gnu-debuglink=first.debug $P/first.so first.so
         exec work say=ready await=go plugin=/mnt/first.so jit publish=inside say=done hang'",
    )?;
    contained.await_line("ready")?;
    let pid = contained.id();
    run(&format!(
        "{PERF} -e cpu-clock -F 299 --call-graph fp,defer -p {pid} -o perf.data -- sh -c \
         ': >/proc/{pid}/cwd/go; until [ -s /proc/{pid}/root/tmp/perf-{pid}.map ]; do sleep 0.2; done'"
    ))?;
    let (stacks, _) = Folded::of("ustack report --format folded -s function")?;
    contained.signal("KILL")?;
    stacks.has("first")?;
    stacks.has("inside")
}

fn python() -> Outcome {
    std::fs::write(
        "job.py",
        "def busy():\n    for i in range(1500000): pass\nbusy()\n",
    )?;
    let in_busy = |stacks: &Folded| stacks.0.keys().any(|path| path.contains("py::busy:"));
    // The first has its flag set by the tool. The second writes a jitdump.
    for command in [
        "-- python3 -S job.py",
        "--no-runtime-flags -- python3 -S -X perf_jit job.py",
    ] {
        let (stacks, ran) = Folded::of(&format!("{RECORD} {command}"))?;
        ensure!(in_busy(&stacks), "{stacks:#?}");
        ensure_eq!(
            ran.err.contains("set PYTHONPERFSUPPORT"),
            !command.contains("--no")
        );
    }
    let mut running = start("exec python3 -Suc 'print(\"ready\")\nwhile 1: pass'")?;
    running.await_line("ready")?;
    let ran = run(&format!("{RECORD} -p {} -d 0.5", running.id()))?;
    running.signal("KILL")?;
    ensure!(ran.err.contains("with -X perf"), "{}", ran.err);
    Ok(())
}
