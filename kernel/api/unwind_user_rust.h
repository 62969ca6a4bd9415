/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What CONFIG_UNWIND_USER_RUST adds to <linux/unwind_deferred.h>, which
 * includes this file.
 */
#ifndef _LINUX_UNWIND_USER_RUST_H
#define _LINUX_UNWIND_USER_RUST_H

#include <linux/types.h>

struct mm_struct;
struct unwind_work;

/* Why a walk ended. Only OUTERMOST is a whole stack. */
enum unwind_user_end {
	UNWIND_USER_END_OUTERMOST,
	UNWIND_USER_END_TOO_DEEP,
	UNWIND_USER_END_NO_RULE,
	UNWIND_USER_END_BAD_TABLE,
	UNWIND_USER_END_UNREADABLE,
	UNWIND_USER_END_BUDGET,
	/* No walk was made in this kernel entry, or memory ran out. */
	UNWIND_USER_END_UNAVAILABLE,
};

#ifdef CONFIG_UNWIND_USER_RUST

/* Why the current kernel entry's walk ended. Any context. */
enum unwind_user_end unwind_user_end(void);

/*
 * As unwind_deferred_request(), but an exiting task is refused only once it
 * has made its last delivery, which is after sched_process_exit.
 */
int unwind_deferred_request_until_exit(struct unwind_work *work, u64 *cookie);

/*
 * Makes the pending callbacks now, because the registers or the address space
 * are about to stop describing the caller. May sleep.
 */
void unwind_deferred_flush(void);

/* The address space was replaced: the rest of execve is a new kernel entry. */
void unwind_deferred_exec(void);

void unwind_deferred_leave(void);
void unwind_mm_free(struct mm_struct *mm);

#else

#define unwind_deferred_request_until_exit unwind_deferred_request

static inline void unwind_deferred_flush(void) {}
static inline void unwind_deferred_exec(void) {}
static inline void unwind_deferred_leave(void) {}
static inline void unwind_mm_free(struct mm_struct *mm) {}

#endif /* CONFIG_UNWIND_USER_RUST */

#endif /* _LINUX_UNWIND_USER_RUST_H */
