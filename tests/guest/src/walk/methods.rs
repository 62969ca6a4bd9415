// SPDX-License-Identifier: GPL-2.0
//! The choice between SFrame, `.eh_frame` and frame pointers.

use std::io::ErrorKind;

use ustack_ktap::{ensure, ensure_eq, Outcome, Test};
use ustack_selftest::chain::{Chain, START};
use ustack_selftest::programs;
use ustack_selftest::stack::End;
use ustack_selftest::symbols::Elf;
use ustack_selftest::sysctl::{self, Guard, METHODS};
use ustack_selftest::tracefs::Event;

use crate::expect::{plain, script, test, Script, Tracer};

const ALL: &str = "sframe eh_frame fp";

pub fn tests() -> Vec<Test> {
    vec![
        test!("walk", methods_sysctl_values).rust_only(),
        test!("walk", methods_change_at_once).rust_only(),
        test!("walk", sframe_only_program).rust_only(),
        test!("walk", sframe_versions).rust_only(),
    ]
}

fn methods_sysctl_values() -> Outcome {
    let _methods = Guard::keep(METHODS)?;
    ensure_eq!(sysctl::read(METHODS)?, ALL, "the default");
    let accepted = [
        ("fp", "fp"),
        ("fp sframe  eh_frame", ALL),
        ("sframe,fp fp", "sframe fp"),
        ("eh_frame", "eh_frame"),
    ];
    for (written, read) in accepted {
        sysctl::write(METHODS, written)?;
        ensure_eq!(sysctl::read(METHODS)?, read, "after writing {written:?}");
    }
    let long = format!("{} dwarf", "fp ".repeat(300));
    for refused in ["dwarf", "fp dwarf", "", "FP", "sfram", "fpx", &long] {
        let result = sysctl::write(METHODS, refused).map_err(|error| error.kind());
        ensure_eq!(result, Err(ErrorKind::InvalidInput), "writing {refused:?}");
        ensure_eq!(
            sysctl::read(METHODS)?,
            "eh_frame",
            "after refusing {refused:?}"
        );
    }
    Ok(())
}

/// One process, so the rules that it has cached must not outlast a change.
fn methods_change_at_once() -> Outcome {
    let _methods = Guard::keep(METHODS)?;
    let under =
        |methods: &str| format!("shell='echo {methods} >/proc/sys/kernel/unwind_user_methods'");
    let stops = |frames| Chain::ending(frames, &[End::NoRule]);
    let steps = [
        (ALL, plain()),
        // libc has no SFrame.
        ("sframe", stops("leaf middle plain main libc")),
        ("sframe eh_frame", plain()),
        ("eh_frame", plain()),
    ];
    let scenarios: String = steps
        .iter()
        .map(|(m, _)| format!(" {} plain", under(m)))
        .collect();
    script(
        format!("calls-both-tables{scenarios}"),
        steps.map(|(_, chain)| chain),
    )
    .line(
        "pointers garbage=0x1000",
        [stops("leaf with_frame_pointer")],
    )
    .line("pointers-bare-64 null_ended=1", [stops("leaf")])
    .line("calls-sframe plain", [stops("leaf")])
    .line(format!("calls {} plain", under("sframe")), [stops("leaf")])
    // With frame pointers alone, even a function with a table is held to its rbp.
    .line(format!("calls {}", under("fp")), [])
    .line(
        "pointers garbage=0x1000",
        [Chain::ending("leaf", &[End::NoRule, End::Unreadable])],
    )
    .check_marks()
}

fn sframe_only_program() -> Outcome {
    let elf = Elf::read(&programs::path("calls-sframe")?)?;
    ensure!(elf.section(".sframe").is_some() && elf.section(".eh_frame").is_none());
    // The assembler gives `_start` no SFrame, so nothing says that it is the outermost frame.
    let ends = [End::Outermost, End::NoRule];
    let from_main = |frames| Chain::ending(format!("{frames} main {START}"), &ends);
    let chains = [
        from_main("leaf middle plain"),
        from_main("leaf middle big_frame"),
        from_main("leaf compare libc+ sort"),
        Chain::from_thread("leaf middle thread_main"),
    ];
    Script::default()
        .each(&["calls-sframe"], "plain big_frame sort thread", &chains)
        .check_marks()
}

/// The output of three assemblers, with no other table and no other method.
fn sframe_versions() -> Outcome {
    const ROUNDS: usize = 200;
    let _methods = Guard::set(METHODS, "sframe")?;
    let chains = vec![Chain::whole("leaf large_frame with_alloca outer _start"); ROUNDS];
    Script::default()
        .each(
            &[
                "sframe-chain-v2",
                "sframe-chain-v2-pcrel",
                "sframe-chain-v3",
            ],
            "",
            &chains,
        )
        .check(
            Tracer::Perf,
            &[Event::new(
                "syscalls:sys_enter_getppid",
                "comm ~ \"sframe*\"",
            )],
        )
}
