// SPDX-License-Identifier: GPL-2.0
/*
 * Preloaded, this makes the kernel look like one that does not defer. With NO_DEFER=reject it
 * refuses the attribute bits, as Linux did before it knew them. Otherwise it ignores them, as
 * Linux does without CONFIG_UNWIND_USER. With NO_DEFER=deny it permits no event at all.
 */
#include <dlfcn.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>

/* The word of flags, and in it defer_callchain and defer_output. */
#define FLAGS_WORD 5
#define DEFER_BITS (3ULL << 38)

long syscall(long number, long a, long b, long c, long d, long e, long f)
{
	long (*real)(long number, ...) = dlsym(RTLD_NEXT, "syscall");
	const char *mode = getenv("NO_DEFER");

	if (number == SYS_perf_event_open) {
		__u64 *flags = (__u64 *)a + FLAGS_WORD;

		if (mode && !strcmp(mode, "deny")) {
			errno = EACCES;
			return -1;
		}
		if ((*flags & DEFER_BITS) && mode && !strcmp(mode, "reject")) {
			errno = EINVAL;
			return -1;
		}
		*flags &= ~DEFER_BITS;
	}
	return real(number, a, b, c, d, e, f);
}
