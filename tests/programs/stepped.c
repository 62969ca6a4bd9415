// SPDX-License-Identifier: GPL-2.0
/* Code for step.c to go through, one instruction at a time. */
#include <alloca.h>
#include <signal.h>
#include <time.h>
#include "assembly.h"
#include "mark.h"

/* Starts or stops the stepping. */
static __always_inline void toggle(void)
{
	asm volatile("int3" : : : "memory");
}

static FRAME void frameless(void)
{
	asm volatile("nop");
}

static FRAME int saves_registers(int rounds)
{
	char buffer[64];
	int sum = 0;

	keep(buffer);
	for (int i = 0; i < rounds; i++)
		sum += i ? saves_registers(i) : (frameless(), rounds);
	return sum;
}

static FRAME void prologues(void)
{
	saves_registers(2);
}

/* The first call goes through the resolver, the second only through the stub. */
static FRAME void lazy_binding(void)
{
	getppid();
	getppid();
}

/* A static program has a stub for this one too, as its code is chosen at start-up. */
static FRAME void bound_stubs(void)
{
	char text[] = "a";

	keep(text);
	keep(text + strlen(text));
}

static FRAME void vdso_calls(void)
{
	struct timespec now;

	/* Other clocks start again after each timer tick, which a stepped task may never beat. */
	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
}

static FRAME void aligned_alloca(int bytes)
{
	_Alignas(256) char fixed[256];

	keep(fixed);
	keep(alloca(bytes));
	frameless();
}

static FRAME void realigned(void)
{
	aligned_alloca(100);
}

static FRAME void forks(void)
{
	if (!vfork())
		_exit(0);
}

static FRAME int compare(const void *left, const void *right)
{
	return *(const char *)left - *(const char *)right;
}

static FRAME void sort(void)
{
	char letters[] = "cab";

	qsort(letters, 3, 1, compare);
}

static FRAME void handler(int number)
{
	frameless();
}

static FRAME void signalled(void)
{
	raise_directly(SIGUSR1);
}

#ifdef __x86_64__
static FRAME void handwritten(void)
{
	/* This frame needs rbp, which the callees hide. */
	keep(__builtin_frame_address(0));
	cfa_in_scratch_then_memory(frameless);
	cfa_in_rbx(frameless);
}
#endif

/* The first run binds its symbols, which keeps the resolver out of the stepped one. */
static __always_inline void step_through(void (*function)(void))
{
	if (function != lazy_binding)
		function();
	toggle();
	function();
	toggle();
}

static FRAME void steps(const char *name)
{
	static const struct {
		const char *name;
		void (*function)(void);
	} list[] = {
#ifdef __x86_64__
		SCENARIO(handwritten),
#endif
		SCENARIO(prologues), SCENARIO(lazy_binding), SCENARIO(bound_stubs),
		SCENARIO(vdso_calls), SCENARIO(realigned), SCENARIO(forks), SCENARIO(sort),
		SCENARIO(signalled), {}
	};

	signal(SIGUSR1, handler);
	for (int i = 0; list[i].name; i++)
		if (!strcmp(list[i].name, name))
			return step_through(list[i].function);
	errx(2, "no function is named %s", name);
}

int main(int argc, char **argv)
{
	static const struct scenario list[] = { SCENARIO(steps), {} };

	return run_scenarios(argv, list);
}
