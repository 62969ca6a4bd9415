/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _UNWIND_MAPPING_CHANGES_H
#define _UNWIND_MAPPING_CHANGES_H

#include <linux/mm_types.h>

#ifdef CONFIG_PER_VMA_LOCK
/*
 * Moves when a writer of the mappings ends, and in newer kernels when one starts.
 * A VMA that holds this number is locked by the writer who is at work.
 */
static inline unsigned int mapping_changes(struct mm_struct *mm)
{
	/* An int or a seqcount_t. Pairs with the release in vma_end_write_all(). */
	return smp_load_acquire((unsigned int *)&mm->mm_lock_seq);
}

/* Moves at least when a writer who has locked executable memory ends. */
static inline unsigned int code_changes(struct mm_struct *mm)
{
#ifdef USTACK_MODULE
	return mapping_changes(mm);
#else
	/* Pairs with the release in __vma_start_write(). */
	unsigned int last_writer = smp_load_acquire(&mm->unwind_code_seq);

	return last_writer + (last_writer != mapping_changes(mm));
#endif
}
#endif

#endif /* _UNWIND_MAPPING_CHANGES_H */
