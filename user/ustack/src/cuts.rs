// SPDX-License-Identifier: MIT
//! The functions at which stacks were cut, and what would get past them.

use rustc_hash::FxHashMap;

use crate::profile::{Cut, Fate, Frame, StackId, Tables};
use crate::text::percent;
use crate::{Namer, Session};

const MAX_LINES: usize = 5;
const MIN_PERCENT: f64 = 0.5;

/// A line for each of the places that cut the most stacks, out of `stacks` in all.
pub fn describe(session: &Session, namer: &mut Namer, stacks: u64) -> Vec<String> {
    let tables = &session.tables;
    let mut places = FxHashMap::<_, u64>::default();
    for (context, stat) in session.counts() {
        let Fate::Cut(reason) = namer.fate(tables, context) else {
            continue;
        };
        let frames = &tables.stacks[context.user];
        let (Some(&last), Some(named)) = (frames.last(), namer.stack(tables, context.user).last())
        else {
            continue;
        };
        let Some(remedy) = remedy(reason, &tables.frames[last], context.user, tables) else {
            continue;
        };
        let label = &namer[named.label];
        let place = match named.place {
            Some(_) => format!("{} ({})", label.name, label.module),
            None => format!("unnamed code ({})", label.module),
        };
        *places.entry((place, remedy)).or_default() += stat.count;
    }
    let mut places: Vec<_> = places.into_iter().collect();
    places.sort_by(|a, b| b.1.cmp(&a.1).then(a.0.cmp(&b.0)));
    places
        .into_iter()
        .map(|(place, count)| (place, percent(count, stacks)))
        .take_while(|(_, share)| *share >= MIN_PERCENT)
        .take(MAX_LINES)
        .map(|((place, remedy), share)| {
            format!("{share:.1}% of stacks are cut at {place}: {remedy}")
        })
        .collect()
}

/// `None` if the stack was merely too long, which is no fault of its last function, or if the
/// function is only a name.
fn remedy(reason: Cut, last: &Frame, stack: StackId, tables: &Tables) -> Option<&'static str> {
    Some(match (reason, last) {
        (Cut::TooDeep | Cut::MaxStack, _) => return None,
        (_, &Frame::File { module, offset }) if tables.modules.named(module, offset).is_some() => {
            return None
        }
        (Cut::BadTable, _) => "its unwind table is malformed; rebuild it",
        (Cut::Unreadable, _) => {
            "its stack or table was not in memory; run it from a local file system"
        }
        (Cut::Budget, _) => "its unwind table takes too long to read; link it with --eh-frame-hdr",
        (_, &Frame::File { module, .. }) if !tables.jit.is_dump(module) => {
            match tables.last_code(stack) {
                None => "its file is not to be had, so the stack may be whole",
                Some((elf, call)) if elf.is_whole_in_go(call).is_some() => {
                    "Go leaves the goroutine's stack there to grow it; no remedy is known"
                }
                Some((elf, call)) if elf.unwind_table.function(call).is_some() => {
                    "its unwind table was not followed; run `ustack doctor`"
                }
                Some(_) => "it has no unwind table; build it with one, or with frame pointers",
            }
        }
        _ => "no file backs it; a JIT needs frame pointers (Java: -XX:+PreserveFramePointer)",
    })
}
