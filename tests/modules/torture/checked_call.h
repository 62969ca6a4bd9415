/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A system call that no kernel implements, with which a program tells the torture module what its
 * stack is: checked_call(const __u64 *callers, count, flags). The callers are return addresses,
 * innermost first, and need not reach the outermost frame.
 */
#ifndef USTACK_CHECKED_CALL_H
#define USTACK_CHECKED_CALL_H

#define CHECKED_CALL		4243
#define CHECKED_MAX_CALLERS	48

/* The stack may stop early, but what there is must be true. */
#define CHECKED_MAY_BE_CUT	1
/* The next system call is made from the same function, and is checked too. */
#define CHECKED_NEXT_CALL_TOO	2
/* Once an allocation has failed, all do until the answer. */
#define CHECKED_KEEP_FAILING	4
/* Also make held calls: see below. */
#define CHECKED_HELD		8
/* The bits from here up are n: fail the nth allocation between the request and its answer. */
#define CHECKED_FAIL_SHIFT	8

/* held_call(callers, count): those are the task's callers until it passes a count of 0. */
#define HELD_CALL		4244

#endif /* USTACK_CHECKED_CALL_H */
