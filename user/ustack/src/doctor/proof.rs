// SPDX-License-Identifier: MIT
//! Samples a chain of our own functions that only an unwind table can get out of.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{ensure, Result};

use crate::address::RuntimeAddress;
use crate::live::events::EventSpec;
use crate::live::{Plan, Recorder, Target};
use crate::profile::{Fate, Frame};
use crate::{procfs, Mode, Namer, Session, Stop};

const WANTED_SAMPLES: u64 = 100;
const TIME_LIMIT: Duration = Duration::from_secs(5);
const ROUNDS: usize = 5_000_000;

#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Proof {
    /// The samples in the chain's innermost function.
    pub samples: u64,
    /// Those that have the whole chain, and its callers down to the entry point.
    pub whole: u64,
    pub is_deferred: bool,
}

impl Proof {
    pub fn is_whole(&self) -> bool {
        self.samples != 0 && self.whole == self.samples
    }

    /// Samples the user mode of this process only, which takes the fewest rights.
    pub fn take() -> Result<Self> {
        let plan = Plan {
            events: EventSpec::parse("cpu-clock:u", None)?,
            target: Target::Processes(vec![std::process::id()]),
            command: None,
            duration: None,
            wants_cgroups: false,
            buffer_pages: None,
        };
        let mut session = Session::new(Mode::Count);
        let mut recorder = Recorder::start(plan, &mut session, &Stop::default())?;
        let start = Instant::now();
        while session.taken < WANTED_SAMPLES && start.elapsed() < TIME_LIMIT {
            outer();
            recorder.pump(&mut session, Duration::ZERO);
        }
        recorder.finish(&mut session)?;
        let proof = Self::judge(&session)?;
        ensure!(
            proof.samples != 0,
            "the clock gave no samples; check that perf events work, with `perf record`"
        );
        Ok(proof)
    }

    /// Goes by file offsets, because a packaged tool has no symbols.
    fn judge(session: &Session) -> Result<Self> {
        let maps = std::fs::read("/proc/self/maps")?;
        let chain = [inner as *const (), middle as *const (), outer as *const ()].map(|function| {
            let address = RuntimeAddress(function.addr() as u64);
            procfs::executable_mappings(&maps)
                .find_map(|(mapping, ..)| Some(mapping.file_offset(address)?.0))
        });
        let (tables, mut namer) = (&session.tables, Namer::default());
        let mut proof = Self {
            is_deferred: session.saw_cookie,
            ..Self::default()
        };
        for (context, stat) in session.counts() {
            let frames = tables.stacks[context.user]
                .iter()
                .zip(namer.stack(tables, context.user));
            let starts: Vec<_> = frames
                .map(|(&frame, named)| match tables.frames[frame] {
                    Frame::File { offset, .. } => offset.0.checked_sub(named.place?.1),
                    _ => None,
                })
                .collect();
            // The last sample's stack may come after the recording has ended.
            if chain[0].is_none()
                || starts.first() != chain.first()
                || context.fate == Fate::Missing
            {
                continue;
            }
            proof.samples += stat.count;
            if starts.starts_with(&chain) && namer.fate(tables, context) == Fate::Whole {
                proof.whole += stat.count;
            }
        }
        Ok(proof)
    }
}

// `black_box` keeps these calls from becoming jumps.
#[inline(never)]
fn outer() {
    black_box(middle());
}

#[inline(never)]
fn middle() -> usize {
    black_box(inner())
}

/// Counts down in the frame-pointer register, so that no build flag can give it a frame chain.
#[cfg(any(target_arch = "x86_64", target_arch = "x86"))]
macro_rules! count_down_in {
    ($register:literal) => {
        // SAFETY: the body keeps to the C ABI: it restores the one saved register that it changes.
        #[unsafe(naked)]
        extern "C" fn inner() -> usize {
            std::arch::naked_asm!(
                ".cfi_startproc",
                concat!("push ", $register),
                ".cfi_adjust_cfa_offset {word}",
                concat!(".cfi_rel_offset ", $register, ", 0"),
                "mov ebp, {rounds}",
                "2: dec ebp",
                "jnz 2b",
                concat!("pop ", $register),
                ".cfi_adjust_cfa_offset -{word}",
                concat!(".cfi_restore ", $register),
                "xor eax, eax",
                "ret",
                ".cfi_endproc",
                word = const size_of::<usize>(),
                rounds = const ROUNDS,
            )
        }
    };
}

#[cfg(target_arch = "x86_64")]
count_down_in!("rbp");
#[cfg(target_arch = "x86")]
count_down_in!("ebp");

#[cfg(not(any(target_arch = "x86_64", target_arch = "x86")))]
#[inline(never)]
fn inner() -> usize {
    (0..ROUNDS).fold(0, |last, round| black_box(last ^ round))
}
