/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _UNWIND_STATS_H
#define _UNWIND_STATS_H

#include "../walk/shim.h"

/* kernel.unwind_user_immediate */
extern int unwind_immediate_enabled;

int unwind_stats_init(void);
void unwind_stats_exit(void);

/* Any context. */
void unwind_count_request(void);
void unwind_count_reuse(void);
void unwind_count_callback(void);
void unwind_count_fetch(void);
void unwind_count_walk(u64 cookie, const struct unwind_shim_walk *walk);
/* A deferred tracer gets a stack that an immediate one took. */
void unwind_count_adoption(u64 cookie, u32 frames, u32 end, u32 guessed);
/* With no frames, the walk was left to Linux. */
void unwind_count_immediate(const struct unwind_shim_walk *walk, bool reused);

#endif /* _UNWIND_STATS_H */
