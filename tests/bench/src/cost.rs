// SPDX-License-Identifier: GPL-2.0
//! What a stack adds to a system call, through perf's ABI.

use ustack_ktap::{ensure_eq, Kernel, Outcome};
use ustack_selftest::ladder::{least, Ladder, Output, FRAME_POINTER_EXTRA, TABLE_EXTRA};
use ustack_selftest::sysctl::{self, Guard};

use crate::figures::{emit, Figures};
use crate::table::{Table, Target};

/// Twelve frames for the `c` kernel. Tables find two more at the same depth, and pay for them.
const SHALLOW: usize = 12 - FRAME_POINTER_EXTRA;
const FURTHER: usize = 96;
const DEEP: usize = SHALLOW + FURTHER;

struct Case {
    name: &'static str,
    build: &'static str,
    methods: &'static str,
    extra_frames: usize,
    call_target: Target,
    frame_target: Target,
}

/// The `c` kernel can do only the first, and all are compared with that.
const CASES: [Case; 3] = [
    Case {
        name: "frame pointers, method fp",
        build: "ladder-fp",
        methods: "fp",
        extra_frames: FRAME_POINTER_EXTRA,
        call_target: Target::Times(1.0),
        frame_target: Target::Times(0.5),
    },
    Case {
        name: "frame pointers, all methods",
        build: "ladder-fp",
        methods: "sframe eh_frame fp",
        extra_frames: TABLE_EXTRA,
        call_target: Target::Times(1.0),
        frame_target: Target::Times(0.6),
    },
    Case {
        name: "no frame pointers",
        build: "ladder",
        methods: "sframe eh_frame fp",
        extra_frames: TABLE_EXTRA,
        call_target: Target::Times(0.8),
        frame_target: Target::AtMost(30.0),
    },
];

pub fn measure() -> Outcome {
    // First, as an enabled system-call event slows every task's calls.
    emit("untraced", Ladder::start("ladder")?.cost(SHALLOW)?);
    if Kernel::running() == Kernel::C {
        return measure_case(&CASES[0]);
    }
    CASES.iter().try_for_each(|case| {
        let _methods = Guard::set(sysctl::METHODS, case.methods)?;
        measure_case(case)
    })
}

fn measure_case(case: &Case) -> Outcome {
    let Case { name, build, .. } = case;
    let mut ladder = Ladder::start(build)?;
    for rungs in [SHALLOW, DEEP] {
        ensure_eq!(ladder.frames(rungs)?, rungs + case.extra_frames, "{name}");
    }
    let frames = ladder.frames_of(Output::Immediate, DEEP)?;
    ensure_eq!(frames, DEEP + case.extra_frames, "{name}, at once");
    for (output, what) in [
        (Output::Sample, ""),
        (Output::SampleAndStack, "written "),
        (Output::Immediate, "immediate "),
    ] {
        let _perf = ladder.perf(output)?;
        let shallow = ladder.cost(SHALLOW)?;
        emit(format_args!("{name}: {what}call"), shallow);
        let further = ladder.cost(DEEP)? - shallow;
        emit(
            format_args!("{name}: {what}frame"),
            further / FURTHER as f64,
        );
    }

    // The cost of the last of these calls, each time in a new process.
    let last_of = |depths: &[usize]| {
        least(|| {
            let mut ladder = Ladder::start(build)?;
            let _perf = ladder.perf(Output::Sample)?;
            depths
                .iter()
                .try_fold(0.0, |_, rungs| ladder.climb(*rungs, 1))
        })
    };
    emit(format_args!("{name}: first"), last_of(&[SHALLOW])?);
    let further = last_of(&[SHALLOW, DEEP])? - last_of(&[SHALLOW, SHALLOW])?;
    emit(format_args!("{name}: cold frame"), further / FURTHER as f64);
    Ok(())
}

pub fn report(rust: &Figures, c: &Figures) -> Outcome<Vec<Table>> {
    let mut table = Table::comparing("Instructions for a system call", "rust", "c");
    let untraced = (rust.get("untraced")?, Some(c.get("untraced")?));
    table.compare("untraced", untraced.0, untraced.1, Target::Times(1.01));
    for case in &CASES {
        let (name, frames) = (case.name, SHALLOW + case.extra_frames);
        let rows = [
            ("call", format!("traced, {frames} frames"), case.call_target),
            ("frame", "each further frame".into(), case.frame_target),
            (
                "cold frame",
                "a frame never seen before".into(),
                Target::AtMost(1000.0),
            ),
            (
                "first",
                "a process's first traced call".into(),
                Target::AtMost(20_000.0),
            ),
            ("written call", "traced, stack written".into(), Target::None),
            (
                "written frame",
                "each further frame written".into(),
                Target::None,
            ),
            ("immediate call", "traced at once".into(), Target::None),
            (
                "immediate frame",
                "each further frame at once".into(),
                Target::Times(1.0),
            ),
        ];
        for (figure, label, target) in rows {
            let ours = rust.get(format_args!("{name}: {figure}"))?;
            let theirs = c.get(format_args!("{}: {figure}", CASES[0].name))?;
            table.compare(format_args!("{name}: {label}"), ours, Some(theirs), target);
        }
    }
    Ok(vec![table])
}

/// What the perf patches alone give, on upstream's unwinder.
pub fn report_fixes(patched: &Figures, c: &Figures) -> Outcome<Vec<Table>> {
    let mut table = Table::comparing("Instructions for a system call", "c-patched", "c");
    for figure in ["call", "frame", "written call", "written frame"] {
        let name = format!("{}: {figure}", CASES[0].name);
        table.compare(
            figure,
            patched.get(&name)?,
            Some(c.get(&name)?),
            Target::None,
        );
    }
    Ok(vec![table])
}
