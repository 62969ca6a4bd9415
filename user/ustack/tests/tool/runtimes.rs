// SPDX-License-Identifier: MIT
//! What a command is given for its runtime's names.

use std::process::Command;

use tempfile::TempDir;
use ustack::live::runtimes;

use crate::support::shell;

#[test]
fn each_runtime_gets_its_flags() {
    let directory = TempDir::new().unwrap();
    shell(
        directory.path(),
        "echo '#!/usr/bin/env node' >script; echo '#!/bin/sh' >other",
    );
    for (program, expected) in [
        ("python3.13", Some("PYTHONPERFSUPPORT=\"1\"")),
        ("node", Some("\" \"--perf-basic-prof\"")),
        ("script", Some("NODE_OPTIONS=\"--perf-basic-prof")),
        ("java", Some("-XX:+PreserveFramePointer")),
        ("javac", None),
        ("other", None),
    ] {
        let mut command = Command::new(directory.path().join(program));
        assert_eq!(
            runtimes::prepare(&mut command).is_some(),
            expected.is_some(),
            "{program}"
        );
        assert!(
            expected.is_none_or(|text| format!("{command:?}").contains(text)),
            "{command:?}"
        );
    }
}
