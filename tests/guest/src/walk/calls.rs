// SPDX-License-Identifier: GPL-2.0
//! Kinds of frames, in programs without frame pointers.

use ustack_ktap::{Outcome, Test};
use ustack_selftest::chain::Chain;
use ustack_selftest::stack::{End, MAX_FRAMES};
use ustack_selftest::sysctl;
use ustack_selftest::tracefs::Event;

use crate::expect::{plain, recursion, script, test, Script, Tracer};

const BOTH_WIDTHS: &[&str] = &["calls", "calls-32"];

pub fn tests() -> Vec<Test> {
    vec![
        test!("walk", callback_and_thread).fails_on_c("stack 1 of...got [leaf 0x?"),
        test!("walk", signal_handlers).rust_only(),
        test!("walk", edges_of_functions).rust_only(),
        test!("walk", vdso).rust_only(),
        test!("walk", large_and_realigned_frames).rust_only(),
        test!("walk", deep_stacks).rust_only(),
        test!("walk", makecontext).rust_only(),
        test!("walk", system_call_of_32_bit_libc).rust_only(),
    ]
}

/// How many frames qsort has is up to libc; `walk.each_instruction.qsort` counts them.
fn callback_and_thread() -> Outcome {
    let chains = [
        plain(),
        Chain::from_main("leaf compare libc+ qsort_r qsort? sort"),
        Chain::from_thread("leaf middle thread_main"),
    ];
    Script::default()
        .each(BOTH_WIDTHS, "plain sort thread", &chains)
        .check_marks()
}

fn signal_handlers() -> Outcome {
    let handled = |by: &str| Chain::from_main(&format!("inner_handler libc|vdso interrupted {by}"));
    let chains = [
        handled("single"),
        handled("single"),
        handled("outer_handler libc|vdso interrupted nested"),
        handled("alternate"),
        handled("alternate"),
    ];
    let scenarios = "single single=siginfo nested alternate=above alternate=below";
    Script::default()
        .each(&["signals", "signals-32"], scenarios, &chains)
        .check_marks()
}

/// The two functions are neighbours, and one address serves as both kinds of instruction pointer.
/// Each order is tried, because a cached rule for one kind must not answer for the other.
fn edges_of_functions() -> Outcome {
    let interrupted = Chain::from_main("never_returns libc @traps_at_once first_byte");
    let returning = Chain::from_main("never_returns ends_in_call last_byte");
    script(
        "signals first_byte last_byte",
        [interrupted.clone(), returning.clone()],
    )
    .line("signals last_byte first_byte", [returning, interrupted])
    .check_marks()
}

fn vdso() -> Outcome {
    script(
        "calls cpu_time",
        [Chain::from_main("vdso+ clock_gettime cpu_time")],
    )
    .check(
        Tracer::Perf,
        &[Event::new("syscalls:sys_enter_clock_gettime", "")],
    )
}

fn large_and_realigned_frames() -> Outcome {
    let chains = ["leaf middle big_frame", "leaf middle realigned"].map(Chain::from_main);
    Script::default()
        .each(BOTH_WIDTHS, "big_frame realigned", &chains)
        .check_marks()
}

fn deep_stacks() -> Outcome {
    /// leaf, recurse, main and the three frames outside it.
    const OTHER_FRAMES: usize = 6;
    let _deep = sysctl::allow_deep_stacks()?;
    let whole = |depth| Chain::from_main(&format!("{} recurse", recursion(depth).join(" ")));
    let top = Chain::ending(recursion(10_000)[..MAX_FRAMES].join(" "), &[End::TooDeep]);
    let nearly_full = MAX_FRAMES - OTHER_FRAMES - 1;
    let scenarios = format!("recurse=400 recurse={nearly_full} recurse=10000");
    let chains = [whole(400), whole(nearly_full), top];
    Script::default()
        .each(BOTH_WIDTHS, &scenarios, &chains)
        .check_marks()
}

fn makecontext() -> Outcome {
    let chain = Chain::whole("leaf middle context_main libc");
    Script::default()
        .each(BOTH_WIDTHS, "context", &[chain])
        .check_marks()
}

fn system_call_of_32_bit_libc() -> Outcome {
    script(
        "calls-32 through_libc",
        [Chain::from_main("vdso syscall through_libc")],
    )
    .check_marks()
}
