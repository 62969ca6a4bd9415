/* SPDX-License-Identifier: GPL-2.0 */
/* What the files of the scripted tracer share. */
#ifndef USTACK_SCRIPT_H
#define USTACK_SCRIPT_H

#include <linux/fs.h>
#include <linux/unwind_deferred.h>

/* More than can be registered. */
#define TRACERS 64

struct tracer {
	struct unwind_work work;
	bool registered;
	/* Its callback waits until this is false. */
	bool held;
};

int tracer_number(const struct tracer *tracer);
/* Requests, and logs the result under the name of the context. Safe in any context. */
void request(struct tracer *tracer);

/* log.c; @tracer and @trace may be NULL. */
void log_create_file(struct dentry *directory);
void log_event(const char *what, const struct tracer *tracer, long result, u64 cookie,
	       const struct unwind_stacktrace *trace);
void log_clear(void);

/* contexts.c: each has request() called from somewhere else. */
int contexts_init(void);
void contexts_exit(void);
int request_in_nmi(struct tracer *tracer, long unused);
int request_in_irq(struct tracer *tracer, long unused);
int request_in_scheduler(struct tracer *tracer, long unused);
int request_in_kthread(struct tracer *tracer, long unused);
int request_in_worker(struct tracer *tracer, long unused);
int request_in_exit(struct tracer *tracer, long unused);
int request_in_syscall(struct tracer *tracer, long number);
int request_with_nmi_inside(struct tracer *outer, struct tracer *inner, long instructions);

/* measure.c */
int measure_walk(struct tracer *unused, long also_unused);
int measure_immediate_walk(struct tracer *unused, long also_unused);

#endif /* USTACK_SCRIPT_H */
