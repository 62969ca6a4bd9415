// SPDX-License-Identifier: GPL-2.0

/* Statics, per-CPU data and the task list. */

#include <linux/irq_work.h>
#include <linux/mutex.h>
#include <linux/sched/signal.h>
#include <linux/sched/task.h>
#include <linux/sched/task_stack.h>
#include <linux/srcu.h>

#include "../immediate/immediate.h"
#include "../stats/stats.h"
#include "shim.h"

/* Static, because perf registers long before any initcall. */
DEFINE_SRCU(unwind_shim_callbacks);
static DEFINE_MUTEX(cancel_mutex);
static DEFINE_PER_CPU(u32, cookies_made);

static void interrupt_only(struct irq_work *work)
{
}

static DEFINE_PER_CPU(struct irq_work, reentry) = IRQ_WORK_INIT_HARD(interrupt_only);

/* With preemption off, a request is an RCU reader that a cancel waits for. */
int unwind_deferred_request(struct unwind_work *work, u64 *cookie)
{
	guard(preempt_notrace)();
	return unwind_rust_request(current, work, cookie, false);
}

int unwind_deferred_request_until_exit(struct unwind_work *work, u64 *cookie)
{
	guard(preempt_notrace)();
	return unwind_rust_request(current, work, cookie, true);
}

void unwind_deferred_cancel(struct unwind_work *work)
{
	guard(mutex)(&cancel_mutex);
	unwind_rust_cancel(work);
}

u64 unwind_shim_fresh_cookie(void)
{
	union unwind_task_id id;

	guard(preempt_notrace)();
	id.cpu = smp_processor_id();
	id.cnt = this_cpu_add_return(cookies_made, 2) | 1;
	return id.id;
}

u64 unwind_shim_user_ip(struct pt_regs *regs)
{
	return instruction_pointer(regs ?: task_pt_regs(current));
}

void unwind_shim_queue(struct callback_head *work)
{
	/* Fails only after exit_task_work(), and requests stop before that. */
	WARN_ON_ONCE(task_work_add(current, work, in_nmi() ? TWA_NMI_CURRENT : TWA_RESUME));
}

/* Interrupts the task before its next user instruction. IRQs are off. */
void unwind_shim_reenter_soon(void)
{
	irq_work_queue(this_cpu_ptr(&reentry));
}

void unwind_shim_forget_in_every_task(int tracer)
{
	struct task_struct *process, *thread;

	/* Under RCU alone, a thread that execs could be missed. */
	guard(read_lock)(&tasklist_lock);
	for_each_process_thread(process, thread)
		unwind_rust_forget(thread, tracer);
}

late_initcall(unwind_stats_init);
late_initcall(unwind_reclaim_init);
late_initcall(unwind_immediate_init);
