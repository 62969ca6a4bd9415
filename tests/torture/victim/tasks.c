// SPDX-License-Identifier: GPL-2.0
/* Storms of threads, processes and signals. */
#include <limits.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>

#include "victim.h"

#define SIGNALS 60

static uint64_t few_calls(uint64_t seed)
{
	return run_chains((struct chain) { .seed = seed }, 5);
}

uint64_t threads(uint64_t seed)
{
	uint64_t sum = 0;

	for (int round = 0; round < scaled(6); round++)
		sum += in_threads(few_calls, next(&seed), 4);
	return sum;
}

/* Leaves a thread in the middle of something when another exits or execs. */
static uint64_t endless_calls(uint64_t seed)
{
	for (;;)
		few_calls(next(&seed));
	return 0;
}

/* The new program prints its result, which so becomes part of this one's. */
static uint64_t exec_victim(uint64_t seed)
{
	static const char *const builds[] = { "victim", "victim-32", "victim-static" };
	char path[PATH_MAX], number[24];

	snprintf(number, sizeof(number), "%u", (unsigned int)next(&seed));
	sibling_path(builds[below(&seed, COUNT(builds))], path, sizeof(path));
	execl(path, path, "calls", number, NULL);
	_exit(127);
}

static uint64_t exit_with_calls(uint64_t seed)
{
	_exit(few_calls(seed) & 63);
}

static pid_t start_child(unsigned int kind, uint64_t seed)
{
	struct job other = { .run = endless_calls, .seed = seed };
	pid_t child = fork();

	if (child)
		return child;
	if (kind & 1)
		start_job(&other);
	if (kind & 2)
		in_threads(kind & 4 ? exec_victim : exit_with_calls, seed, 1);
	return kind & 4 ? exec_victim(seed) : exit_with_calls(seed);
}

static pid_t start_child_in_own_memory(uint64_t seed)
{
	pid_t child = vfork();

	return child ?: (pid_t)exit_with_calls(seed);
}

uint64_t processes(uint64_t seed)
{
	uint64_t sum = 0;

	for (int round = 0; round < scaled(2); round++) {
		/* Only the first execs, so that results are printed in a fixed order. */
		pid_t children[] = {
			start_child(4 + below(&seed, 4), seed),
			start_child(below(&seed, 4), seed),
			start_child(below(&seed, 4), seed),
			start_child_in_own_memory(seed),
		};

		for (size_t i = 0; i < COUNT(children); i++) {
			int status = wait_for(children[i]);

			if (!WIFEXITED(status) || WEXITSTATUS(status) > 63)
				errx(1, "child %zu ended with status %#x", i, status);
			sum = sum * 64 + WEXITSTATUS(status);
		}
	}
	return sum;
}

static pthread_t target;
static sem_t handled;
static uint64_t handler_seed, handler_sum;
static _Atomic int all_sent;

static void on_signal(int signal)
{
	handler_sum += run_chain((struct chain) { .seed = next(&handler_seed) });
	sem_post(&handled);
}

static uint64_t send_signals(uint64_t seed)
{
	for (int i = 0; i < scaled(SIGNALS); i++) {
		pthread_kill(target, below(&seed, 2) ? SIGUSR1 : SIGUSR2);
		check(!sem_wait(&handled), "sem_wait");
	}
	all_sent = 1;
	return 0;
}

uint64_t signals(uint64_t seed)
{
	const size_t bytes = 128 * PAGE;
	stack_t other = {
		.ss_sp = map(bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE, -1),
		.ss_size = bytes,
	};
	struct sigaction action = { .sa_handler = on_signal, .sa_flags = SA_RESTART };
	struct job sender = { .run = send_signals, .seed = next(&seed) };
	uint64_t expected = few_calls(seed), pauses = seed;

	sigfillset(&action.sa_mask);
	check(!sigaltstack(&other, NULL) && !sigaction(SIGUSR1, &action, NULL), "sigaction");
	action.sa_flags = SA_ONSTACK | SA_SIGINFO;
	check(!sigaction(SIGUSR2, &action, NULL) && !sem_init(&handled, 0, 0), "sigaction");
	handler_seed = seed;
	target = pthread_self();
	start_job(&sender);
	while (!all_sent) {
		if (few_calls(seed) != expected)
			errx(1, "a signal changed a result");
		if (below(&pauses, 2))
			usleep(2000);
	}
	return finish_job(&sender) + handler_sum;
}
