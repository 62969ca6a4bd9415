// SPDX-License-Identifier: GPL-2.0

/*
 * Redirects Linux's walks of user stacks to ours, through ftrace as livepatch does.
 * Linux's own deferral still keeps the one deferred stack of each kernel entry.
 */

#include <linux/module.h>
#include <linux/perf_event.h>
#include <linux/srcu.h>
#include <linux/stacktrace.h>

#include "../immediate/immediate.h"
#include "../stats/stats.h"
#include "homes.h"
#include "shim.h"

/* Twice what ftrace, the only caller of arch_stack_walk_user(), has room for. */
#define TRACE_FRAMES 16

/* Deferred walks sleep, so ftrace's own wait for its callers does not cover them. */
DEFINE_STATIC_SRCU(walks);

#if HAS_DEFERRAL
#include <linux/unwind_deferred.h>

/* Linux's only caller gives it a zeroed buffer. */
static int walk_instead(struct unwind_stacktrace *trace, unsigned int max_entries)
{
	struct unwind_shim_walk walk;

	guard(srcu)(&walks);
	trace->nr = 0;
	if (!max_entries)
		return -EINVAL;
	if (!current->mm || (current->flags & (PF_KTHREAD | PF_USER_WORKER)) ||
	    !ustack_rust_walk((u64 *)trace->entries, max_entries, &walk))
		return 0;

	trace->nr = walk.frames;
	unwind_count_walk(current->unwind_info.id.id, &walk);
	return 0;
}
static_assert(__same_type(walk_instead, unwind_user));

static void notrace on_deferred(unsigned long ip, unsigned long parent_ip,
				struct ftrace_ops *ops, struct ftrace_regs *regs)
{
	ftrace_regs_set_instruction_pointer(regs, (unsigned long)walk_instead);
}
#endif

/* Linux's function runs after its hook, unless that has done the work and comes here. */
static void notrace done(void)
{
}

#define ARGUMENT(regs, number) ((void *)ftrace_regs_get_argument(regs, number))

static void notrace on_callchain(unsigned long ip, unsigned long parent_ip,
				 struct ftrace_ops *ops, struct ftrace_regs *regs)
{
	if (unwind_user_callchain(ARGUMENT(regs, 0), ARGUMENT(regs, 1)))
		ftrace_regs_set_instruction_pointer(regs, (unsigned long)done);
}
static_assert(__same_type(&perf_callchain_user,
			  void (*)(struct perf_callchain_entry_ctx *, struct pt_regs *)));

static void notrace on_trace(unsigned long ip, unsigned long parent_ip,
			     struct ftrace_ops *ops, struct ftrace_regs *regs)
{
	stack_trace_consume_fn consume = ARGUMENT(regs, 0);
	unsigned long frames[TRACE_FRAMES];
	unsigned int count = unwind_user_immediate(ARGUMENT(regs, 2), frames, TRACE_FRAMES);

	for (unsigned int i = 0; i < count; i++) {
		if (!consume(ARGUMENT(regs, 1), frames[i]))
			break;
	}
	if (count)
		ftrace_regs_set_instruction_pointer(regs, (unsigned long)done);
}
static_assert(__same_type(&arch_stack_walk_user,
			  void (*)(stack_trace_consume_fn, void *, const struct pt_regs *)));

/* Permanent, or kernel.ftrace_enabled=0 would quietly cut stacks again. */
#define HOOK(name, handler) \
	{ name, { .func = handler, .flags = FTRACE_OPS_FL_IPMODIFY | FTRACE_OPS_FL_PERMANENT } }

static struct hook {
	char target[32];
	struct ftrace_ops ops;
} hooks[] = {
	HOOK("perf_callchain_user", on_callchain),
	HOOK("arch_stack_walk_user", on_trace),
#if HAS_DEFERRAL
	HOOK("unwind_user", on_deferred),
#endif
};

static void stop(unsigned int attached)
{
	while (attached--) {
		unregister_ftrace_function(&hooks[attached].ops);
		ftrace_free_filter(&hooks[attached].ops);
	}
	/* A task is in what it was redirected to before its SRCU section, in it, or after it. */
	synchronize_rcu_tasks();
	synchronize_srcu(&walks);
	synchronize_rcu_tasks();

	/* Each of these can still give work to the next. */
	unwind_immediate_exit();
	ustack_homes_exit();
	unwind_reclaim_exit();
	unwind_shim_finish_later();
	unwind_stats_exit();
}

static int __init ustack_init(void)
{
	int error = unwind_stats_init();

	if (error)
		return error;
	error = unwind_reclaim_init();
	if (error)
		goto end_stats;
	error = unwind_immediate_init();
	if (error)
		goto end_reclaim;
	for (unsigned int i = 0; i < ARRAY_SIZE(hooks); i++) {
		struct hook *hook = &hooks[i];

		error = ftrace_set_filter(&hook->ops, hook->target, strlen(hook->target), true) ?:
			register_ftrace_function(&hook->ops);
		if (error) {
			pr_err("ustack: ftrace cannot redirect %s() (error %d): set kernel.ftrace_enabled=1, and remove any live patch of that function\n",
			       hook->target, error);
			ftrace_free_filter(&hook->ops);
			stop(i);
			return error;
		}
	}
	return 0;
end_reclaim:
	unwind_reclaim_exit();
end_stats:
	unwind_stats_exit();
	return error;
}
module_init(ustack_init);

static void __exit ustack_exit(void)
{
	stop(ARRAY_SIZE(hooks));
}
module_exit(ustack_exit);

MODULE_DESCRIPTION("Whole user stacks from programs without frame pointers");
MODULE_LICENSE("GPL");
