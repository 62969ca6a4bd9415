/* SPDX-License-Identifier: GPL-2.0 */
/* User stacks by their tables, for tracers that take them at once. Any context. */
#ifndef _LINUX_UNWIND_USER_IMMEDIATE_H
#define _LINUX_UNWIND_USER_IMMEDIATE_H

#include <linux/types.h>

struct perf_callchain_entry_ctx;
struct pt_regs;

#if defined(CONFIG_UNWIND_USER_RUST) || defined(USTACK_MODULE)

/*
 * Writes the current task's user stack, which starts at @regs, and returns the
 * number of frames. With 0 the caller should follow frame pointers itself.
 */
unsigned int unwind_user_immediate(struct pt_regs *regs, unsigned long *frames,
				   unsigned int capacity);

/* The same, to the end of a callchain. */
bool unwind_user_callchain(struct perf_callchain_entry_ctx *ctx, struct pt_regs *regs);

#else

static inline unsigned int
unwind_user_immediate(struct pt_regs *regs, unsigned long *frames, unsigned int capacity)
{
	return 0;
}

static inline bool unwind_user_callchain(struct perf_callchain_entry_ctx *ctx, struct pt_regs *regs)
{
	return false;
}

#endif

#endif /* _LINUX_UNWIND_USER_IMMEDIATE_H */
