// SPDX-License-Identifier: GPL-2.0
/* Kernel entries that do not simply return to the code that made them. */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include "load.h"

/* A frame between the scenario and its system call. */
static FRAME long enter(long number, long first, long second, long third)
{
	return direct_syscall(number, first, second, third);
}

static FRAME void execs(const char *unused)
{
	static const char * const words[] = { "true", NULL };

	enter(SYS_execve, (long)"/bin/true", (long)words, (long)environ);
	errx(1, "execve failed");
}

static FRAME void failed_exec(const char *unused)
{
	check(enter(SYS_execve, (long)"/", 0, 0) < 0, "execve");
}

static FRAME void *thread_main(void *unused)
{
	execs(NULL);
	return NULL;
}

static FRAME void thread_execs(const char *unused)
{
	pthread_t id;

	check(!pthread_create(&id, NULL, thread_main, NULL), "thread");
	pthread_join(id, NULL);
}

static FRAME void exits(const char *unused)
{
	enter(SYS_exit_group, 0, 0, 0);
}

static FRAME void handler(int number)
{
	enter(SYS_getppid, 0, 0, 0);
}

static FRAME void signalled(const char *unused)
{
	signal(SIGUSR1, handler);
	enter(SYS_kill, getpid(), SIGUSR1, 0);
}

static FRAME void load(const char *unused)
{
	pid_t self = getpid();
	long end;

	signal(SIGUSR1, handler);
	for (end = begin_load(); load_goes_on(end);)
		for (int i = 0; i < 20; i++)
			enter(SYS_kill, self, SIGUSR1, 0);
}

static FRAME void move_to(int cpu)
{
	unsigned long mask = 1UL << cpu;

	check(!enter(SYS_sched_setaffinity, 0, sizeof(mask), (long)&mask), "sched_setaffinity");
}

/* Start it on CPU 0. */
static FRAME void migrates(const char *unused)
{
	check(sched_getcpu() == 0, "not on CPU 0");
	move_to(1);
}

static FRAME void in_child(void)
{
	enter(MARK_SYSCALL, 0, 0, 0);
}

/* The child runs on the parent's stack while the parent's request is pending. */
static FRAME void vforks(const char *unused)
{
	pid_t child = vfork();

	if (!child) {
		in_child();
		_exit(0);
	}
	check(!wait_for(child), "the child failed");
}

static FRAME void stores(char *address)
{
	char slot;

	keep(&slot);
	*address = 1;
}

static FRAME void crashes(const char *unused)
{
	pid_t child = fork();

	if (!child)
		stores((char *)PAGE);
	check(WTERMSIG(wait_for(child)) == SIGSEGV, "the child did not crash");
}

static int is_pausing(pid_t task)
{
	char text[64];
	FILE *file;

	snprintf(text, sizeof(text), "/proc/%d/syscall", task);
	file = fopen(text, "r");
	check(file && fgets(text, sizeof(text), file), "reading the system call");
	fclose(file);
	return atoi(text) == SYS_pause;
}

static FRAME void is_killed(const char *unused)
{
	pid_t child = fork();

	if (!child)
		enter(SYS_pause, 0, 0, 0);
	while (!is_pausing(child))
		usleep(10000);
	kill(child, SIGKILL);
	check(WTERMSIG(wait_for(child)) == SIGKILL, "the child was not killed");
}

/* The child stops for a signal, then at the start and at the end of one system call. */
static FRAME void is_traced(const char *unused)
{
	static const int requests[] = { PTRACE_SYSCALL, PTRACE_SYSCALL, PTRACE_CONT };
	pid_t child = fork();

	if (!child) {
		check(!ptrace(PTRACE_TRACEME, 0, NULL, NULL), "ptrace");
		enter(SYS_kill, getpid(), SIGSTOP, 0);
		in_child();
		_exit(0);
	}
	for (int i = 0; i < 3; i++)
		check(WIFSTOPPED(wait_for(child)) && !ptrace(requests[i], child, 0, 0), "stop");
	check(!wait_for(child), "the child failed");
}

int main(int argc, char **argv)
{
	static const struct scenario list[] = {
		SCENARIO(execs), SCENARIO(failed_exec), SCENARIO(thread_execs), SCENARIO(exits),
		SCENARIO(signalled), SCENARIO(load), SCENARIO(migrates), SCENARIO(vforks),
		SCENARIO(crashes), SCENARIO(is_killed), SCENARIO(is_traced), {}
	};

	return run_scenarios(argv, list);
}
