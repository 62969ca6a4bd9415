/* SPDX-License-Identifier: GPL-2.0 */
/* What the files of the torture module share. */
#ifndef USTACK_TORTURE_H
#define USTACK_TORTURE_H

#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/sched.h>
#include <linux/seq_file.h>
#include <linux/unwind_deferred.h>

#include "checked_call.h"

#define TRACERS 16
/* This one stays registered, and makes the first request at every occasion. */
#define STEADY 0

enum tracer_state { OFF, ON, CANCELLING, CANCELLED };

struct tracer {
	struct unwind_work work;
	enum tracer_state state;
};

extern struct tracer tracers[TRACERS];

/* What one task has asked for and been given. The numbers are cookies. */
struct ledger {
	struct task_struct *task;
	u64 pending[TRACERS];
	u64 served[TRACERS];
	/* How many requests are under way, one interrupting the other. */
	int nesting;

	/* The last system call, and where it was made from unless it changes that. */
	u64 syscall;
	unsigned long syscall_ip;
	/* The last entry that ran a signal handler, and so has two true stacks. */
	u64 signalled;
	/* The last stack. */
	u64 stack;
	u32 stack_hash;

	/* The last checked call. */
	u64 checked;
	unsigned long flags;
	unsigned long major_faults;
	unsigned int count;
	u64 callers[CHECKED_MAX_CALLERS];
};

enum counter {
	N_REQUESTS,
	N_QUEUED,
	N_REPEATED,
	N_REFUSED,
	N_ANSWERED,
	N_CANCELLED,
	N_FROM_SYSCALL,
	N_FROM_SIGNAL,
	N_FROM_SCHEDULER,
	N_FROM_IRQ,
	N_FROM_NMI,
	N_NESTED,
	N_CANCELS,
	N_EMPTY,
	N_CHECKED_WHOLE,
	N_CHECKED_CUT,
	N_CHECKED_SWAPPED,
	N_FAILED_ALLOCATIONS,
	N_UNTRACKED,
	N_FAULTS,
	COUNTERS
};

extern atomic_long_t account[COUNTERS];

static inline long count(enum counter counter)
{
	return atomic_long_inc_return(&account[counter]);
}

/* ledger.c */
__printf(2, 3) void fault(struct task_struct *task, const char *format, ...);
struct ledger *ledger_find(struct task_struct *task);
struct ledger *ledger_open(struct task_struct *task);
void ledger_close(struct task_struct *task);
u64 ledger_request(struct ledger *ledger, int number);
void ledger_check_new_entry(struct ledger *ledger, u64 cookie);
void ledger_answer(struct ledger *ledger, int number, u64 cookie);
void ledger_write_off(int number);

/* stacks.c */
void expect_stack(struct ledger *ledger, struct pt_regs *regs, long syscall, u64 cookie);
void check_stack(struct ledger *ledger, const struct unwind_stacktrace *trace, u64 cookie);

/* sources.c */
u32 random_below(u32 limit);
int sources_start(u64 seed);
void sources_stop(void);

#endif /* USTACK_TORTURE_H */
