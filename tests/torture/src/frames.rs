// SPDX-License-Identifier: GPL-2.0
//! Checks the frames that perf and ftrace get for the victims' checked calls.

use std::collections::HashMap;

use fastrand::Rng;
use ustack_ktap::{ensure, ensure_eq, Context, Outcome};
use ustack_selftest::perf::{tracepoint_attribute, Ring, RingRecord};
use ustack_selftest::stack::{hex, End, Place, Stack};
use ustack_selftest::tracefs::{Event, Instance, OPTION};

use crate::tracers::{pause, CHECKED_CALL};
use crate::{stress::CPUS, victims::forking};

const MAX_PAUSES: u32 = 40;
const ENOUGH_STACKS: usize = 20;

/// One life of both tracers. Returns how many stacks had all of their callers in both.
pub fn round(random: &mut Rng) -> Outcome<u64> {
    let call = Event::entering(CHECKED_CALL);
    let mut rings = Vec::new();
    for cpu in 0..CPUS {
        rings.push(Ring::open(tracepoint_attribute(&call.name)?, -1, cpu)?);
        rings[cpu as usize].filter(&call.filter)?;
    }
    let instance = Instance::new()?;
    // Small, to be read quickly; and the oldest entries stay, so that no cookie loses its event.
    instance.write("buffer_size_kb", "16")?;
    instance.write("options/overwrite", "0")?;
    instance.write(OPTION, "1")?;
    instance.enable(&call)?;
    // Making and ending the tracers is slow, so a round lasts until some program has made its calls.
    let mut by_perf = HashMap::new();
    for _ in 0..MAX_PAUSES {
        pause(random, 2000);
        for ring in &mut rings {
            for record in ring.drain()? {
                if let RingRecord::Deferred { cookie, frames, .. } = record {
                    by_perf.insert(cookie, frames);
                }
            }
        }
        if by_perf.len() >= ENOUGH_STACKS {
            break;
        }
    }
    instance.write("tracing_on", "0")?;
    let no_copies = forking();
    let trace = instance.trace()?;
    drop((instance, no_copies));

    let mut whole = 0;
    for traced in &trace.stacks {
        let mut events = trace.events.iter();
        let event = events.find(|event| event.cookie == Some(traced.cookie));
        // Either buffer may have been full.
        if let Some((event, frames)) = event.zip(by_perf.get(&traced.cookie)) {
            let all = format_args!("{event:x?}: perf {frames:x?}, ftrace {traced:x?}");
            whole += u64::from(check(&event.text, frames, &traced.stack).context(all)?);
        }
    }
    Ok(whole)
}

/// `call` is `sys_enter: NR 4243 (CALLERS, COUNT, FLAGS, DIGEST, ...)`. The module judges whether a
/// walk may end early; here both tracers must have what that walk found.
fn check(call: &str, by_perf: &[u64], by_ftrace: &Stack) -> Outcome<bool> {
    let argument = |number| hex(call.split(", ").nth(number).context("an argument")?);
    let (count, digest) = (argument(1)? as usize, argument(3)? as u32);
    let callers = by_perf.get(1..=count);
    match callers {
        Some(callers) => ensure_eq!(digest_of(callers), digest, "the digest of perf's callers"),
        None => ensure!(by_ftrace.end != Some(End::Outermost), "callers are missing"),
    }
    if !matches!(by_ftrace.end, Some(End::Cut | End::Unavailable)) {
        ensure_eq!(by_ftrace.frames.len(), by_perf.len(), "ftrace's frames");
    }
    let mut bases = HashMap::new();
    for (frame, &address) in by_ftrace.frames.iter().zip(by_perf) {
        let (path, offset) = match &frame.place {
            Place::File { path, offset } => (Some(path), *offset),
            Place::Vdso { offset } => (None, *offset),
            Place::Elsewhere => {
                ensure_eq!(frame.address, Some(address));
                continue;
            }
        };
        let base = *bases.entry(path).or_insert(address.wrapping_sub(offset));
        ensure!(
            base % 4096 == 0 && base.wrapping_add(offset) == address,
            "ftrace's {frame:x?} is not {address:#x}"
        );
    }
    Ok(callers.is_some() && by_ftrace.frames.len() > count)
}

/// As in `chain.c`.
fn digest_of(callers: &[u64]) -> u32 {
    let halves = callers
        .iter()
        .flat_map(|it| [*it as u32, (it >> 32) as u32]);
    halves.fold(0, |digest, half| (digest ^ half).wrapping_mul(16_777_619))
}

#[cfg(test)]
mod tests {
    use super::*;
    use ustack_selftest::stack::Frame;

    const TRUE: [u64; 4] = [0x5010, 0x5120, 0x5230, 0x5340];

    fn verdict(by_perf: &[u64], by_ftrace: &[u64], end: End) -> Option<bool> {
        let frame = |address: &u64| Frame {
            address: None,
            place: Place::File {
                path: "/victim".into(),
                offset: address - 0x4000,
            },
        };
        let (frames, end) = (by_ftrace.iter().map(frame).collect(), Some(end));
        let call = format!("NR 4243 (7ff0, 2, 0, {:x}, 0, 0)", digest_of(&TRUE[1..3]));
        check(&call, by_perf, &Stack { frames, end }).ok()
    }

    #[test]
    fn a_wrong_or_missing_frame_of_either_tracer_fails() {
        assert_eq!(verdict(&TRUE, &TRUE, End::Outermost), Some(true));
        assert_eq!(
            verdict(&TRUE[..2], &TRUE[..2], End::Unreadable),
            Some(false)
        );
        assert_eq!(verdict(&TRUE, &TRUE[..2], End::Cut), Some(false));
        let swapped = [TRUE[0], TRUE[2], TRUE[1], TRUE[3]];
        let moved = [TRUE[0], TRUE[1], TRUE[2], TRUE[3] + 0x1000];
        for wrong in [&swapped, &moved, &TRUE[..2], &TRUE[..3]] {
            assert_eq!(verdict(wrong, &TRUE, End::Outermost), None);
            assert_eq!(verdict(&TRUE, wrong, End::Outermost), None);
        }
        assert_eq!(verdict(&swapped, &swapped, End::Outermost), None);
        assert_eq!(verdict(&TRUE[..2], &TRUE[..2], End::Outermost), None);
    }
}
