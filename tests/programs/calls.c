// SPDX-License-Identifier: GPL-2.0
/* Ordinary calls. Built in many ways: see programs.sh. */
#include <alloca.h>
#include <pthread.h>
#include <time.h>
#include <ucontext.h>
#include "mark.h"

static FRAME void leaf(void)
{
	mark();
}

/* One build puts this section in a segment of its own, with another offset from the file. */
[[gnu::section("far")]] static FRAME void middle(void)
{
	char buffer[200];

	keep(buffer);
	leaf();
}

static FRAME void plain(const char *unused)
{
	middle();
}

static FRAME void repeat(const char *times)
{
	for (int left = atoi(times); left; left--)
		middle();
}

/* Spins and sleeps in turn, for tracers that sample. */
static FRAME void busy_leaf(void)
{
	for (int i = 0; i < 2000000; i++)
		asm volatile("");
	direct_syscall(SYS_poll, 0, 0, 1);
}

static FRAME void busy(const char *unused)
{
	for (;;)
		busy_leaf();
}

/* These two hold the mmap lock for writing, and fork every VMA's too. */
static FRAME void changes_mappings(const char *unused)
{
	long child = direct_syscall(SYS_fork, 0, 0, 0);

	if (!child)
		_exit(0);
	direct_syscall(SYS_brk, (long)sbrk(0) + PAGE, 0, 0);
	wait_for(child);
}

/* Lets a shell command delete or replace this program while it runs. */
static FRAME void shell(const char *command)
{
	check(!system(command), command);
}

/* Marks once for each byte of input, and echoes it. */
static FRAME void echo(const char *unused)
{
	char byte;

	while (direct_syscall(SYS_read, 0, (long)&byte, 1) == 1) {
		middle();
		check(write(1, &byte, 1) == 1, "write");
	}
}

static FRAME int compare(const void *left, const void *right)
{
	leaf();
	return *(const int *)left - *(const int *)right;
}

static FRAME void sort(const char *unused)
{
	int two[] = { 2, 1 };

	qsort(two, 2, sizeof(two[0]), compare);
}

static FRAME void *thread_main(void *unused)
{
	middle();
	return NULL;
}

static FRAME void thread(const char *unused)
{
	pthread_t id;

	check(!pthread_create(&id, NULL, thread_main, NULL) && !pthread_join(id, NULL), "thread");
}

/* A 32-bit libc enters the kernel through the vDSO. */
static FRAME void through_libc(const char *unused)
{
	syscall(MARK_SYSCALL);
}

/* The vDSO leaves this clock to the kernel. */
static FRAME void cpu_time(const char *unused)
{
	struct timespec now;

	check(!clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now), "clock_gettime");
}

static FRAME void big_frame(const char *unused)
{
	char buffer[1 << 20];

	keep(buffer);
	middle();
}

static FRAME void realigned(const char *text)
{
	_Alignas(256) char fixed[256];

	keep(fixed);
	keep(alloca(strlen(text) + 100));
	middle();
}

/* Three functions take turns, so that a frame out of place shows. */
static void ping(int left);

static FRAME void pung(int left)
{
	char buffer[40];

	keep(buffer);
	left > 1 ? ping(left - 1) : leaf();
}

static FRAME void pong(int left)
{
	left > 1 ? pung(left - 1) : leaf();
}

static FRAME void ping(int left)
{
	char buffer[72];

	keep(buffer);
	left > 1 ? pong(left - 1) : leaf();
}

static FRAME void recurse(const char *depth)
{
	ping(atoi(depth));
}

static FRAME void context_main(void)
{
	middle();
}

static FRAME void context(const char *unused)
{
	static void *stack[8192];
	ucontext_t here, there;

	for (size_t i = 0; i < sizeof(stack) / sizeof(void *); i++)
		stack[i] = __builtin_return_address(0);
	check(!getcontext(&there), "getcontext");
	/* Old return addresses lie above the new stack too. */
	there.uc_stack = (stack_t){ .ss_sp = stack, .ss_size = sizeof(stack) / 2 };
	there.uc_link = &here;
	makecontext(&there, context_main, 0);
	check(!swapcontext(&here, &there), "swapcontext");
}

int main(int argc, char **argv)
{
	static const struct scenario list[] = {
		SCENARIO(plain), SCENARIO(repeat), SCENARIO(shell), SCENARIO(echo), SCENARIO(sort),
		SCENARIO(thread), SCENARIO(through_libc), SCENARIO(cpu_time), SCENARIO(big_frame),
		SCENARIO(realigned), SCENARIO(recurse), SCENARIO(context), SCENARIO(busy),
		SCENARIO(changes_mappings), {}
	};

	return run_scenarios(argv, list);
}
