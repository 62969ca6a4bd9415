// SPDX-License-Identifier: GPL-2.0
/* Prints the rate of the time-stamp counter, which an emulated guest shares with its host. */

#include <stdio.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>

struct instant {
	double ticks;
	double seconds;
};

/* The try that was interrupted least. */
static struct instant now(void)
{
	unsigned long long least = -1;
	struct instant best = {};

	for (int i = 0; i < 100; i++) {
		unsigned long long before = __rdtsc(), spent;
		struct timespec time;

		clock_gettime(CLOCK_MONOTONIC_RAW, &time);
		spent = __rdtsc() - before;
		if (spent < least) {
			least = spent;
			best = (struct instant){ before, time.tv_sec + time.tv_nsec / 1e9 };
		}
	}
	return best;
}

int main(void)
{
	struct instant start = now(), end;

	usleep(100000);
	end = now();
	printf("%.0f\n", (end.ticks - start.ticks) / (end.seconds - start.seconds) / 1e3);
}
