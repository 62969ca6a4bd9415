// SPDX-License-Identifier: GPL-2.0
//! Drives the runner as a user would. This file is also the program under test: the runner starts
//! its own executable for each test, which libtest's `main` would not understand.

use std::process::{Command, ExitCode};

use ustack_ktap::{ensure_eq, fail, skip, Test};

fn samples() -> Vec<Test> {
    vec![
        Test::new("good", || Ok(())),
        Test::new("good.empty_directory", || {
            ensure_eq!(std::fs::read_dir(".")?.count(), 0);
            Ok(())
        }),
        Test::new("skips", || skip!("no such device")),
        Test::new("only_rust", || fail!("no tables")).rust_only(),
        Test::new("differs", || fail!("got [0x7f3a]")).fails_on_c("got...[0x?]"),
        Test::new("bad.passes", || Ok(())).fails_on_c(""),
        Test::new("bad.broken", || Ok(std::fs::remove_file("absent")?)).fails_on_c(""),
        Test::new("bad.panics", || panic!("oh")).fails_on_c(""),
        Test::new("bad.hangs", || loop {
            std::thread::park();
        })
        .fails_on_c("")
        .limit_seconds(1),
        Test::new("bad.reason", || fail!("got [0x7f3a main]")).fails_on_c("got...[0x?]"),
    ]
}

fn check(kernel: &str, arguments: &str, status: i32, expected: &[&str]) {
    let output = Command::new(std::env::current_exe().unwrap())
        .args(arguments.split(' '))
        .env("USTACK_KTAP_KERNEL", kernel)
        .output()
        .unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(status), "{arguments}:\n{text}");
    for line in expected {
        assert!(
            text.lines().any(|got| got == *line),
            "no {line:?} in:\n{text}"
        );
    }
}

fn main() -> ExitCode {
    if std::env::var_os("USTACK_KTAP_KERNEL").is_some() {
        return ustack_ktap::main(samples());
    }
    let cases: &[(&str, &str, i32, &[&str])] = &[
        ("rust", "good", 0, &["KTAP version 1", "1..1", "ok 1 good"]),
        ("rust", "goo", 0, &["1..2", "ok 2 good.empty_directory"]),
        ("rust", "skips", 0, &["ok 1 skips # SKIP no such device"]),
        ("rust", "differs", 1, &["not ok 1 differs # a check failed"]),
        ("c", "differs", 0, &["ok 1 differs # XFAIL differs on c"]),
        (
            "c",
            "only_rust",
            0,
            &["# Totals: pass:0 fail:0 xfail:0 skip:1"],
        ),
        (
            "c",
            "--no-skip only_rust",
            0,
            &["# Totals: pass:0 fail:0 xfail:1 skip:0"],
        ),
        ("c", "--compared only_rust good", 0, &["1..1"]),
        ("c", "--differences differs good", 0, &["1..1"]),
        (
            "c",
            "bad.",
            1,
            &[
                "not ok 4 bad.hangs # TIMEOUT after 1 s",
                "not ok 5 bad.reason # failed, but not with: got...[0x?]",
                "# Totals: pass:0 fail:5 xfail:0 skip:0",
            ],
        ),
        (
            "c",
            "--list",
            0,
            &["good", "differs # fails on c: got...[0x?]"],
        ),
        (
            "c",
            "typo",
            2,
            &["no test's name starts with typo; see --list"],
        ),
        ("c", "--typo", 2, &["no option --typo; see --help"]),
    ];
    for (kernel, arguments, status, expected) in cases {
        check(kernel, arguments, *status, expected);
    }
    println!("test result: ok. {} passed; 0 failed", cases.len());
    ExitCode::SUCCESS
}
