// SPDX-License-Identifier: GPL-2.0

//! The functions that C calls: the sysctl, the names of the end reasons, and the end of a cache.

use super::storage::{Access, RuleCache};
use crate::{
    host::{bindings, KernelAtomic},
    portable::{atomic::Atomic, cache, end::End, methods::Methods},
};
use core::{ffi::c_void, slice};

// Each array has one type, so these are the signatures that `shim.h` declares.
const _: () = {
    let _ = [bindings::unwind_rust_get_methods, unwind_rust_get_methods];
    let _ = [bindings::unwind_rust_set_methods, unwind_rust_set_methods];
    let _ = [bindings::unwind_rust_end_name, unwind_rust_end_name];
    let _ = [bindings::unwind_rust_free_rules, unwind_rust_free_rules];
    let _ = [bindings::unwind_rust_empty_rules, unwind_rust_empty_rules];
    let _: [unsafe extern "C" fn() -> u32; 2] =
        [bindings::unwind_rust_rules_weight, unwind_rust_rules_weight];
};

static METHODS: KernelAtomic = KernelAtomic::new(Methods::ALL.bits());

/// The value of `kernel.unwind_user_methods`.
#[inline(always)]
pub(super) fn methods() -> Methods {
    Methods::from_bits(METHODS.load())
}

/// # Safety
///
/// `text` must point to `size` initialised bytes that nothing else uses.
#[no_mangle]
unsafe extern "C" fn unwind_rust_get_methods(text: *mut u8, size: usize) {
    // SAFETY: Guaranteed by the caller.
    let text = unsafe { slice::from_raw_parts_mut(text, size) };
    for (to, from) in text.iter_mut().zip(methods().text()) {
        *to = from;
    }
}

/// # Safety
///
/// `text` must point to `size` initialised bytes.
#[no_mangle]
unsafe extern "C" fn unwind_rust_set_methods(text: *const u8, size: usize) -> bool {
    // SAFETY: Guaranteed by the caller.
    Methods::parse(unsafe { slice::from_raw_parts(text, size) })
        .inspect(|methods| METHODS.store(methods.bits()))
        .is_some()
}

/// # Safety
///
/// `name` must be valid for writes.
#[no_mangle]
unsafe extern "C" fn unwind_rust_end_name(end: u32, name: *mut *const u8) -> usize {
    let found = End::ALL.get(end as usize).map_or("", |end| end.name());
    // SAFETY: Guaranteed by the caller.
    unsafe { name.write(found.as_ptr()) };
    found.len()
}

/// # Safety
///
/// `rules` must be what a `cache_home` holds, not null, and out of reach of every walk from now on.
#[no_mangle]
unsafe extern "C" fn unwind_rust_free_rules(rules: *mut c_void) {
    // SAFETY: Guaranteed by the caller.
    unsafe { RuleCache::free(rules as u64) }
}

/// # Safety
///
/// `rules` must be what an owner was made for, and stay during the call. Preemption must be off.
#[no_mangle]
unsafe extern "C" fn unwind_rust_empty_rules(rules: *const c_void) -> bool {
    // SAFETY: Guaranteed by the caller.
    cache::empty(&unsafe { Access::new(&*rules.cast(), true) })
}

/// How many objects a cache counts as. Reclaim scans by their number, and one is as large as
/// hundreds of dentries.
#[no_mangle]
extern "C" fn unwind_rust_rules_weight() -> u32 {
    256
}
