/* SPDX-License-Identifier: GPL-2.0 */
/* Walks that may not wait: the line between the C that hosts them and the Rust that makes them. */
#ifndef _UNWIND_IMMEDIATE_SHIM_H
#define _UNWIND_IMMEDIATE_SHIM_H

#include "../walk/shim.h"

struct task_struct;

/* What is asked for, and then the answer, which starts as zeros. */
struct unwind_at_once {
	struct pt_regs *regs;
	u64 *frames;
	u32 capacity;
	bool may_keep;		/* the task is certain to end this kernel entry in the usual way */

	bool reused;
	bool lacks;
	struct unwind_shim_walk walk;
	struct unwind_shim_want want;
};

/*
 * In a task that runs in user space and whose memory can be read now, in an RCU
 * section with interrupts off. Only an NMI's walk can interrupt it, which may not
 * keep. Nothing else uses the frames, and none is read before it is written.
 */
void unwind_rust_walk_at_once(struct unwind_at_once *request);

/* In a worker that uses the mm of @task. False if asking again soon is of no use. */
bool unwind_rust_fetch(struct task_struct *task, struct pt_regs *regs,
		       const struct unwind_shim_want *want);

#endif /* _UNWIND_IMMEDIATE_SHIM_H */
