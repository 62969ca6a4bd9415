// SPDX-License-Identifier: GPL-2.0
/* Signal handlers, and the other cases where an address at a function's edge misleads. */
#include <setjmp.h>
#include <signal.h>
#include "assembly.h"
#include "mark.h"

#define ALTERNATE_BYTES 65536

static void handle(int number, void (*handler)(int), int flags)
{
	struct sigaction action = { .sa_handler = handler, .sa_flags = flags };

	check(!sigaction(number, &action, NULL), "sigaction");
}

static FRAME void interrupted(int number)
{
	char buffer[100];

	keep(buffer);
	raise_directly(number);
}

static FRAME void inner_handler(int number)
{
	mark();
}

static FRAME void outer_handler(int number)
{
	interrupted(SIGUSR1);
}

/* A 32-bit task has another frame and trampoline for SA_SIGINFO. */
static FRAME void single(const char *with_info)
{
	handle(SIGUSR1, inner_handler, *with_info ? SA_SIGINFO : 0);
	interrupted(SIGUSR1);
}

static FRAME void nested(const char *unused)
{
	handle(SIGUSR1, inner_handler, 0);
	handle(SIGUSR2, outer_handler, 0);
	interrupted(SIGUSR2);
}

static FRAME void alternate(const char *side)
{
	static char below[ALTERNATE_BYTES];
	char above[ALTERNATE_BYTES];
	stack_t stack = { .ss_size = ALTERNATE_BYTES };

	stack.ss_sp = strcmp(side, "above") ? below : above;
	check(!sigaltstack(&stack, NULL), "sigaltstack");
	handle(SIGUSR1, inner_handler, SA_ONSTACK);
	interrupted(SIGUSR1);
	stack.ss_flags = SS_DISABLE;
	check(!sigaltstack(&stack, NULL), "sigaltstack");
}

#ifdef __x86_64__
static sigjmp_buf way_back;

static FRAME void never_returns(int unused)
{
	mark();
	siglongjmp(way_back, 1);
}

static FRAME void first_byte(const char *unused)
{
	handle(SIGILL, never_returns, 0);
	if (!sigsetjmp(way_back, 1))
		traps_at_once();
}

static FRAME void last_byte(const char *unused)
{
	if (!sigsetjmp(way_back, 1))
		ends_in_call(never_returns);
}
#endif

int main(int argc, char **argv)
{
	static const struct scenario list[] = {
#ifdef __x86_64__
		SCENARIO(first_byte), SCENARIO(last_byte),
#endif
		SCENARIO(single), SCENARIO(nested), SCENARIO(alternate), {}
	};

	return run_scenarios(argv, list);
}
