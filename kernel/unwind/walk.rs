// SPDX-License-Identifier: GPL-2.0

//! One walk of the current task: the chosen methods, and the account of it.

use super::{process::Stopped, storage::RuleCache, task::Current, word::KernelWord};
use crate::portable::{
    methods::Methods,
    walk::{self, Walk},
    word::Word,
};
use kernel::bindings;

/// The value of `kernel.unwind_user_methods`.
pub(super) static METHODS: KernelWord = KernelWord::new(Methods::ALL.bits());

/// Walks the current task's stack into `frames`. May sleep. `None` if it has no user stack yet.
pub(super) fn walk(task: &Current, cookie: u64, frames: &mut [u64]) -> Option<Walk> {
    let walk = Stopped::with(task, |stopped| match Methods::from_bits(METHODS.load()) {
        Methods::FP => walk::by_frame_pointer(&stopped, stopped, stopped.facts.at_entry, frames),
        methods => walk::by_tables(&stopped, RuleCache::of(task), methods, stopped, frames),
    })?;
    // SAFETY: An `End` is a valid reason, as `c_api` asserts.
    unsafe {
        bindings::unwind_shim_walked(
            cookie,
            walk.frames as u32,
            walk.end as u32,
            walk.hits,
            walk.misses,
        )
    };
    Some(walk)
}
