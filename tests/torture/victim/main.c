// SPDX-License-Identifier: GPL-2.0
/* victim SCENARIO SEED: runs the scenario, and prints a result that depends only on the two. */
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>

#include "victim.h"

#define MAX_THREADS 8
#define THREAD_STACK_BYTES (512 * 1024)

static const struct {
	const char *name;
	uint64_t (*run)(uint64_t seed);
} scenarios[] = {
	/* These tell the kernel module what their stacks are. */
	{ "calls", calls },
	{ "threads", threads },
	{ "processes", processes },
	{ "signals", signals },
	{ "libraries", libraries },
	{ "swapped", swapped },
	{ "failing", failing },
	{ "cramped", cramped },
	{ "starved", cramped },
#ifdef __x86_64__
	{ "held", held },
	/* These make system calls on forged stacks. */
	{ "mutated", mutated },
	{ "rewritten", rewritten },
	{ "mappings", mappings },
	{ "wild", wild },
	{ "userfault", userfault },
	{ "blocked", blocked },
	{ "fuse", fuse },
#endif
};

static const char *own_path;

/* A short run has an eighth of the rounds, so that it still gets to every scenario. */
unsigned int scaled(unsigned int rounds)
{
	return getenv("USTACK_TORTURE_SHORT") ? (rounds + 7) / 8 : rounds;
}

const char *sibling_path(const char *name, char *buffer, size_t size)
{
	const char *slash = strrchr(own_path, '/');

	check(slash != NULL, "start the victim by its path");
	snprintf(buffer, size, "%.*s/%s", (int)(slash - own_path), own_path, name);
	return buffer;
}

void *map(size_t bytes, int access, int flags, int file)
{
	void *start = mmap(NULL, bytes, access, flags | (file < 0 ? MAP_ANONYMOUS : 0), file, 0);

	check(start != MAP_FAILED, "mmap");
	return start;
}

static void *run_job(void *argument)
{
	struct job *job = argument;

	job->result = job->run(job->seed);
	return NULL;
}

void start_job(struct job *job)
{
	pthread_attr_t attributes;

	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, THREAD_STACK_BYTES);
	check(!pthread_create(&job->thread, &attributes, run_job, job), "pthread_create");
	pthread_attr_destroy(&attributes);
}

uint64_t finish_job(struct job *job)
{
	check(!pthread_join(job->thread, NULL), "pthread_join");
	return job->result;
}

uint64_t in_threads(uint64_t (*run)(uint64_t seed), uint64_t seed, unsigned int count)
{
	struct job jobs[MAX_THREADS];
	uint64_t sum = 0;

	check(count <= MAX_THREADS, "too many threads");
	for (unsigned int i = 0; i < count; i++) {
		jobs[i] = (struct job) { .run = run, .seed = next(&seed) };
		start_job(&jobs[i]);
	}
	for (unsigned int i = 0; i < count; i++)
		sum += finish_job(&jobs[i]);
	return sum;
}

int main(int count, char **arguments)
{
	own_path = arguments[0];
	for (size_t i = 0; count == 3 && i < COUNT(scenarios); i++) {
		if (strcmp(arguments[1], scenarios[i].name))
			continue;
		printf("%" PRIx64 "\n", scenarios[i].run(strtoull(arguments[2], NULL, 0)));
		return 0;
	}
	errx(2, "usage: victim SCENARIO SEED");
}
