// SPDX-License-Identifier: GPL-2.0

//! The Rust half of `ustack.ko`: the same core and walking layer as in the kernel's tree.
//!
//! It is compiled once, on Rust's `core` alone, and knows the layout of no kernel structure. So one
//! object fits every kernel, and only the C half is built on the user's machine.

#![no_std]
// A panic here is a BUG() that any user could aim for.
#![deny(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::undocumented_unsafe_blocks,
    clippy::unwrap_used,
    unsafe_op_in_unsafe_fn
)]

mod host;
// Private, unlike in the tree, so that what only deferral and ftrace use is left out of the object.
#[allow(clippy::enum_variant_names, dead_code, unused_imports)]
#[path = "../core/mod.rs"]
mod portable;
#[path = "../walk/mod.rs"]
mod walk;

use host::bindings;
use walk::{fetch::Want, task::UserTask};

const _: () = {
    let _ = [bindings::ustack_rust_walk, ustack_rust_walk];
    let _ = [bindings::unwind_rust_walk_at_once, unwind_rust_walk_at_once];
    let _ = [bindings::unwind_rust_fetch, unwind_rust_fetch];
};

/// # Safety
///
/// The current task must have an mm of its own and be able to sleep. `frames` must point to
/// `capacity` initialised numbers that nothing else uses, and `out` be valid for writes.
#[no_mangle]
unsafe extern "C" fn ustack_rust_walk(
    frames: *mut u64,
    capacity: u32,
    out: *mut bindings::unwind_shim_walk,
) -> bool {
    // SAFETY: Guaranteed by the caller, and a walk does not take the mm away.
    let task = unsafe { UserTask::new() };
    // SAFETY: Guaranteed by the caller.
    let frames = unsafe { core::slice::from_raw_parts_mut(frames, capacity as usize) };
    let Some(walk) = walk::take(&task, frames) else {
        return false;
    };
    // SAFETY: Guaranteed by the caller.
    unsafe { out.write(walk::summary(&walk)) };
    true
}

/// # Safety
///
/// See `immediate/shim.h`.
#[no_mangle]
unsafe extern "C" fn unwind_rust_walk_at_once(request: *mut bindings::unwind_at_once) {
    // SAFETY: Guaranteed by the caller.
    unsafe { walk::take_at_once(&UserTask::new(), &mut *request) }
}

/// # Safety
///
/// See `immediate/shim.h`.
#[no_mangle]
unsafe extern "C" fn unwind_rust_fetch(
    _task: *mut bindings::task_struct,
    regs: *mut bindings::pt_regs,
    want: *const Want,
) -> bool {
    // SAFETY: Guaranteed by the caller.
    unsafe { walk::fetch::fetch(&UserTask::new(), regs, &*want) }
}
