// SPDX-License-Identifier: GPL-2.0
/* Checks that a stack is that of the task and the entry it is given in. */
#include "torture.h"

#include <linux/compat.h>
#include <linux/jhash.h>
#include <linux/sched/signal.h>
#include <linux/sched/task_stack.h>
#include <linux/uaccess.h>
#include <asm/syscall.h>

/* A system call is restarted by moving the task back over it. */
#define SYSCALL_BYTES 2
#define IA32_SIGRETURN 119
#define IA32_RT_SIGRETURN 173

static bool replaces_registers(long syscall)
{
	if (in_ia32_syscall())
		return syscall == IA32_SIGRETURN || syscall == IA32_RT_SIGRETURN;
	return syscall == __NR_rt_sigreturn;
}

/* Returns what was left of the last count. */
static unsigned int fail_allocation(unsigned int nth, bool keep_failing)
{
#ifdef CONFIG_FAULT_INJECTION
	swap(current->fail_nth, nth);
	current->make_it_fail = keep_failing;
#endif
	return nth;
}

/* enum unwind_user_end, or -1. */
static int end_of_walk(void)
{
#ifdef CONFIG_UNWIND_USER_RUST
	return unwind_user_end();
#else
	return -1;
#endif
}

/* At the start of a system call. May fault. */
void expect_stack(struct ledger *ledger, struct pt_regs *regs, long syscall, u64 cookie)
{
	unsigned long arguments[6];

	ledger->syscall = cookie;
	ledger->syscall_ip = replaces_registers(syscall) ? 0 : regs->ip;
	if (syscall != CHECKED_CALL) {
		if (ledger->flags & CHECKED_NEXT_CALL_TOO)
			ledger->checked = cookie;
		ledger->flags &= ~CHECKED_NEXT_CALL_TOO;
		return;
	}
	syscall_get_arguments(current, regs, arguments);
	ledger->count = umin(arguments[1], CHECKED_MAX_CALLERS);
	ledger->flags = arguments[2];
	if (copy_from_user(ledger->callers, (void __user *)arguments[0],
			   ledger->count * sizeof(*ledger->callers)))
		return;
	ledger->checked = cookie;
	ledger->major_faults = current->maj_flt;
	fail_allocation(ledger->flags >> CHECKED_FAIL_SHIFT, ledger->flags & CHECKED_KEEP_FAILING);
}

/* Then a walk does not wait for pages. */
static bool is_dying(void)
{
	return fatal_signal_pending(current) || current->flags & PF_EXITING ||
	       READ_ONCE(current->signal->flags) & SIGNAL_GROUP_EXIT ||
	       READ_ONCE(current->signal->group_exec_task);
}

static void check_callers(struct ledger *ledger, const struct unwind_stacktrace *trace)
{
	if (ledger->flags >> CHECKED_FAIL_SHIFT && !fail_allocation(0, false))
		count(N_FAILED_ALLOCATIONS);
	if (current->maj_flt != ledger->major_faults)
		count(N_CHECKED_SWAPPED);
	for (unsigned int i = 0; i < ledger->count && i + 1 < trace->nr; i++) {
		if (trace->entries[i + 1] != ledger->callers[i]) {
			fault(current, "caller %u is %lx, not %llx", i, trace->entries[i + 1],
			      ledger->callers[i]);
			return;
		}
	}
	if (trace->nr > ledger->count)
		count(N_CHECKED_WHOLE);
	else if (ledger->flags & CHECKED_MAY_BE_CUT || is_dying())
		count(N_CHECKED_CUT);
	else
		fault(current, "%u frames for %u callers, end %d", trace->nr, ledger->count,
		      end_of_walk());
}

static bool is_where_task_stopped(struct ledger *ledger, unsigned long ip, u64 cookie)
{
	unsigned long now = task_pt_regs(current)->ip;

	if (cookie == ledger->syscall && ledger->syscall_ip)
		return ip == ledger->syscall_ip;
	return ip == now || ip == now + SYSCALL_BYTES || cookie == ledger->signalled;
}

void check_stack(struct ledger *ledger, const struct unwind_stacktrace *trace, u64 cookie)
{
	u32 hash;

	if (cookie == ledger->checked) {
		ledger->checked = 0;
		check_callers(ledger, trace);
	}
	if (!trace->nr) {
		count(N_EMPTY);
		return;
	}
	hash = jhash2((u32 *)trace->entries, trace->nr * 2, 0);
	if (cookie == ledger->stack && hash != ledger->stack_hash)
		fault(current, "two stacks for %llx", cookie);
	if (cookie != ledger->stack && !is_where_task_stopped(ledger, trace->entries[0], cookie))
		fault(current, "stack %llx starts at %lx, but the task is at %lx", cookie,
		      trace->entries[0], task_pt_regs(current)->ip);
	ledger->stack = cookie;
	ledger->stack_hash = hash;
}
