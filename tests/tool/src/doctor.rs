// SPDX-License-Identifier: GPL-2.0
//! `ustack doctor`, and the script behind `make profile`.

use std::fs;

use ustack_ktap::{ensure, ensure_eq, Outcome, Test};

use crate::shell::{run, start, with_sysctl, AS_NOBODY};

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("doctor.finds_the_unwinder", finds_the_unwinder),
        Test::new("doctor.tables_off", tables_off).rust_only(),
        Test::new("doctor.quick_profile", quick_profile).rust_only(),
    ]
}

fn diagnose(script: &str, unwinder: &str, code: i32, words: &str) -> Outcome {
    let ran = start(script)?.finish()?;
    ensure!(
        ran.out.starts_with(&format!("unwinder: {unwinder}\n"))
            && ran.out.contains(words)
            && ran.code == Some(code),
        "`{script}` gave {:?}: {}{}",
        ran.code,
        ran.out,
        ran.err
    );
    Ok(())
}

fn expected_unwinder() -> Outcome<&'static str> {
    Ok(match () {
        () if fs::exists("/sys/module/ustack/initstate")? => "module",
        () if fs::exists("/sys/kernel/tracing/events/unwind")? => "in tree",
        () => "stock deferral",
    })
}

fn finds_the_unwinder() -> Outcome {
    let unwinder = expected_unwinder()?;
    let (code, words) = match unwinder {
        "stock deferral" => (1, "stacks: 0 of "),
        _ => (0, "next: ustack record"),
    };
    diagnose("ustack doctor", unwinder, code, words)?;
    with_sysctl("perf_event_paranoid", "2", || {
        run("strip -o /tmp/stripped-ustack $(command -v ustack)")?;
        let script =
            format!("trap 'rm /tmp/stripped-ustack' EXIT; {AS_NOBODY} /tmp/stripped-ustack doctor");
        diagnose(&script, unwinder, code, words)
    })?;
    let preloaded = |mode| format!("NO_DEFER={mode} LD_PRELOAD=$P/no_defer.so ustack doctor");
    diagnose(&preloaded("deny"), unwinder, 1, "not tested: no permission")?;
    if unwinder == "stock deferral" {
        diagnose(&preloaded("reject"), "none", 1, "stacks: 0 of ")?;
        diagnose(&preloaded("ignore"), "none", 1, "stacks: 0 of ")?;
    }
    Ok(())
}

fn tables_off() -> Outcome {
    with_sysctl("unwind_user_methods", "fp", || {
        diagnose(
            "ustack doctor",
            expected_unwinder()?,
            1,
            "next: sysctl kernel.unwind_user_methods=",
        )?;
        let ran = run("ustack record -F 299 -- work spin")?;
        ensure!(ran.err.contains("ustack doctor"), "{}", ran.err);
        Ok(())
    })
}

fn quick_profile() -> Outcome {
    // The script raises this limit.
    let ran = with_sysctl("perf_event_max_stack", "127", || {
        run("/src/qemu/profile 'work spin jit'")
    })?;
    let text = ran.out + &ran.err;
    ensure!(
        text.contains("middle") && text.contains("[unknown]") && !text.contains("0x"),
        "{text}"
    );
    ensure!(
        text.lines().all(|line| line.chars().count() <= 100),
        "{text}"
    );
    ensure_eq!(run("ls")?.out, "flamegraph.svg\nperf.data\n");
    Ok(())
}
