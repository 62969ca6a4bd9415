/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _UNWIND_RETURN_PROBES_H
#define _UNWIND_RETURN_PROBES_H

#include <linux/uaccess.h>
#include <linux/uprobes.h>

#ifdef CONFIG_UPROBES
struct return_probe {
	struct return_instance *next;
	unsigned long place;
	unsigned long original;
};

/*
 * Moves to @probe->next. Linux 6.12 frees entries before it unlinks them, and a walk
 * can interrupt that. So each is read as freed memory, and the caller bounds the list.
 */
static inline bool next_return_probe(struct return_probe *probe)
{
	struct return_instance *entry = probe->next;

	return entry && !get_kernel_nofault(probe->place, &entry->stack) &&
	       !get_kernel_nofault(probe->original, &entry->orig_ret_vaddr) &&
	       !get_kernel_nofault(probe->next, &entry->next) && probe->original < TASK_SIZE_MAX;
}
#endif

#endif /* _UNWIND_RETURN_PROBES_H */
