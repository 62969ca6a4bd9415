/* SPDX-License-Identifier: GPL-2.0 */
/* A loop for timer samples: it lies between two marks, and takes a fixed CPU time. */
#ifndef LOAD_H
#define LOAD_H

#include <time.h>
#include "mark.h"

#define LOAD_MILLISECONDS 1500

static __always_inline long milliseconds_used(void)
{
	struct timespec used;

	direct_syscall(SYS_clock_gettime, CLOCK_THREAD_CPUTIME_ID, (long)&used, 0);
	return used.tv_sec * 1000 + used.tv_nsec / 1000000;
}

/* Returns the argument for load_goes_on(). */
static __always_inline long begin_load(void)
{
	mark();
	return milliseconds_used() + LOAD_MILLISECONDS;
}

static __always_inline int load_goes_on(long end)
{
	if (milliseconds_used() < end)
		return 1;
	mark();
	return 0;
}

#endif /* LOAD_H */
