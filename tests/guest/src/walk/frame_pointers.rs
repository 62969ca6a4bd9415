// SPDX-License-Identifier: GPL-2.0
//! Code that no table covers.

use ustack_ktap::{Kernel, Outcome, Test};
use ustack_selftest::chain::Chain;
use ustack_selftest::stack::{End, MAX_FRAMES};
use ustack_selftest::sysctl::{self, Guard};

use crate::expect::{script, test, Script};

const STOPPED: &[End] = &[End::NoRule, End::Unreadable];

pub fn tests() -> Vec<Test> {
    vec![
        test!("walk", frame_pointers),
        test!("walk", frame_pointers_as_only_method).rust_only(),
        test!("walk", jit_with_frame_pointers).rust_only(),
        test!("walk", jit_with_data_in_rbp).fails_on_c("got [leaf 0x? 0x?"),
        test!("walk", go).rust_only(),
        test!("walk", cgo).rust_only(),
    ]
}

fn frame_pointers() -> Outcome {
    let _deep = sysctl::allow_deep_stacks()?;
    let nested = |depth| format!("leaf {}", "nest ".repeat(depth));
    let whole = |depth| Chain::whole(nested(depth) + "with_frame_pointer");
    let mut cases = vec![
        ("null_ended=3", whole(3)),
        ("null_ended=507", whole(507)),
        (
            "null_ended=2000",
            Chain::ending(nested(MAX_FRAMES - 1), &[End::TooDeep]),
        ),
        (
            "looping",
            Chain::ending("leaf with_frame_pointer with_frame_pointer", STOPPED),
        ),
    ];
    // Below the stack, misaligned, and unmapped above it.
    for garbage in [
        "garbage=0x1000",
        "garbage=0x7ffffffffff3",
        "garbage=0xfffffffffffff000",
    ] {
        cases.push((garbage, Chain::ending("leaf with_frame_pointer", STOPPED)));
    }
    let (scenarios, chains): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    let programs = ["pointers-bare-64", "pointers-bare-32"];
    // strtoul() saturates in the 32-bit build, which is garbage too.
    Script::default()
        .each(&programs, &scenarios.join(" "), &chains)
        .check_marks()
}

fn frame_pointers_as_only_method() -> Outcome {
    let _methods = Guard::set(sysctl::METHODS, "fp")?;
    frame_pointers()
}

fn jit_with_frame_pointers() -> Outcome {
    script(
        "pointers jit",
        [Chain::from_main("leaf anon runtime_call anon jit")],
    )
    .check_marks()
}

fn jit_with_data_in_rbp() -> Outcome {
    let stops = [Chain::ending("leaf anon", STOPPED)];
    let script = script("pointers-bare-64 jit_data", stops.clone());
    if Kernel::running() == Kernel::C {
        return script.check_marks();
    }
    // Zero ends a chain of frame pointers, but here it is only data.
    let zero = Chain::ending("leaf with_frame_pointer", STOPPED);
    script
        .line("pointers jit_data", stops)
        .line("pointers garbage=0", [zero])
        .check_marks()
}

const GO_START: &str = "main.middle main.main runtime.main runtime.goexit.abi0";

fn go() -> Outcome {
    script(
        "go-pure",
        [Chain::whole(format!("main.mark.abi0 {GO_START}"))],
    )
    .check_marks()
}

fn cgo() -> Outcome {
    // The frame without a name here is cgo's wrapper, whose name has a hash in it.
    let c_side = "c_leaf c_middle any runtime.asmcgocall.abi0";
    let go_side = "runtime.cgocall main._Cfunc_c_middle.abi0";
    script(
        "go-mixed",
        [Chain::whole(format!("{c_side} {go_side} {GO_START}"))],
    )
    .check_marks()
}
