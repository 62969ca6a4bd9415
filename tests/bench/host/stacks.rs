// SPDX-License-Identifier: MIT

//! Real stacks of this process, and libgcc's walk of them.

use std::arch::asm;
use std::ffi::{c_int, c_void};
use std::hint::black_box;

type Trace = extern "C" fn(*mut c_void, &mut Vec<u64>) -> c_int;
type Compare = extern "C" fn(&Element<'_>, &Element<'_>) -> c_int;

extern "C" {
    #[expect(improper_ctypes, reason = "libgcc only passes `frames` on")]
    fn _Unwind_Backtrace(trace: Trace, frames: &mut Vec<u64>) -> c_int;
    fn _Unwind_GetIP(context: *mut c_void) -> u64;
    fn _Unwind_GetCFA(context: *mut c_void) -> u64;
    fn qsort(base: *mut c_void, count: usize, size: usize, compare: Compare);
}

/// What runs at the top of a stack.
pub type Leaf<'a> = &'a mut (dyn FnMut() + Send);
/// Builds a stack, and runs the leaf once on top of it.
pub type Shape = fn(Leaf<'_>);

pub const SHAPES: [(&str, Shape); 3] = [
    ("qsort", under_qsort),
    ("varied", varied),
    ("recursive", |leaf| recurse(100, leaf)),
];

/// A new thread gives each shape the same frames below it, down to libc's `clone3`.
pub fn run(shape: Shape, leaf: Leaf<'_>) {
    std::thread::scope(|scope| drop(scope.spawn(|| shape(leaf))));
}

type Element<'a> = &'a std::cell::Cell<Option<Leaf<'a>>>;

/// The first comparison is at the bottom of libc's merge sort.
#[inline(never)]
fn under_qsort(leaf: Leaf<'_>) {
    extern "C" fn compare(element: &Element<'_>, _: &Element<'_>) -> c_int {
        if let Some(leaf) = element.take() {
            leaf();
        }
        0
    }
    let leaf = std::cell::Cell::new(Some(leaf));
    let mut elements = [&leaf; 16];
    let (count, size) = (elements.len(), size_of::<Element<'_>>());
    // SAFETY: the count and size are those of `elements`, and `compare` takes pointers to them.
    unsafe { qsort(elements.as_mut_ptr().cast(), count, size, compare) };
}

#[inline(never)]
fn recurse(depth: u32, leaf: Leaf<'_>) {
    match depth {
        0 => leaf(),
        _ => recurse(depth - 1, leaf),
    }
    black_box(depth);
}

/// A function with a frame of its own size, which calls the rest of `chain`.
struct Link(fn(&[Link], Leaf<'_>));

#[inline(never)]
fn link<const WORDS: usize>(chain: &[Link], leaf: Leaf<'_>) {
    let kept = [(); 4].map(|()| black_box(WORDS));
    let mut locals = [0_usize; WORDS];
    black_box(&mut locals);
    match chain {
        [] => leaf(),
        [next, rest @ ..] => next.0(rest, leaf),
    }
    for value in kept.into_iter().take(WORDS % 5) {
        black_box(value);
    }
    black_box(&locals);
}

/// 40 different functions under a sort: no two frames share a rule.
fn varied(leaf: Leaf<'_>) {
    macro_rules! links {
        ($($words:literal)*) => { [$(Link(link::<$words>)),*] };
    }
    let chain = links!(2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28
        29 30 31 32 33 34 35 36 37 38 39 40);
    under_qsort(&mut || link::<1>(black_box(&chain), leaf));
}

/// Replaces `frames` with the address, or frame address, of each frame of the caller's stack.
#[inline(always)]
fn backtrace<const CFA: bool>(frames: &mut Vec<u64>) {
    extern "C" fn trace<const CFA: bool>(context: *mut c_void, frames: &mut Vec<u64>) -> c_int {
        let field = if CFA { _Unwind_GetCFA } else { _Unwind_GetIP };
        // SAFETY: `context` is the one that libgcc passed to this callback.
        frames.push(unsafe { field(context) });
        0
    }
    frames.clear();
    // SAFETY: `trace` takes `frames` as its argument, and does not unwind.
    unsafe { _Unwind_Backtrace(trace::<CFA>, frames) };
}

/// libgcc's walk of the caller's stack.
#[inline(always)]
pub fn libgcc(frames: &mut Vec<u64>) {
    backtrace::<false>(frames);
    // It reports the outermost frame's caller as 0.
    frames.pop_if(|ip| *ip == 0);
}

/// A stopped thread.
#[derive(Default)]
pub struct Stack {
    pub ip: u64,
    pub sp: u64,
    pub fp: u64,
    /// Its memory from `sp` up.
    pub words: Vec<u64>,
    /// The right answer.
    pub frames: Vec<u64>,
}

impl Stack {
    pub fn record(shape: Shape) -> Self {
        let mut stack = Self::default();
        run(shape, &mut || stack.record_here());
        stack
    }

    #[inline(never)]
    fn record_here(&mut self) {
        use std::os::unix::fs::FileExt;
        // SAFETY: this only reads registers.
        unsafe {
            asm!("lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp",
                out("rax") self.ip, out("rcx") self.sp, out("rdx") self.fp);
        }
        backtrace::<true>(&mut self.frames);
        let mut bytes = vec![0; (self.frames.last().unwrap() - self.sp) as usize];
        let memory = std::fs::File::open("/proc/self/mem").unwrap();
        memory.read_exact_at(&mut bytes, self.sp).unwrap();
        let words = bytes.as_chunks().0.iter();
        self.words = words.map(|word| u64::from_le_bytes(*word)).collect();
        libgcc(&mut self.frames);
        self.frames[0] = self.ip;
    }

    /// The same frames, as if every function kept a frame pointer.
    pub fn with_frame_pointers(&self) -> Self {
        let links = self.frames[1..].iter().zip(1..);
        let words = links.flat_map(|(ip, depth)| [self.sp + 32 * depth, *ip, 0, 0]);
        let mut words: Vec<u64> = words.collect();
        let last = words.len() - 4;
        words[last] = 0;
        Self {
            fp: self.sp,
            words,
            frames: self.frames.clone(),
            ..*self
        }
    }

    /// Every unwinder but libgcc's reads the stack through this.
    #[inline(always)]
    pub fn word(&self, address: u64) -> Option<u64> {
        let index = address.wrapping_sub(self.sp) / 8;
        self.words.get(index as usize).copied()
    }
}
