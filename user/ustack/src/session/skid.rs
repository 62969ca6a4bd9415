// SPDX-License-Identifier: MIT
//! Starts a stack at its sample's own address.
//!
//! A precise event notes its address in hardware. The stack is taken by an interrupt that comes
//! some instructions later, perhaps after a call or a return.

use rustc_hash::FxHashMap;

use crate::profile::{Frame, FrameId, StackId, Tables};

#[derive(Default)]
pub(super) struct Skid(FxHashMap<(FrameId, StackId), StackId>);

impl Skid {
    pub fn correct(&mut self, sampled: FrameId, stack: StackId, tables: &mut Tables) -> StackId {
        if tables.stacks[stack].first() == Some(&sampled) {
            return stack;
        }
        *self.0.entry((sampled, stack)).or_insert_with(|| {
            let frames = tables.stacks[stack].clone();
            let at = |depth: usize| function(*frames.get(depth)?, depth as u64, tables);
            let dropped = match (function(sampled, 0, tables), at(0)) {
                (Some(own), Some(later)) if own != later => match at(1) == Some(own) {
                    // It has called another function since.
                    true => 2,
                    // It has returned since.
                    false => 0,
                },
                _ => frames.len().min(1),
            };
            tables
                .stacks
                .intern([&[sampled], &frames[dropped..]].concat().into())
        })
    }
}

/// The module and the start of the function that holds the byte `step` before `frame`.
fn function(frame: FrameId, step: u64, tables: &Tables) -> Option<(Option<u32>, u64)> {
    match tables.frames[frame] {
        Frame::File { module, mut offset } if !tables.jit.is_dump(module) => {
            let elf = tables.modules.elf(module)?;
            offset.0 = offset.0.checked_sub(step)?;
            let address = elf.segments.elf_address(offset)?;
            let unnamed = || Some(elf.unwind_table.function(address)?.start);
            Some((
                Some(module),
                elf.symbol(address)
                    .map(|symbol| symbol.start)
                    .or_else(unnamed)?
                    .0,
            ))
        }
        Frame::Kernel(mut address) => {
            address.0 = address.0.checked_sub(step)?;
            Some((None, tables.kernel.symbols().find(address)?.start.0))
        }
        _ => None,
    }
}
