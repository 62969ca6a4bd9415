// SPDX-License-Identifier: GPL-2.0

/* Built with either unwinder, so that one tracer module loads on both. */

#include <linux/export.h>
#include <linux/sched.h>
#include <linux/unwind_deferred.h>

EXPORT_SYMBOL_GPL(unwind_user);
EXPORT_SYMBOL_GPL(unwind_user_faultable);
EXPORT_SYMBOL_GPL(unwind_deferred_init);
EXPORT_SYMBOL_GPL(unwind_deferred_request);
EXPORT_SYMBOL_GPL(unwind_deferred_cancel);

#ifdef CONFIG_UNWIND_USER_RUST
EXPORT_SYMBOL_GPL(unwind_user_end);
EXPORT_SYMBOL_GPL(unwind_deferred_request_until_exit);
EXPORT_SYMBOL_GPL(unwind_deferred_served);
#endif
