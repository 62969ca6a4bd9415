// SPDX-License-Identifier: GPL-2.0

//! Takes one stack of the current task. It knows nothing of why it was asked.
//!
//! This folder does not use the `kernel` crate. It reaches the kernel through `shim.h`, and through
//! these items of `crate::host`, which the built-in and the loadable form each provide: `bindings`,
//! `KernelAtomic`, `FileRef`, `cache_home`, `new_cache_home`, `with_vma_lock` and `sleep`.
//!
//! To follow a walk, read `take`, which may sleep, or `take_at_once` below, then
//! `memory`, `process` and `source`.

pub(crate) mod allocation;
#[cfg_attr(target_arch = "x86_64", path = "arch/x86/mod.rs")]
mod arch;
mod c_api;
pub(crate) mod fetch;
pub(crate) mod file;
mod memory;
mod page_in;
mod process;
mod room;
pub(crate) mod source;
mod storage;
pub(crate) mod task;
pub(crate) mod vma;
mod window;

use crate::{
    host::bindings,
    portable::{
        methods::Methods,
        walk::{self, Walk},
    },
};
use core::slice;
use memory::Stopped;
use storage::{Access, RuleCache};
use task::UserTask;

#[inline(always)]
fn walk_with(stopped: &Stopped<'_>, cache: Option<&RuleCache>, frames: &mut [u64]) -> Walk {
    // SAFETY: A task that is stopped at once has interrupts off.
    let access = cache.map(|cache| unsafe { Access::new(cache, stopped.is_at_once()) });
    match c_api::methods() {
        Methods::FP => {
            walk::by_frame_pointer(&stopped, stopped, stopped.facts.at_function_start, frames)
        }
        methods => walk::by_tables(&stopped, access.as_ref(), methods, stopped, frames),
    }
}

fn needs_cache() -> bool {
    c_api::methods() != Methods::FP
}

/// Walks the task's stack into `frames`. `None` if it has not been in user space yet.
#[inline(always)]
pub(crate) fn take(task: &UserTask, frames: &mut [u64]) -> Option<Walk> {
    Stopped::with(
        task,
        #[inline(always)]
        |stopped| {
            let cache = needs_cache().then(|| RuleCache::of(task));
            walk_with(stopped, cache.flatten(), frames)
        },
    )
}

/// The same for `request`, without a wait, a lock or an allocation.
///
/// # Safety
///
/// `request` must be as `unwind_rust_walk_at_once` gets it, and so must the context.
#[inline(always)]
pub(crate) unsafe fn take_at_once(task: &UserTask, request: &mut bindings::unwind_at_once) {
    let cache = RuleCache::existing(task);
    // SAFETY: Guaranteed by the caller.
    let frames = unsafe { slice::from_raw_parts_mut(request.frames, request.capacity as usize) };
    // SAFETY: Guaranteed by the caller.
    let walk = unsafe { Stopped::at(task, request.regs, true, |it| walk_with(it, cache, frames)) };
    if let Some(walk) = walk {
        request.walk = summary(&walk);
        request.lacks = walk.wanted.is_some()
            || cache.map_or_else(needs_cache, |cache| walk.misses != 0 && cache.is_crowded());
        if request.lacks {
            request.want = fetch::want_of(&walk);
        }
    }
}

/// What C counts of a walk.
#[inline(always)]
pub(crate) fn summary(walk: &Walk) -> bindings::unwind_shim_walk {
    bindings::unwind_shim_walk {
        frames: walk.frames as u32,
        end: walk.end as u32,
        hits: walk.hits as u32,
        misses: walk.misses as u32,
        guessed: walk.guessed as u32,
    }
}
