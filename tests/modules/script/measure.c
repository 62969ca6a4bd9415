// SPDX-License-Identifier: GPL-2.0
/* The time and the kernel stack that one walk takes. */
#include <linux/sched/task_stack.h>
#include <linux/timekeeping.h>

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

/* Both figures include any interrupt that arrives meanwhile. */
int measure_walk(struct tracer *unused, long also_unused)
{
	unsigned long *bottom = end_of_stack(current) + 1;
	struct unwind_stacktrace trace = {};
	unsigned long bytes;
	u64 nanoseconds;
	int error;

	paint_stack(bottom);
	nanoseconds = ktime_get_ns();
	error = unwind_user_faultable(&trace);
	nanoseconds = ktime_get_ns() - nanoseconds;
	bytes = current_stack_pointer - deepest_use(bottom);
	log_event("nanoseconds", NULL, nanoseconds, 0, &trace);
	log_event("stack-bytes", NULL, bytes, 0, NULL);
	return error;
}
