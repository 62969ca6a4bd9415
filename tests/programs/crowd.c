// SPDX-License-Identifier: GPL-2.0
/*
 * crowd THREADS steady|churn LIBRARY...
 * For each line "RUNGS CALLS" of input, makes that many getppid calls, each below a new choice of
 * that many functions from builds of crowd.S, and prints how many nanoseconds the calls took.
 * With `churn` it maps and unmaps data before each. The threads share the calls, one at a time.
 */
#include <dlfcn.h>
#include <err.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>

#define MAX_FUNCTIONS 100000
#define MAX_RUNGS 110

typedef void rung_fn(void *list);

static rung_fn *functions[MAX_FUNCTIONS];
static int function_count, threads, churns, rungs, calls;
static long long elapsed;
static pthread_barrier_t round_edge;
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;

static long long nanoseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static void bottom(void *unused)
{
	long long start = nanoseconds();
	long number = SYS_getppid;

	asm volatile("syscall" : "+a"(number) : : "rcx", "r11", "memory");
	elapsed += nanoseconds() - start;
}

static void map_and_unmap(void)
{
	if (munmap(mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANON, -1, 0), 4096))
		err(1, "munmap");
}

static __attribute__((noipa)) void make_calls(int thread)
{
	rung_fn *list[MAX_RUNGS + 1];

	pthread_mutex_lock(&turn);
	for (int call = thread; call < calls; call += threads) {
		for (int i = 0; i < rungs; i++)
			list[i] = functions[random() % function_count];
		list[rungs] = bottom;
		if (churns)
			map_and_unmap();
		list[0](list);
	}
	pthread_mutex_unlock(&turn);
}

static void *help(void *thread)
{
	for (;;) {
		pthread_barrier_wait(&round_edge);
		make_calls((long)thread);
		pthread_barrier_wait(&round_edge);
	}
	return NULL;
}

static void load(const char *path)
{
	void *library = dlopen(path, RTLD_NOW);
	rung_fn **next = library ? dlsym(library, "functions") : NULL;

	if (!next)
		errx(1, "%s", dlerror());
	while (*next && function_count < MAX_FUNCTIONS)
		functions[function_count++] = *next++;
}

int main(int argc, char **argv)
{
	pthread_t helper;

	threads = argc < 4 ? 0 : atoi(argv[1]);
	if (threads < 1)
		errx(2, "usage: crowd THREADS steady|churn LIBRARY...");
	churns = !strcmp(argv[2], "churn");
	for (int i = 3; i < argc; i++)
		load(argv[i]);
	pthread_barrier_init(&round_edge, NULL, threads);
	for (long thread = 1; thread < threads; thread++) {
		if (pthread_create(&helper, NULL, help, (void *)thread))
			errx(1, "no thread");
	}
	while (scanf("%d %d", &rungs, &calls) == 2) {
		if (rungs < 1 || rungs > MAX_RUNGS || calls < 0)
			errx(2, "cannot do %d rungs and %d calls", rungs, calls);
		elapsed = 0;
		pthread_barrier_wait(&round_edge);
		make_calls(0);
		pthread_barrier_wait(&round_edge);
		printf("%lld\n", elapsed);
		fflush(stdout);
	}
	return 0;
}
