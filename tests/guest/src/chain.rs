// SPDX-License-Identifier: GPL-2.0
//! Checks a stack against the chain of calls that a program is known to make.
//!
//! A pattern has one word for each frame, innermost first, and must account for every frame:
//!
//! | word | frame |
//! |---|---|
//! | `name` | in that function; a return address belongs to the call before it |
//! | `@name` | exactly at that symbol |
//! | `libc`, `ld.so`, `vdso` | anywhere in that object, as they are stripped |
//! | `anon` | in no file |
//! | `any` | any frame |
//! | `a\|b` | either |
//! | `a?`, `a+`, `a*` | at most one, at least one, any number |

use ustack_ktap::{ensure, ensure_eq, Context, Kernel, Outcome};

use crate::stack::{End, Frame, Place, Stack};
use crate::symbols::Elf;

/// What is outside `main` in a glibc program.
pub const START: &str = "libc|__libc_start_call_main __libc_start_main _start";
/// What is outside a glibc thread's function: `start_thread` and `clone3`.
pub const THREAD_START: &str = "libc|start_thread libc|__clone3";

/// A stack that a test expects.
#[derive(Clone, Debug)]
pub struct Chain {
    pattern: String,
    ends: Vec<End>,
}

impl Chain {
    /// These frames, and then the walk ends for one of these reasons.
    pub fn ending(pattern: impl Into<String>, ends: &[End]) -> Self {
        Self {
            pattern: pattern.into(),
            ends: ends.to_vec(),
        }
    }

    /// These frames, of which the last is the outermost.
    pub fn whole(pattern: impl Into<String>) -> Self {
        Self::ending(pattern, &[End::Outermost])
    }

    /// These frames, then `main` and the C library's start-up code.
    pub fn from_main(pattern: &str) -> Self {
        Self::whole(format!("{pattern} main {}", in_libc(START)))
    }

    /// These frames, then the C library's code that starts a thread.
    pub fn from_thread(pattern: &str) -> Self {
        Self::whole(format!("{pattern} {}", in_libc(THREAD_START)))
    }

    /// Whether the frames are the expected ones.
    pub fn has_frames_of(&self, stack: &Stack) -> bool {
        let words: Vec<&str> = self.pattern.split_whitespace().collect();
        matches(&words, &stack.frames, 0)
    }

    /// Checks the frames alone.
    pub fn check_frames(&self, stack: &Stack) -> Outcome {
        ensure!(
            self.has_frames_of(stack),
            "got [{}], expected [{}]",
            describe(stack),
            self.pattern
        );
        Ok(())
    }

    /// Checks the frames and, on a kernel that gives one, the end reason.
    pub fn check(&self, stack: &Stack) -> Outcome {
        self.check_frames(stack)?;
        ensure!(
            Kernel::running() == Kernel::C
                || crate::mode::is_immediate()
                || stack.end.is_some_and(|end| self.ends.contains(&end)),
            "got [{}], expected it to end as {:?}",
            describe(stack),
            self.ends
        );
        Ok(())
    }
}

/// libc has no frame pointers, so upstream's unwinder cannot get through it. To ask that of the `c`
/// kernel would make every test fail there, whatever it is about.
fn in_libc(frames: &str) -> &str {
    match Kernel::running() {
        Kernel::Rust => frames,
        Kernel::C => "libc any*",
    }
}

/// Checks that there is one stack for each chain, in the same order.
pub fn check_all(stacks: &[Stack], chains: &[Chain]) -> Outcome {
    ensure!(!chains.is_empty(), "nothing is expected");
    for (index, (stack, chain)) in stacks.iter().zip(chains).enumerate() {
        chain
            .check(stack)
            .context(format_args!("stack {} of {}", index + 1, chains.len()))?;
    }
    ensure_eq!(stacks.len(), chains.len(), "stacks");
    Ok(())
}

fn matches(words: &[&str], frames: &[Frame], depth: usize) -> bool {
    let Some((word, later)) = words.split_first() else {
        return depth == frames.len();
    };
    let (least, most) = match word.chars().last() {
        Some('?') => (0, 1),
        Some('+') => (1, usize::MAX),
        Some('*') => (0, usize::MAX),
        _ => (1, 1),
    };
    let choices = word.trim_end_matches(['?', '+', '*']).split('|');
    let fitting = (depth..frames.len())
        .take(most)
        .take_while(|&at| choices.clone().any(|choice| fits(choice, &frames[at], at)))
        .count();
    (least..=fitting).any(|taken| matches(later, frames, depth + taken))
}

fn fits(word: &str, frame: &Frame, depth: usize) -> bool {
    let (path, offset) = match &frame.place {
        _ if word == "any" => return true,
        Place::Vdso { .. } => return word == "vdso",
        Place::Elsewhere => return word == "anon",
        Place::File { path, offset } => (path, *offset),
    };
    let file_name = path.file_name().unwrap_or_default().to_string_lossy();
    match word {
        "libc" => file_name.starts_with("libc.so"),
        "ld.so" => file_name.starts_with("ld-linux"),
        _ => Elf::behind(path).is_some_and(|elf| match word.strip_prefix('@') {
            Some(label) => elf.offset_of(label) == Ok(offset),
            None => elf
                .names_at(call_site(offset, depth))
                .any(|name| name == word),
        }),
    }
}

fn call_site(offset: u64, depth: usize) -> u64 {
    offset.saturating_sub(u64::from(depth > 0))
}

/// The stack on one line, for a failure message.
pub fn describe(stack: &Stack) -> String {
    const SHOWN: usize = 24;
    let name = |(depth, frame): (usize, &Frame)| match &frame.place {
        Place::Vdso { offset } => format!("vdso+{offset:#x}"),
        Place::Elsewhere => format!("{:#x}", frame.address.unwrap_or_default()),
        Place::File { path, offset } => Elf::behind(path)
            .and_then(|elf| {
                elf.names_at(call_site(*offset, depth))
                    .next()
                    .map(str::to_owned)
            })
            .unwrap_or_else(|| {
                format!(
                    "{}+{offset:#x}",
                    path.file_name().unwrap_or_default().display()
                )
            }),
    };
    let mut words: Vec<String> = stack
        .frames
        .iter()
        .enumerate()
        .take(SHOWN)
        .map(name)
        .collect();
    if stack.frames.len() > SHOWN {
        words.push(format!("... ({} frames)", stack.frames.len()));
    }
    words.extend(stack.end.map(|end| format!("end={}", end.name())));
    words.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn accepts(pattern: &str, places: &str) -> bool {
        let frame = |letter| Frame {
            address: None,
            place: match letter {
                'v' => Place::Vdso { offset: 1 },
                'c' => Place::File {
                    path: "/lib/libc.so.6".into(),
                    offset: 1,
                },
                _ => Place::Elsewhere,
            },
        };
        let stack = Stack {
            frames: places.chars().map(frame).collect(),
            end: None,
        };
        Chain::whole(pattern).has_frames_of(&stack)
    }

    #[test]
    fn a_missing_or_invented_frame_does_not_match() {
        assert!(accepts("vdso libc anon", "vca"));
        for wrong in ["", "vc", "va", "vcca", "vcaa", "cva"] {
            assert!(!accepts("vdso libc anon", wrong), "{wrong}");
        }
    }

    #[test]
    fn repeats_and_choices() {
        assert!(accepts("vdso? libc+ libc anon*", "ccc"));
        assert!(accepts("vdso|anon+ any", "vavc"));
        assert!(!accepts("vdso? libc", "vvc"));
        assert!(!accepts("libc+ anon", "a"));
    }
}
