// SPDX-License-Identifier: GPL-2.0

/* Built with either unwinder, so that one tracer module loads on both. */

#include <linux/export.h>
#include <linux/sched.h>
#include <linux/unwind_deferred.h>
#include <linux/unwind_user_immediate.h>

/* As in rust/exports.c: Rust cannot export a symbol beside its definition. */
#define EXPORT_UNWIND(symbol) EXPORT_SYMBOL_GPL(symbol)

EXPORT_UNWIND(unwind_user);
EXPORT_UNWIND(unwind_user_faultable);
EXPORT_UNWIND(unwind_deferred_init);
EXPORT_UNWIND(unwind_deferred_request);
EXPORT_UNWIND(unwind_deferred_cancel);

#ifdef CONFIG_UNWIND_USER_RUST
EXPORT_UNWIND(unwind_user_end);
EXPORT_UNWIND(unwind_user_immediate);
EXPORT_UNWIND(unwind_deferred_request_until_exit);
EXPORT_UNWIND(unwind_deferred_served);
#endif
