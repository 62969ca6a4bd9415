/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _UNWIND_IMMEDIATE_H
#define _UNWIND_IMMEDIATE_H

#include <linux/unwind_user_immediate.h>

#include "shim.h"

/* take.c. No walk may be running at the exit, or start. */
int unwind_immediate_init(void);
void unwind_immediate_exit(void);

/* fetch.c */
int unwind_fetch_init(void);
void unwind_fetch_exit(void);
void unwind_fetch(const struct unwind_at_once *request);

/* arch/ */
int unwind_arch_init(void);
void unwind_arch_exit(void);
bool unwind_arch_may_walk(struct pt_regs *regs);
void unwind_arch_walk_on(void *stack_end, struct unwind_at_once *request);

#endif /* _UNWIND_IMMEDIATE_H */
