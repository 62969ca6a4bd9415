// SPDX-License-Identifier: GPL-2.0
//! The command line, the choice of tests, and the KTAP output.

use std::collections::HashSet;
use std::process::ExitCode;
use std::time::Instant;

use crate::child::{self, CHILD_OPTION};
use crate::{Failure, Kernel, OnC, Outcome, Test};

const USAGE: &str = "\
Runs the tests that NAME names or, if there is none, starts. With no NAME, runs all.

Arguments: [OPTION]... [NAME]...
  --list         print the names, and what each test does on the c kernel
  --compared     only the tests that run on both kernels
  --differences  only the tests that must fail on the c kernel
  --no-skip      on the c kernel, also run the rust-only tests, and expect them to fail
  --times        print how long each test took";

#[derive(Default)]
struct Options {
    list: bool,
    compared: bool,
    differences: bool,
    no_skip: bool,
    times: bool,
    names: Vec<String>,
}

#[derive(Debug, PartialEq, Eq)]
enum Verdict {
    Pass,
    ExpectedFailure,
    Skip(String),
    Fail(String),
}

/// Runs the tests that the command line selects. The result is `main`'s.
pub fn main(tests: Vec<Test>) -> ExitCode {
    main_with_cleanup(tests, || ())
}

/// Like [`main`], and calls `cleanup` after each test that broke: a killed test cannot put back
/// the machine-wide settings it changed.
pub fn main_with_cleanup(tests: Vec<Test>, cleanup: impl Fn()) -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if arguments
        .iter()
        .any(|word| word == "--help" || word == "-h")
    {
        println!("{USAGE}");
        return ExitCode::SUCCESS;
    }
    dispatch(&tests, &arguments, &cleanup).unwrap_or_else(|problem| {
        eprintln!("{problem}");
        ExitCode::from(2)
    })
}

fn dispatch(tests: &[Test], arguments: &[String], cleanup: &dyn Fn()) -> Result<ExitCode, String> {
    if let [option, name] = arguments {
        if option == CHILD_OPTION {
            let test = tests.iter().find(|test| test.name == *name);
            return test
                .map(child::run_here)
                .ok_or(format!("no test is named {name}"));
        }
    }
    let options = parse(arguments)?;
    let chosen = select(tests, &options)?;
    if !options.list {
        return Ok(run(&chosen, &options, cleanup));
    }
    for test in chosen {
        match test.on_c {
            OnC::Passes => println!("{}", test.name),
            OnC::Fails(reason) => println!("{} # fails on c: {reason}", test.name),
            OnC::NotRun => println!("{} # rust only", test.name),
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn parse(arguments: &[String]) -> Result<Options, String> {
    let mut options = Options::default();
    for argument in arguments {
        match argument.as_str() {
            "--list" => options.list = true,
            "--compared" => options.compared = true,
            "--differences" => options.differences = true,
            "--no-skip" => options.no_skip = true,
            "--times" => options.times = true,
            word if word.starts_with('-') => return Err(format!("no option {word}; see --help")),
            name => options.names.push(name.to_owned()),
        }
    }
    Ok(options)
}

fn select<'a>(tests: &'a [Test], options: &Options) -> Result<Vec<&'a Test>, String> {
    let mut known = HashSet::new();
    if let Some(twin) = tests.iter().find(|test| !known.insert(&test.name)) {
        return Err(format!("two tests are named {}", twin.name));
    }
    let names = |name: &String, test: &Test| {
        test.name == *name || (!known.contains(name) && test.name.starts_with(name))
    };
    let mut asked = options.names.iter();
    if let Some(name) = asked.find(|name| !tests.iter().any(|test| names(name, test))) {
        return Err(format!("no test's name starts with {name}; see --list"));
    }
    let chosen: Vec<&Test> = tests
        .iter()
        .filter(|test| options.names.is_empty() || options.names.iter().any(|n| names(n, test)))
        .filter(|test| !options.compared || test.on_c != OnC::NotRun)
        .filter(|test| !options.differences || matches!(test.on_c, OnC::Fails(_)))
        .collect();
    if chosen.is_empty() {
        return Err("these options leave no test to run; see --list".into());
    }
    Ok(chosen)
}

fn run(tests: &[&Test], options: &Options, cleanup: &dyn Fn()) -> ExitCode {
    let kernel = Kernel::running();
    println!(
        "KTAP version 1\n1..{}\n# kernel: {}",
        tests.len(),
        kernel.name()
    );
    let (mut pass, mut fail, mut xfail, mut skip) = (0, 0, 0, 0);
    for (number, test) in (1..).zip(tests) {
        let name = &test.name;
        let start = Instant::now();
        let verdict = if kernel == Kernel::C && test.on_c == OnC::NotRun && !options.no_skip {
            Verdict::Skip("needs CONFIG_UNWIND_USER_RUST".into())
        } else {
            let (outcome, output) = child::run_apart(test, number);
            output.lines().for_each(|line| println!("# {line}"));
            if matches!(outcome, Err(Failure::Broken(_))) {
                cleanup();
            }
            let must_fail = match test.on_c {
                OnC::Fails(reason) => Some(reason),
                OnC::NotRun => Some(""),
                OnC::Passes => None,
            };
            judge(outcome, must_fail.filter(|_| kernel == Kernel::C))
        };
        if options.times {
            println!("# {name} took {:.1} s", start.elapsed().as_secs_f32());
        }
        let (count, status, directive) = match verdict {
            Verdict::Pass => (&mut pass, "ok", String::new()),
            Verdict::ExpectedFailure => (&mut xfail, "ok", " # XFAIL differs on c".into()),
            Verdict::Skip(reason) => (&mut skip, "ok", format!(" # SKIP {reason}")),
            Verdict::Fail(reason) => (&mut fail, "not ok", format!(" # {reason}")),
        };
        *count += 1;
        println!("{status} {number} {name}{directive}");
    }
    println!("# Totals: pass:{pass} fail:{fail} xfail:{xfail} skip:{skip}");
    ExitCode::from(u8::from(fail > 0))
}

/// See [`Test::fails_on_c`].
fn has_reason(text: &str, reason: &str) -> bool {
    let mut parts = text.split("0x");
    let mut text = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        text += "0x?";
        text += part.trim_start_matches(|c: char| c.is_ascii_hexdigit());
    }
    let find = |from: usize, part: &str| Some(from + text[from..].find(part)? + part.len());
    reason.split("...").try_fold(0, find).is_some()
}

fn judge(outcome: Outcome, must_fail: Option<&str>) -> Verdict {
    match (outcome, must_fail) {
        (Ok(()), None) => Verdict::Pass,
        (Ok(()), Some(_)) => Verdict::Fail("passed, but must fail on the c kernel".into()),
        (Err(Failure::Wrong(text)), Some(reason)) => match has_reason(&text, reason) {
            true => Verdict::ExpectedFailure,
            false => Verdict::Fail(format!("failed, but not with: {reason}")),
        },
        (Err(Failure::Wrong(_)), None) => Verdict::Fail("a check failed".into()),
        (Err(Failure::Broken(reason)), _) => Verdict::Fail(reason),
        (Err(Failure::Skipped(reason)), _) => Verdict::Skip(reason),
    }
}
