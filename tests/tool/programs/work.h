/* SPDX-License-Identifier: GPL-2.0 */
#ifndef WORK_H
#define WORK_H

#include <time.h>

#define FRAME __attribute__((__noipa__))

[[gnu::always_inline]] static inline long cpu_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/*
 * Repeats a statement for some CPU time, and at least twice for each millisecond. A guest on a
 * busy host is charged for time in which it neither ran nor was sampled.
 */
#define KEEP_DOING(ms) \
	for (long end = cpu_ms() + (ms), rounds = 2 * (ms); rounds > 0 || cpu_ms() < end; rounds--)

[[gnu::always_inline]] static inline void spin(long ms)
{
	KEEP_DOING(ms)
		for (int i = 0; i < 200000; i++)
			asm("");
}

#endif
