// SPDX-License-Identifier: MIT

//! Walks the same recorded stacks with our core, framehop and libgcc, and prints the ratios.

mod counts;
mod process;
mod requests;
mod stacks;
#[allow(dead_code, reason = "shared with the host tests")]
#[path = "../../../kernel/core/tests/support/storage.rs"]
mod storage;

use criterion::Criterion;
use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64};
use framehop::Unwinder;
use process::{Code, Framehop, Recorded};
use stacks::{Shape, Stack};
use std::hint::black_box;
use std::process::ExitCode;
use std::time::{Duration, Instant};
use storage::Heap;
use ustack_core::end::End;
use ustack_core::methods::Methods;
use ustack_core::walk;

/// Rounds that are timed together.
const BATCH: u64 = 32;
type Frames = [u64; 510];

struct Bench {
    criterion: Criterion,
    /// The lines of the closing table.
    report: Vec<String>,
    /// Whether framehop was as fast on any stack.
    missed: bool,
}

impl Bench {
    /// The nanoseconds of one round, unless a filter left the benchmark out. It is the median over
    /// batches that are much shorter than a time slice, so that other load hardly moves it.
    fn time(
        &mut self,
        name: &str,
        batch: u64,
        mut rounds: impl FnMut(u64) -> Duration,
    ) -> Option<f64> {
        let mut batches = Vec::new();
        self.criterion.bench_function(name, |bencher| {
            bencher.iter_custom(|count| {
                let known = batches.len();
                batches.extend((0..count / batch).map(|_| rounds(batch)));
                let rest = (count % batch != 0).then(|| rounds(count % batch));
                batches[known..].iter().chain(&rest).sum()
            });
        });
        batches.sort();
        let median = batches.get(batches.len() / 2)?;
        Some(median.as_nanos() as f64 / batch as f64)
    }

    /// Times `walk`, which must give the frames of `stack`. A cold walk gets a new cache.
    fn time_walk<C>(
        &mut self,
        name: &str,
        stack: &Stack,
        cold: bool,
        new_cache: impl Fn() -> C,
        walk: impl Fn(&mut C, &mut Frames) -> usize,
    ) -> Option<f64> {
        let mut cache = new_cache();
        let mut frames = [0; _];
        self.time(name, if cold { 1 } else { BATCH }, |count| {
            if cold {
                cache = new_cache();
            }
            let mut depth = 0;
            let elapsed = repeat(count, || depth = walk(black_box(&mut cache), &mut frames));
            assert_eq!(frames[..depth], stack.frames, "{name}");
            elapsed
        })
    }

    fn compare(
        &mut self,
        name: &str,
        stack: &Stack,
        ours: Option<f64>,
        other: (&str, Option<f64>),
    ) {
        let (Some(ours), (other_name, Some(other))) = (ours, other) else {
            return;
        };
        let (frames, ratio) = (stack.frames.len(), ours / other);
        let verdict = match other_name {
            "framehop" if ratio < 1.0 => "  faster: met",
            "framehop" => {
                self.missed = true;
                "  faster: MISSED"
            }
            _ => "",
        };
        self.report.push(format!(
            "{name:<24}{frames:>7}{ours:>11.0}  {other_name:<9}{other:>9.0}{ratio:>8.3}x{verdict}"
        ));
    }

    fn tables(&mut self, code: &Code, name: &str, shape: Shape) {
        let stack = &Stack::record(shape);
        let (process, framehop) = (Recorded { code, stack }, code.framehop());
        let registers = process.registers();
        let ours = |cache: &mut Heap, frames: &mut Frames| {
            let walk = walk::by_tables(&process, Some(&*cache), Methods::ALL, &registers, frames);
            assert_eq!(walk.end, End::Outermost);
            walk.frames
        };
        let theirs = |cache: &mut _, frames: &mut _| by_framehop(&framehop, stack, cache, frames);
        for (state, cold) in [("warm", false), ("cold", true)] {
            let name = format!("{name}/{state}");
            let ours = self.time_walk(&format!("{name}/ustack"), stack, cold, Heap::new, ours);
            let id = format!("{name}/framehop");
            let theirs = self.time_walk(&id, stack, cold, CacheX86_64::new, theirs);
            self.compare(&name, stack, ours, ("framehop", theirs));
            if cold {
                // It keeps no rules, so each of its walks is cold.
                let libgcc = self.time(&format!("{name}/libgcc"), BATCH, |count| {
                    by_libgcc(shape, stack, count)
                });
                self.compare(&name, stack, ours, ("libgcc", libgcc));
            }
        }
    }

    fn frame_pointers(&mut self, code: &Code, name: &str, shape: Shape) {
        let stack = &Stack::record(shape).with_frame_pointers();
        let (memory, name) = (Recorded { code, stack }, format!("{name}/frame-pointer"));
        let registers = memory.registers();
        let walk = |_: &mut (), frames: &mut Frames| {
            walk::by_frame_pointer(&memory, &registers, false, frames).frames
        };
        let ours = self.time_walk(&format!("{name}/ustack"), stack, false, || (), walk);
        // With no modules it follows the frame pointer.
        let framehop = Framehop::new();
        let walk = |cache: &mut _, frames: &mut _| by_framehop(&framehop, stack, cache, frames);
        let id = format!("{name}/framehop");
        let theirs = self.time_walk(&id, stack, false, CacheX86_64::new, walk);
        self.compare(&name, stack, ours, ("framehop", theirs));
    }

    fn requests(&mut self) {
        let task = requests::Traced::default();
        let times = [1, 3].map(|tracers| {
            self.time(&format!("requests/{tracers}"), BATCH, |count| {
                repeat(count, || black_box(&task).kernel_entry(tracers))
            })
        });
        if let [Some(one), Some(three)] = times {
            self.report.push(format!(
                "request, deliver and leave: {one:.0} ns for one tracer, {:.2}x that for three",
                three / one
            ));
        }
    }
}

fn repeat(count: u64, mut round: impl FnMut()) -> Duration {
    let start = Instant::now();
    (0..count).for_each(|_| round());
    start.elapsed()
}

fn by_framehop(
    unwinder: &Framehop<'_>,
    stack: &Stack,
    cache: &mut CacheX86_64,
    frames: &mut Frames,
) -> usize {
    let registers = UnwindRegsX86_64::new(stack.ip, stack.sp, stack.fp);
    let mut read = |address| stack.word(address).ok_or(());
    let mut walk = unwinder.iter_frames(stack.ip, registers, cache, &mut read);
    let mut depth = 0;
    while let Ok(Some(frame)) = walk.next() {
        frames[depth] = frame.address();
        depth += 1;
    }
    depth
}

/// libgcc can walk only a live stack, so this builds it again. Only the leaf's frames differ.
fn by_libgcc(shape: Shape, stack: &Stack, count: u64) -> Duration {
    let (mut elapsed, mut frames) = (Duration::ZERO, Vec::new());
    stacks::run(shape, &mut || {
        elapsed = repeat(count, || stacks::libgcc(&mut frames));
    });
    assert!(frames.ends_with(&stack.frames[2..]) && frames.len().abs_diff(stack.frames.len()) <= 2);
    elapsed
}

fn print_counts(code: &Code) {
    println!("\nstack                    frames  {}", counts::HEADINGS);
    for (name, shape) in stacks::SHAPES {
        let stack = &Stack::record(shape);
        let counts = counts::cold_and_warm(&Recorded { code, stack });
        for (state, cells) in ["cold", "warm"].into_iter().zip(counts) {
            let name = format!("{name}/{state}");
            println!("{name:<24}{:>7}  {cells}", stack.frames.len());
        }
    }
}

fn main() -> ExitCode {
    let criterion = Criterion::default()
        .sample_size(20)
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_millis(800))
        .nresamples(2000)
        .configure_from_args();
    let mut bench = Bench {
        criterion,
        report: Vec::new(),
        missed: false,
    };
    let code = Code::of_this_process();
    for (name, shape) in stacks::SHAPES {
        bench.tables(&code, name, shape);
    }
    let (name, shape) = stacks::SHAPES[1];
    bench.frame_pointers(&code, name, shape);
    bench.requests();

    println!("\nstack                    frames  ustack ns  against         ns    ratio");
    bench.report.iter().for_each(|line| println!("{line}"));
    print_counts(&code);
    ExitCode::from(u8::from(bench.missed))
}
