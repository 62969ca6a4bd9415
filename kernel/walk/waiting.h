/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A task waits until it is killed. Nobody can kill a worker, and what it has borrowed keeps
 * the program's files busy after its exit. So that polls, and gives up.
 */
#ifndef _UNWIND_WAITING_H
#define _UNWIND_WAITING_H

#include <linux/iopoll.h>
#include <linux/sched/mm.h>

#define POLL_US		500
#define PATIENCE_US	(2 * USEC_PER_SEC)

static inline bool is_worker(void)
{
	return current->flags & PF_KTHREAD;
}

static inline bool is_abandoned(void)
{
	return is_worker() && atomic_read(&current->mm->mm_users) == 1;
}

/* 0 once @attempt(@argument) is true, -EINTR or -ETIMEDOUT. */
#define poll_in_worker(attempt, argument)						\
({											\
	bool done;									\
											\
	read_poll_timeout(attempt, done, done || is_abandoned(), POLL_US, PATIENCE_US,	\
			  false, argument) ?: done ? 0 : -EINTR;			\
})

#endif /* _UNWIND_WAITING_H */
