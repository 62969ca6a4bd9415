// SPDX-License-Identifier: GPL-2.0
//! Code without a table, and code that is not mapped plainly from its own file.

use ustack_ktap::{ensure_eq, Outcome, Test};
use ustack_selftest::chain::Chain;
use ustack_selftest::mode;
use ustack_selftest::programs;
use ustack_selftest::stack::End;
use ustack_selftest::stats::Stats;

use crate::expect::{script, test, Script};

pub fn tests() -> Vec<Test> {
    let tests = [
        test!("walk.untabled", assembly),
        test!("walk.untabled", rewritten_code),
        test!("walk.untabled", moved_and_embedded_code),
    ];
    tests.into_iter().map(Test::rust_only).collect()
}

fn check_guesses(script: Script, expected: u64) -> Outcome {
    let before = Stats::read()?;
    script.check_marks()?;
    let prefix = if mode::is_immediate() {
        "immediate_"
    } else {
        ""
    };
    ensure_eq!(
        before.growth()?.get(&format!("{prefix}guessed_frames"))?,
        expected
    );
    Ok(())
}

/// The frame pointer is a caller's. Following it would skip the frames up to that one.
fn assembly() -> Outcome {
    let whole = Chain::from_main("saves_and_loops near far_caller proven");
    let stops = Chain::ending("hides_its_frame", &[End::NoRule]);
    let builds = ["untabled", "untabled-fp"];
    check_guesses(
        Script::default().each(&builds, "proven hidden", &[whole, stops]),
        0,
    )
}

/// One of the five versions proves nothing, and keeps a frame pointer.
fn rewritten_code() -> Outcome {
    let whole = Chain::from_main("leaf any enter_jit near far_caller rewritten");
    check_guesses(script("untabled rewritten", vec![whole; 5]), 1)
}

fn moved_and_embedded_code() -> Outcome {
    let plugin = std::fs::read(programs::path("plugin-small.so")?)?;
    std::fs::write("archive", [vec![b'x'; 8192], plugin].concat())?;
    let chains = ["leaf moved_function moved_text", "leaf any embedded"].map(Chain::from_main);
    check_guesses(script("untabled moved_text embedded=archive", chains), 0)
}
