// SPDX-License-Identifier: GPL-2.0
/* Requests in every system call, signal and task switch, and from timers and NMIs on every CPU. */
#include "torture.h"

#include <linux/cpu.h>
#include <linux/hrtimer.h>
#include <linux/prandom.h>

#include "../hooks.h"

#define TIMER_MIN_NS (2 * NSEC_PER_MSEC)
#define TIMER_SPREAD_NS (20 * NSEC_PER_MSEC)
#define TIMER_REST_FACTOR 50

static DEFINE_PER_CPU(struct rnd_state, generator);
static DEFINE_PER_CPU(struct hrtimer, timer);
static DEFINE_PER_CPU(int, nmi_expected);

/* Any context; a race only repeats a number. */
u32 random_below(u32 limit)
{
	return prandom_u32_state(raw_cpu_ptr(&generator)) % limit;
}

/* The steady tracer and most others. Returns the cookie, or 0. Preemption must be off. */
static u64 request_some(struct ledger *ledger)
{
	u32 chosen = random_below(BIT(TRACERS)) | random_below(BIT(TRACERS));
	u64 cookie;

	if (!ledger)
		return current->flags & PF_KTHREAD ? ledger_request(NULL, STEADY) : 0;
	cookie = ledger_request(ledger, STEADY);
	for (int number = STEADY + 1; number < TRACERS; number++) {
		u64 other = chosen & BIT(number) ? ledger_request(ledger, number) : 0;

		if (other && other != cookie)
			fault(current, "cookies %llx and %llx in one entry", cookie, other);
	}
	return cookie;
}

/* Another CPU takes it wherever it is, which may be inside a request or a delivery. */
static void interrupt_some_cpu(void)
{
	unsigned int cpu = cpumask_nth(random_below(num_online_cpus()), cpu_online_mask);

	if (cpu < nr_cpu_ids && !xchg(per_cpu_ptr(&nmi_expected, cpu), 1))
		send_nmi(cpu);
}

static int on_nmi(unsigned int type, struct pt_regs *regs)
{
	if (!this_cpu_xchg(nmi_expected, 0))
		return NMI_DONE;
	if (request_some(ledger_find(current)))
		count(N_FROM_NMI);
	return NMI_HANDLED;
}

static enum hrtimer_restart on_timer(struct hrtimer *fired)
{
	u64 start = ktime_get_ns(), rest;

	/* Not always, or NMIs from here would seldom be the first to ask. */
	if (random_below(2) && request_some(ledger_find(current)))
		count(N_FROM_IRQ);
	interrupt_some_cpu();
	/* However slow the machine, most of its time is left for tasks. */
	rest = umin(TIMER_REST_FACTOR * (ktime_get_ns() - start), NSEC_PER_SEC / 4);
	hrtimer_forward_now(fired, rest + TIMER_MIN_NS + random_below(TIMER_SPREAD_NS));
	return HRTIMER_RESTART;
}

static void on_syscall(void *unused, struct pt_regs *regs, long number)
{
	struct ledger *ledger = ledger_open(current);
	u64 cookie;

	scoped_guard(preempt) {
		if (!random_below(8))
			interrupt_some_cpu();
		cookie = request_some(ledger);
		if (!cookie)
			return;
		ledger_check_new_entry(ledger, cookie);
	}
	count(N_FROM_SYSCALL);
	expect_stack(ledger, regs, number, cookie);
}

static void on_signal(void *unused, int signal, struct kernel_siginfo *info,
		      struct k_sigaction *action)
{
	struct ledger *ledger = ledger_find(current);
	u64 cookie;

	guard(preempt)();
	cookie = request_some(ledger);
	if (!cookie)
		return;
	count(N_FROM_SIGNAL);
	ledger->signalled = cookie;
}

static void on_switch(void *unused, bool preempt, struct task_struct *prev,
		      struct task_struct *next, unsigned int prev_state)
{
	if (request_some(ledger_find(prev)))
		count(N_FROM_SCHEDULER);
}

static void on_new_task(void *unused, struct task_struct *task, u64 clone_flags)
{
	/* A child of plain fork(2) has its first walk in its first system call. */
	if (clone_flags && !(task->flags & PF_KTHREAD))
		ledger_open(task);
}

static void on_task_freed(void *unused, struct task_struct *task)
{
	ledger_close(task);
}

static struct hook task_hooks[] = {
	{ "sched_process_free", on_task_freed },
	{ "task_newtask", on_new_task },
	{ "signal_deliver", on_signal },
	{ "sched_switch", on_switch },
	{ "sys_enter", on_syscall },
	{}
};

static void start_timer(void *unused)
{
	hrtimer_start(this_cpu_ptr(&timer), TIMER_MIN_NS, HRTIMER_MODE_REL_PINNED_HARD);
}

int sources_start(u64 seed)
{
	int cpu, error;

	for_each_possible_cpu(cpu) {
		prandom_seed_state(per_cpu_ptr(&generator, cpu), seed + cpu);
		hrtimer_setup(per_cpu_ptr(&timer, cpu), on_timer, CLOCK_MONOTONIC,
			      HRTIMER_MODE_REL_PINNED_HARD);
	}
	error = register_nmi_handler(NMI_LOCAL, on_nmi, 0, KBUILD_MODNAME);
	if (error)
		return error;
	error = hooks_attach(task_hooks);
	if (error) {
		unregister_nmi_handler(NMI_LOCAL, KBUILD_MODNAME);
		return error;
	}
	on_each_cpu(start_timer, NULL, true);
	return 0;
}

void sources_stop(void)
{
	int cpu;

	for_each_possible_cpu(cpu)
		hrtimer_cancel(per_cpu_ptr(&timer, cpu));
	hooks_detach(task_hooks);
	for_each_possible_cpu(cpu) {
		while (READ_ONCE(per_cpu(nmi_expected, cpu)))
			cpu_relax();
	}
	unregister_nmi_handler(NMI_LOCAL, KBUILD_MODNAME);
}
