// SPDX-License-Identifier: GPL-2.0
//! The safe Rust API, and the manual's two examples.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;

use rustix::fs::OFlags;
use ustack_ktap::{ensure, ensure_eq, Context, Kernel, Outcome, Test};

use super::cancel::{drops_pending, slots_run_out, FREE_SLOTS};
use super::counting;
use super::module::Module;
use super::requests::{one_walk, own_stacks};
use super::script::{Caller, Tracers};

pub(super) fn tests() -> Vec<Test> {
    vec![
        Test::new("api.rust_tracers_share_one_walk", || {
            one_walk(&Tracers::in_rust(3)?)
        }),
        Test::new("api.rust_callers_get_their_own_stacks", || {
            own_stacks(&Tracers::in_rust(1)?)
        }),
        Test::new("api.rust_62_tracers_then_ebusy", || {
            slots_run_out(&Tracers::in_rust(FREE_SLOTS)?)
        }),
        Test::new("api.rust_drop_cancels", || {
            drops_pending(&Tracers::in_rust(2)?)
        }),
        Test::new("api.rust_current_stack_and_its_end", current_stack),
        Test::new(
            "api.rust_rmmod_with_requests_pending",
            rmmod_with_requests_pending,
        ),
        Test::new("api.example_in_c", || example("ustack_example")),
        Test::new("api.example_in_rust", || example("ustack_example_rust")),
    ]
}

fn current_stack() -> Outcome {
    const UNKNOWN: i64 = 0;
    const OUTERMOST: i64 = 1;
    let tracers = Tracers::in_rust(1)?;
    let log = counting(&[("unwinds", 1), ("reuses", 1)], || {
        tracers.entry("faultable; request 0")
    })?;
    let end = if Kernel::running() == Kernel::Rust {
        OUTERMOST
    } else {
        UNKNOWN
    };
    ensure_eq!(
        [log.only("faultable")?.result, log.only("callback")?.result],
        [end; 2]
    );
    Caller::First.check(log.stack()?)
}

/// Each of the module's tracers requests once more as it is unloaded.
fn rmmod_with_requests_pending() -> Outcome {
    let tracers = Tracers::in_rust(3)?;
    counting(&[("requests", 3), ("callbacks", 0)], || tracers.unload())?;
    // Every slot is free again.
    Tracers::in_c(FREE_SLOTS).map(drop)
}

fn example(name: &'static str) -> Outcome {
    let flags = OFlags::NONBLOCK.bits() as i32;
    let mut messages = File::options()
        .read(true)
        .custom_flags(flags)
        .open("/dev/kmsg")?;
    messages.seek(SeekFrom::End(0))?;
    Module::load(name, "")?.unload()?;

    // One read is one message, and the last one fails.
    let (mut buffer, mut text) = ([0; 2048], String::new());
    while let Ok(length) = messages.read(&mut buffer) {
        text += &String::from_utf8_lossy(&buffer[..length]);
    }
    let (_, rest) = text
        .split_once(&format!("{name}: requested "))
        .context(&text)?;
    let cookie = rest.lines().next().unwrap_or_default();
    ensure!(
        rest.contains(&format!("{name}: stack {cookie}: 0x")),
        "no stack in {text}"
    );
    Ok(())
}
