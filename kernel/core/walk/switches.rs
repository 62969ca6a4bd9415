// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Steps to a caller at a lower address: real at a change of stacks, and the only way to loop.

/// How often one walk may step down.
pub const MAX_STACK_SWITCHES: usize = 16;

#[derive(Default)]
pub(super) struct Switches {
    count: usize,
    /// The new stack pointer of each, and how many frames came before it.
    seen: [(u64, usize); MAX_STACK_SWITCHES],
}

impl Switches {
    /// Notes a step down to `sp` after `depth` frames. If the walk must end instead, gives the
    /// number of frames to keep: all that a loop added are dropped.
    pub(super) fn note(&mut self, sp: u64, depth: usize) -> Result<(), usize> {
        if let Some((_, first_depth)) = self.seen.iter().take(self.count).find(|(at, _)| *at == sp)
        {
            return Err(*first_depth);
        }
        *self.seen.get_mut(self.count).ok_or(depth)? = (sp, depth);
        self.count = self.count.wrapping_add(1);
        Ok(())
    }
}
