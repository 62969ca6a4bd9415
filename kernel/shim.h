/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The private line between the Rust unwinder and C, for bindgen.
 * unwind_shim_*() is C that Rust calls, and unwind_rust_*() the reverse.
 */
#include "deferred/shim.h"
#include "immediate/shim.h"
#include "stats/stats.h"
#include "trace/shim.h"
#include "walk/shim.h"
