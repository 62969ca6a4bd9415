/* SPDX-License-Identifier: GPL-2.0 */
/* How the test tracers get to run in system calls, the scheduler and NMIs. */
#ifndef USTACK_HOOKS_H
#define USTACK_HOOKS_H

#include <linux/nmi.h>
#include <linux/string.h>
#include <linux/tracepoint.h>
#include <asm/apic.h>

/* A probe on a tracepoint that is not exported. A list of them ends with an empty one. */
struct hook {
	const char *name;
	void *probe;
	struct tracepoint *point;
};

static inline void hook_match(struct tracepoint *point, void *data)
{
	struct hook *hook = data;

	if (!strcmp(point->name, hook->name))
		hook->point = point;
}

/* Once this returns, no probe is running. */
static inline void hooks_detach(struct hook *hook)
{
	for (; hook->point; hook++) {
		tracepoint_probe_unregister(hook->point, hook->probe, NULL);
		hook->point = NULL;
	}
	tracepoint_synchronize_unregister();
}

static inline int hooks_attach(struct hook *hooks)
{
	for (struct hook *hook = hooks; hook->name; hook++) {
		int error = -ENOENT;

		for_each_kernel_tracepoint(hook_match, hook);
		if (hook->point)
			error = tracepoint_probe_register(hook->point, hook->probe, NULL);
		if (error) {
			pr_err("cannot probe %s: %d\n", hook->name, error);
			hook->point = NULL;
			hooks_detach(hooks);
			return error;
		}
	}
	return 0;
}

static inline void send_nmi(int cpu)
{
	__apic_send_IPI_mask(cpumask_of(cpu), NMI_VECTOR);
}

#endif /* USTACK_HOOKS_H */
