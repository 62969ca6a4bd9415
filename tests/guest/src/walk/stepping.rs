// SPDX-License-Identifier: GPL-2.0
//! The stack at each instruction, against the calls that `step` saw being made.

use ustack_ktap::{ensure, ensure_eq, Context, Outcome, Test};
use ustack_selftest::chain::{describe, Chain};
use ustack_selftest::mode;
use ustack_selftest::perf::Record;
use ustack_selftest::stack::{hex, End, Stack};
use ustack_selftest::tracefs::Event;

/// A function of `stepped.c`, and the builds to step through it in.
struct Case {
    name: &'static str,
    function: &'static str,
    programs: &'static [&'static str],
    /// Frames that each program must show at some step, or it missed the point.
    visits: &'static str,
}

const CASES: &[Case] = &[
    Case {
        name: "prologues",
        function: "prologues",
        programs: &["stepped-fp", "stepped", "stepped-sframe", "stepped-32"],
        visits: "@frameless saves_registers saves_registers prologues",
    },
    Case {
        name: "plt_and_resolver",
        function: "lazy_binding",
        programs: &["stepped", "stepped-ibt", "stepped-sframe", "stepped-32"],
        visits: "ld.so ld.so+ lazy_binding",
    },
    Case {
        name: "plt_of_other_linkers",
        function: "bound_stubs",
        programs: &[
            "stepped-gold",
            "stepped-lld",
            "stepped-mold",
            "stepped-static",
        ],
        visits: "any bound_stubs",
    },
    Case {
        name: "resolver_of_other_linkers",
        function: "lazy_binding",
        programs: &["stepped-lld", "stepped-mold"],
        visits: "ld.so ld.so+ lazy_binding",
    },
    Case {
        name: "vdso",
        function: "vdso_calls",
        programs: &["stepped", "stepped-32"],
        visits: "vdso+ libc+ vdso_calls",
    },
    Case {
        name: "realigned",
        function: "realigned",
        programs: &["stepped", "stepped-fp", "stepped-sframe", "stepped-32"],
        visits: "frameless aligned_alloca realigned",
    },
    Case {
        name: "handwritten",
        function: "handwritten",
        programs: &["stepped", "stepped-sframe"],
        visits: "frameless uses_rbx_and_rbp cfa_in_rbx handwritten",
    },
    Case {
        name: "vfork",
        function: "forks",
        programs: &["stepped", "stepped-32"],
        visits: "vfork forks",
    },
    Case {
        name: "qsort",
        function: "sort",
        programs: &["stepped"],
        visits: "compare libc libc+ sort",
    },
    Case {
        name: "signal",
        function: "signalled",
        programs: &["stepped", "stepped-32"],
        visits: "libc|vdso signalled",
    },
];

pub fn tests() -> Vec<Test> {
    let test = |case: &'static Case| {
        let test = Test::new(format!("walk.each_instruction.{}", case.name), || {
            check(case)
        });
        let test = test.limit_seconds(400);
        match case.name {
            "prologues" => test.fails_on_c("stepped-fp:...stacks are wrong"),
            _ => test.rust_only(),
        }
    };
    CASES.iter().map(test).collect()
}

fn check(case: &Case) -> Outcome {
    let line = |program| format!("step {program} steps={}; echo\n", case.function);
    // A static program's first immediate walks have no index yet.
    let is_ready = |program: &&str| !(mode::is_immediate() && program.ends_with("-static"));
    let programs: Vec<&str> = case.programs.iter().copied().filter(is_ready).collect();
    let script: String = programs.iter().map(line).collect();
    // The SIGTRAP for an exec has no code.
    let trap = Event::new("signal:signal_generate", "sig == 5 && code != 0");
    let recording = Record::new(&[trap]).shell(&script)?;
    let stacks = recording.stacks()?;

    let runs: Vec<&str> = recording.output.split_terminator("\n\n").collect();
    ensure_eq!(runs.len(), programs.len());
    let steps: usize = runs.iter().map(|run| run.lines().count()).sum();
    ensure_eq!(stacks.len(), steps, "samples for the steps");
    let mut rest = stacks.as_slice();
    let mut outcome = Ok(());
    for (program, run) in programs.iter().zip(runs) {
        let own;
        (own, rest) = rest.split_at(run.lines().count());
        outcome = outcome.and(check_run(case, own, run).context(program));
    }
    println!("{steps} instructions");
    outcome
}

fn check_run(case: &Case, stacks: &[Stack], watched: &str) -> Outcome {
    // The first stack is checked by name, and gives the part that no step changes.
    Chain::from_main("steps").check(&stacks[0])?;
    let outer = &stacks[0].addresses()[1..];
    let mut wrong = 0;
    for (stack, line) in stacks.iter().zip(watched.lines()) {
        let mut expected = line.split(' ').map(hex).collect::<Outcome<Vec<u64>>>()?;
        expected.extend(outer);
        if stack.addresses() == expected && stack.end.is_none_or(|end| end == End::Outermost) {
            continue;
        }
        wrong += 1;
        if wrong <= 5 {
            let place = stack.frames.first().map(|frame| &frame.place);
            println!("at {place:x?}: {}", describe(stack));
            println!("  got {:x?}\n  expected {expected:x?}", stack.addresses());
        }
    }
    ensure!(wrong == 0, "{wrong} of {} stacks are wrong", stacks.len());
    let visit = Chain::from_main(&format!("{} steps", case.visits));
    ensure!(
        stacks.iter().any(|stack| visit.has_frames_of(stack)),
        "no step in [{}]",
        case.visits
    );
    Ok(())
}
