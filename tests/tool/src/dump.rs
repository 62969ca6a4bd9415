// SPDX-License-Identifier: GPL-2.0
//! `ustack dump`, in what takes root. The host's tests have the rest.

use ustack_ktap::{ensure, ensure_eq, Outcome, Test};

use crate::shell::{refused, run, start, AS_NOBODY};

pub fn tests() -> Vec<Test> {
    vec![Test::new("dump.never_hangs", never_hangs)]
}

fn never_hangs() -> Outcome {
    let mut target = start("exec work-32 idlers=2 nap=100 say=ready hang")?;
    target.await_line("ready")?;
    let pid = target.id();
    let stacks = run(&format!("ustack dump {pid}"))?.out;
    for part in [
        "2 threads, S (sleeping), in pause",
        "sys_pause+",
        "\tidle+",
        "work.c:",
    ] {
        ensure!(
            stacks.contains(part) && !stacks.contains("[cut"),
            "{part} in {stacks}"
        );
    }
    refused(
        &format!("{AS_NOBODY} ustack dump {pid}"),
        &["no permission", "root"],
    )?;

    // No server answers for the folder in which libc's debug file is looked for.
    let ran = start(&format!(
        "mkdir .debug; exec 3<>/dev/fuse; trap 'exec 3>&-; umount .debug' EXIT
         mount -i -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 none .debug
         ustack dump {pid} 3>&-"
    ))?
    .finish()?;
    ensure!(
        ran.code == Some(1) && ran.err.contains("gave up"),
        "{}",
        ran.err
    );
    ensure!(
        ran.out.contains("sys_pause+") && ran.out.contains("reading it would block"),
        "{}",
        ran.out
    );
    let states = run(&format!("cat /proc/{pid}/task/*/status"))?.out;
    ensure_eq!(states.matches("S (sleeping)").count(), 3);
    target.signal("KILL")
}
