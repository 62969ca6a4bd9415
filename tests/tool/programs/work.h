/* SPDX-License-Identifier: GPL-2.0 */
#ifndef WORK_H
#define WORK_H

#include <time.h>

#define FRAME __attribute__((__noipa__))
#define INLINE __attribute__((__always_inline__)) static inline

/* CPU time, so that the number of samples does not depend on the host's load. */
INLINE long cpu_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

INLINE void spin(long ms)
{
	long end = cpu_ms() + ms;

	while (cpu_ms() < end)
		for (int i = 0; i < 200000; i++)
			asm("");
}

#endif
