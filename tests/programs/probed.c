// SPDX-License-Identifier: GPL-2.0
/* Places for uprobes. */
#include <dlfcn.h>
#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>
#include "load.h"

/* The tests filter page faults by this address. */
#define FRESH_PAGE ((char *)0x10000000)
#define TRAP_FLAG 0x100

static sig_atomic_t stepping;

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

/*
 * After its first hit, a probe on a nop becomes a call to a trampoline, as USDT probes do. Linux
 * 7.2 does that to the short one, and 7.3 to the long one.
 */
static FRAME void has_nop(const char *unused)
{
	callee();
	asm volatile(".balign 16; .globl probed_nop; probed_nop: .byte 0x0f, 0x1f, 0x44, 0, 0"
		     : : : "memory");
	asm volatile(".globl probed_long_nop; probed_long_nop:\n"
		     ".byte 0x66, 0x2e, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0" : : : "memory");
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

/* Marks each instruction that is run outside the program. */
static FRAME void on_step(int signal, siginfo_t *info, void *context)
{
	greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
	Dl_info object;

	registers[REG_EFL] &= ~TRAP_FLAG;
	if (stepping)
		registers[REG_EFL] |= TRAP_FLAG;
	if (!dladdr((void *)registers[REG_RIP], &object))
		mark();
}

static FRAME void steps(const char *unused)
{
	struct sigaction action = { .sa_sigaction = on_step, .sa_flags = SA_SIGINFO };

	check(!sigaction(SIGTRAP, &action, NULL), "sigaction");
	has_nop(NULL);
	stepping = 1;
	raise_directly(SIGTRAP);
	has_nop(NULL);
	stepping = 0;
}

static FRAME pid_t forking(void)
{
	return direct_syscall(SYS_fork, 0, 0, 0);
}

static FRAME void forks(const char *unused)
{
	pid_t child = forking();

	if (!child)
		_exit(0);
	wait_for(child);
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
		SCENARIO(steps), SCENARIO(forks), SCENARIO(load), {}
	};

	return run_scenarios(argv, list);
}
