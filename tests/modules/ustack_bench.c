// SPDX-License-Identifier: GPL-2.0
/*
 * Tracers that do nothing but request in one system call, to measure what the unwinder costs.
 * With tracers=0 only the probe is left, which is the baseline.
 */
#include <linux/module.h>
#include <linux/unwind_deferred.h>
#include <asm/unistd.h>

#include "hooks.h"

static unsigned int tracers = 1;
module_param(tracers, uint, 0444);
MODULE_PARM_DESC(tracers, "How many tracers request");

static long syscall = __NR_getppid;
module_param(syscall, long, 0444);
MODULE_PARM_DESC(syscall, "The system call in which they request, or -1 for all");

static unsigned long callbacks;
module_param(callbacks, ulong, 0444);
MODULE_PARM_DESC(callbacks, "Output: stacks received; exact only on one CPU");

static unsigned int frames;
module_param(frames, uint, 0444);
MODULE_PARM_DESC(frames, "Output: the depth of the last stack");

static struct unwind_work works[BITS_PER_LONG];

static void stack_ready(struct unwind_work *work, struct unwind_stacktrace *trace, u64 cookie)
{
	callbacks++;
	frames = trace->nr;
}

static void on_syscall(void *unused, struct pt_regs *regs, long number)
{
	u64 cookie;

	if (number != syscall && syscall != -1)
		return;
	for (unsigned int i = 0; i < tracers; i++)
		unwind_deferred_request(&works[i], &cookie);
}

static struct hook hooks[] = {
	{ "sys_enter", on_syscall },
	{}
};

static void cancel_first(unsigned int count)
{
	while (count--)
		unwind_deferred_cancel(&works[count]);
}

static int __init bench_init(void)
{
	int error;

	if (tracers > ARRAY_SIZE(works))
		return -EINVAL;
	for (unsigned int i = 0; i < tracers; i++) {
		error = unwind_deferred_init(&works[i], stack_ready);
		if (error) {
			cancel_first(i);
			return error;
		}
	}
	error = hooks_attach(hooks);
	if (error)
		cancel_first(tracers);
	return error;
}

static void __exit bench_exit(void)
{
	hooks_detach(hooks);
	cancel_first(tracers);
}

module_init(bench_init);
module_exit(bench_exit);
MODULE_DESCRIPTION("Idle tracers that measure the deferred unwinder");
MODULE_LICENSE("GPL");
