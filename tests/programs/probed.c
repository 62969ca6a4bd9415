// SPDX-License-Identifier: GPL-2.0
/* Places for uprobes. */
#include <sys/mman.h>
#include "load.h"

/* The tests filter page faults by this address. */
#define FRESH_PAGE ((char *)0x10000000)

static FRAME void leaf(void)
{
	mark();
}

/* With frame pointers it starts with a push, which uprobes emulate; without, they step. */
static FRAME void inner(void)
{
	leaf();
}

static FRAME void outer(void)
{
	char buffer[100];

	keep(buffer);
	inner();
}

static FRAME void calls(const char *unused)
{
	outer();
}

/* uprobes emulate a call too, so the task is in the callee by the time of the walk. */
FRAME void callee(void)
{
	asm volatile("nop");
}

static FRAME void has_call(const char *unused)
{
	/* A call that the compiler knows of keeps it from using the red zone. */
	callee();
	asm volatile(".globl probed_call; probed_call: call callee" : : : "memory");
}

/* After its first hit, a probe on this nop becomes a call to a trampoline, as USDT probes do. */
static FRAME void has_nop(const char *unused)
{
	callee();
	asm volatile(".balign 16; .globl probed_nop; probed_nop: .byte 0x0f, 0x1f, 0x44, 0, 0"
		     : : : "memory");
}

/* The store faults while it is being stepped out of line. */
static FRAME void stores(char *address)
{
	char slot;

	keep(&slot);
	asm volatile(".globl probed_store; probed_store: movb $1, %0" : "=m"(*address));
}

static FRAME void faults(const char *unused)
{
	int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;

	check(mmap(FRESH_PAGE, PAGE, PROT_WRITE, flags, -1, 0) == FRESH_PAGE, "mmap");
	stores(FRESH_PAGE);
}

static FRAME void load(const char *unused)
{
	char byte;

	for (long end = begin_load(); load_goes_on(end);) {
		stores(&byte);
		has_nop(NULL);
	}
}

int main(int argc, char **argv)
{
	static const struct scenario list[] = {
		SCENARIO(calls), SCENARIO(has_call), SCENARIO(has_nop), SCENARIO(faults),
		SCENARIO(load), {}
	};

	return run_scenarios(argv, list);
}
