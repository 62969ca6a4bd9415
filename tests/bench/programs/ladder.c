// SPDX-License-Identifier: GPL-2.0
/*
 * For each line "RUNGS CALLS" of input, goes down through that many different functions, makes
 * that many getppid calls at the bottom, and prints how many nanoseconds the calls took.
 */
#include <stdio.h>
#include <sys/syscall.h>
#include <time.h>

#define MAX_RUNGS 110

typedef long long rung_fn(int below, int calls);

static rung_fn *const rungs[MAX_RUNGS];

static long long nanoseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static long long bottom(int calls)
{
	long long start = nanoseconds();

	while (calls--) {
		long number = SYS_getppid;

		/* Not through libc, whose wrapper has no frame pointer. */
		asm volatile("syscall" : "+a"(number) : : "rcx", "r11", "memory");
	}
	return nanoseconds() - start;
}

/* Frames differ in size, so each function needs a rule of its own. */
#define RUNG(tens, ones)						\
static long long rung_##tens##_##ones(int below, int calls)		\
{									\
	char locals[24 + 16 * (ones)];					\
									\
	asm volatile("" : : "r"(locals) : "memory");			\
	return below ? rungs[below - 1](below - 1, calls) : bottom(calls); \
}

#define ENTRY(tens, ones) rung_##tens##_##ones,
#define TEN(EACH, n) EACH(n, 0) EACH(n, 1) EACH(n, 2) EACH(n, 3) EACH(n, 4) \
	EACH(n, 5) EACH(n, 6) EACH(n, 7) EACH(n, 8) EACH(n, 9)
#define ALL(EACH) TEN(EACH, 0) TEN(EACH, 1) TEN(EACH, 2) TEN(EACH, 3) TEN(EACH, 4) \
	TEN(EACH, 5) TEN(EACH, 6) TEN(EACH, 7) TEN(EACH, 8) TEN(EACH, 9) TEN(EACH, 10)

ALL(RUNG)

static rung_fn *const rungs[MAX_RUNGS] = { ALL(ENTRY) };

int main(void)
{
	int count, calls;

	while (scanf("%d %d", &count, &calls) == 2) {
		if (count < 1 || count > MAX_RUNGS || calls < 0) {
			fprintf(stderr, "ladder: cannot do %d rungs and %d calls\n", count, calls);
			return 2;
		}
		printf("%lld\n", rungs[count - 1](count - 1, calls));
		fflush(stdout);
	}
	return 0;
}
