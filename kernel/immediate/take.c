// SPDX-License-Identifier: GPL-2.0

/*
 * The way into a walk that may not wait. It runs with interrupts off, on a stack
 * of its own: an NMI's is small, and a tracepoint may be deep in the task's.
 */

#include <linux/context_tracking_state.h>
#include <linux/cpu.h>
#include <linux/perf_event.h>
#include <linux/vmalloc.h>

#include "../stats/stats.h"
#include "immediate.h"

/* One for NMIs and one for all else, or NULL while it is in use. */
static DEFINE_PER_CPU(void *, stacks[2]);
static int cpu_state;

/*
 * An NMI returns to user space without passing unwind_reset_info(). And two
 * tracepoints, irq_enable and user_enter, come after it in the kernels that have
 * them, with interrupts off in a running task.
 */
static bool entry_will_end(void)
{
	if (in_nmi())
		return false;
	if (!IS_ENABLED(CONFIG_TRACE_IRQFLAGS) && !context_tracking_enabled())
		return true;
	return in_hardirq() || !irqs_disabled() || !task_is_running(current);
}

static void walk(struct unwind_at_once *request)
{
	int context = !!in_nmi();
	void *stack;

	guard(irqsave)();
	stack = __this_cpu_read(stacks[context]);
	if (!stack)
		return;
	/* What interrupts this ends before it goes on, so no atomic operation is needed. */
	__this_cpu_write(stacks[context], NULL);
	scoped_guard(rcu)
		unwind_arch_walk_on(stack + THREAD_SIZE, request);
	/* In execve() the registers can be of a program of another width than the mappings. */
	if (request->lacks && !current->in_execve)
		unwind_fetch(request);
	barrier();
	__this_cpu_write(stacks[context], stack);
}

unsigned int unwind_user_immediate(struct pt_regs *regs, unsigned long *frames,
				   unsigned int capacity)
{
	struct unwind_at_once request = {
		.regs = regs,
		.frames = (u64 *)frames,
		.capacity = capacity,
		.may_keep = entry_will_end(),
	};

	if (!READ_ONCE(unwind_immediate_enabled) || !capacity || !current->mm ||
	    (current->flags & (PF_KTHREAD | PF_USER_WORKER)))
		return 0;
	/* perf leaves out the user stack of a sample that hit a guest. */
	if (!(current->flags & PF_VCPU) && rcu_is_watching() && unwind_arch_may_walk(regs))
		walk(&request);
	unwind_count_immediate(&request.walk, request.reused);
	return request.walk.frames;
}

#ifdef CONFIG_PERF_EVENTS
bool unwind_user_callchain(struct perf_callchain_entry_ctx *ctx, struct pt_regs *regs)
{
	struct perf_callchain_entry *entry = ctx->entry;
	unsigned int frames;

	if (ctx->contexts_maxed || ctx->nr >= ctx->max_stack)
		return false;
	frames = unwind_user_immediate(regs, (unsigned long *)&entry->ip[entry->nr],
				       ctx->max_stack - ctx->nr);
	entry->nr += frames;
	ctx->nr += frames;
	return frames;
}
#endif

/* A CPU that gets no stacks still comes up, and keeps Linux's own walk. */
static int add_stacks(unsigned int cpu)
{
	for (int context = 0; context < ARRAY_SIZE(stacks); context++) {
		if (!per_cpu(stacks[context], cpu))
			WRITE_ONCE(per_cpu(stacks[context], cpu), vzalloc(THREAD_SIZE));
	}
	return 0;
}

int __init unwind_immediate_init(void)
{
	int error = unwind_fetch_init();

	if (error)
		return error;
	error = unwind_arch_init();
	if (error)
		goto end_fetch;
	cpu_state = cpuhp_setup_state(CPUHP_BP_PREPARE_DYN, "unwind_user:stacks", add_stacks, NULL);
	if (cpu_state >= 0)
		return 0;
	error = cpu_state;
	unwind_arch_exit();
end_fetch:
	unwind_fetch_exit();
	return error;
}

void unwind_immediate_exit(void)
{
	int cpu;

	cpuhp_remove_state_nocalls(cpu_state);
	for_each_possible_cpu(cpu) {
		for (int context = 0; context < ARRAY_SIZE(stacks); context++)
			vfree(per_cpu(stacks[context], cpu));
	}
	unwind_arch_exit();
	unwind_fetch_exit();
}
