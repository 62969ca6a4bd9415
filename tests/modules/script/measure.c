// SPDX-License-Identifier: GPL-2.0
/* The time and the kernel stack that one walk takes. */
#include <linux/sched/task_stack.h>
#include <linux/timekeeping.h>
#include <linux/unwind_user_immediate.h>

#include "script.h"

#define PAINT 0x5ac35ac35ac35ac3UL

/* These two touch dead stack frames on purpose, and call nothing. */
static noinline __no_sanitize_address void paint_stack(unsigned long *word)
{
	for (; (unsigned long)word < current_stack_pointer; word++)
		WRITE_ONCE(*word, PAINT);
}

static noinline __no_sanitize_address unsigned long deepest_use(unsigned long *word)
{
	while (*word == PAINT)
		word++;
	return (unsigned long)word;
}

/* As deep as perf goes by default. */
static int walk_at_once(struct unwind_stacktrace *trace)
{
	static unsigned long frames[127];

	trace->entries = frames;
	trace->nr = unwind_user_immediate(task_pt_regs(current), frames, ARRAY_SIZE(frames));
	return 0;
}

static int measure(int (*walk)(struct unwind_stacktrace *trace))
{
	unsigned long *bottom = end_of_stack(current) + 1;
	struct unwind_stacktrace trace = {};
	unsigned long bytes;
	u64 nanoseconds;
	int error;

	paint_stack(bottom);
	nanoseconds = ktime_get_ns();
	error = walk(&trace);
	nanoseconds = ktime_get_ns() - nanoseconds;
	bytes = current_stack_pointer - deepest_use(bottom);
	log_event("nanoseconds", NULL, nanoseconds, 0, &trace);
	log_event("stack-bytes", NULL, bytes, 0, NULL);
	return error;
}

/* Both figures include any interrupt that arrives meanwhile. */
int measure_walk(struct tracer *unused, long also_unused)
{
	return measure(unwind_user_faultable);
}

int measure_immediate_walk(struct tracer *unused, long also_unused)
{
	guard(irqsave)();
	return measure(walk_at_once);
}
