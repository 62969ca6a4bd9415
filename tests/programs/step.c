// SPDX-License-Identifier: GPL-2.0
/*
 * step PROGRAM [ARGUMENT]...
 *
 * Single-steps the program from each odd int3 to the next one. Every step raises one SIGTRAP, on
 * which a tracer can take a stack. For each, this prints what that stack must start with: the
 * instruction pointer, then the return addresses of the calls made since the first int3. It learns
 * them by watching the calls happen, and reads no unwind table.
 */
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include "mark.h"

#define MAX_CALLS 256
#define LONGEST_INSTRUCTION 15
#define USER32_CS 0x23
#define HANDLER_STARTS SIGTRAP

static struct call {
	unsigned long resumes_at;
	/* The call is over once the task is at resumes_at with its stack pointer above this. */
	unsigned long slot;
} calls[MAX_CALLS];
static int depth;
static pid_t child;

static unsigned long top_of_stack(const struct user_regs_struct *regs)
{
	unsigned long word = ptrace(PTRACE_PEEKDATA, child, regs->rsp, NULL);

	return regs->cs == USER32_CS ? (unsigned int)word : word;
}

static void push(unsigned long resumes_at, unsigned long slot)
{
	check(depth < MAX_CALLS, "too many calls");
	calls[depth++] = (struct call){ resumes_at, slot };
}

static void follow(const struct user_regs_struct *before, const struct user_regs_struct *now)
{
	unsigned long word = now->cs == USER32_CS ? 4 : 8;
	unsigned long pushed;

	if (depth && now->rip == calls[depth - 1].resumes_at && now->rsp > calls[depth - 1].slot) {
		depth--;
		return;
	}
	if (now->rsp != before->rsp - word)
		return;
	pushed = top_of_stack(now);
	if (pushed == now->rip)
		return;
	if (pushed > before->rip && pushed - before->rip <= LONGEST_INSTRUCTION)
		push(pushed, now->rsp);
}

static void print_chain(const struct user_regs_struct *regs)
{
	printf("%llx", regs->rip);
	for (int i = depth; i--;)
		printf(" %lx", calls[i].resumes_at);
	putchar('\n');
}

int main(int argc, char **argv)
{
	struct user_regs_struct before = {}, now;
	bool stepping = false;
	long pass_on = 0;
	int status;

	child = fork();
	if (!child) {
		check(!ptrace(PTRACE_TRACEME, 0, NULL, NULL), "ptrace");
		execvp(argv[1], argv + 1);
		err(1, "%s", argv[1]);
	}
	wait_for(child);
	for (;; before = now) {
		int resume = stepping ? PTRACE_SINGLESTEP : PTRACE_CONT;
		siginfo_t info;

		check(!ptrace(resume, child, NULL, pass_on), "resume");
		status = wait_for(child);
		if (!WIFSTOPPED(status))
			return !!status;
		check(!ptrace(PTRACE_GETREGS, child, NULL, &now), "registers");
		check(!ptrace(PTRACE_GETSIGINFO, child, NULL, &info), "signal");

		if (info.si_signo != SIGTRAP) {
			pass_on = info.si_signo == SIGCHLD ? 0 : info.si_signo;
			continue;
		}
		pass_on = 0;
		/* The stop at a handler's start is no signal, so it has no stack. */
		if (info.si_code == HANDLER_STARTS) {
			push(before.rip, before.rsp - 1);
			push(top_of_stack(&now), now.rsp);
			continue;
		}
		if (info.si_code == SI_KERNEL)
			stepping = !stepping;
		else
			follow(&before, &now);
		print_chain(&now);
	}
}
