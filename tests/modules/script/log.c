// SPDX-License-Identifier: GPL-2.0
/*
 * The log, which any context can add to. A line is
 * WHAT TRACER TID RESULT COOKIE DEPTH HASH FRAME..., with the innermost frames and a hash of all.
 */
#include <linux/debugfs.h>
#include <linux/jhash.h>
#include <linux/module.h>
#include <linux/sched.h>
#include <linux/seq_file.h>

#include "script.h"

#define LOG_EVENTS 4096
#define LOG_FRAMES 8

struct event {
	/* NULL until the rest is written. */
	const char *what;
	int tracer;
	pid_t tid;
	long result;
	u64 cookie;
	unsigned int depth;
	u32 hash;
	unsigned long frames[LOG_FRAMES];
};

static struct event events[LOG_EVENTS];
static atomic_t used;

void log_event(const char *what, const struct tracer *tracer, long result, u64 cookie,
	       const struct unwind_stacktrace *trace)
{
	unsigned int index = atomic_fetch_inc(&used);
	struct event *event;

	if (index >= LOG_EVENTS)
		return;
	event = &events[index];
	*event = (struct event) {
		.tracer = tracer ? tracer_number(tracer) : 0,
		.tid = current->pid,
		.result = result,
		.cookie = cookie,
	};
	if (trace && trace->nr) {
		event->depth = trace->nr;
		event->hash = jhash(trace->entries, trace->nr * sizeof(long), 0);
		memcpy(event->frames, trace->entries, umin(trace->nr, LOG_FRAMES) * sizeof(long));
	}
	/* Pairs with the load in log_file_show(). */
	smp_store_release(&event->what, what);
}

/* Only while nothing is being logged. */
void log_clear(void)
{
	memset(events, 0, umin(atomic_read(&used), LOG_EVENTS) * sizeof(*events));
	atomic_set(&used, 0);
}

static int log_file_show(struct seq_file *file, void *unused)
{
	if (atomic_read(&used) > LOG_EVENTS)
		return -EOVERFLOW;
	for (struct event *event = events; event < events + LOG_EVENTS; event++) {
		/* Pairs with the store in log_event(). */
		const char *what = smp_load_acquire(&event->what);

		if (!what)
			break;
		seq_printf(file, "%s %d %d %ld %llu %u %u", what, event->tracer, event->tid,
			   event->result, event->cookie, event->depth, event->hash);
		for (unsigned int i = 0; i < umin(event->depth, LOG_FRAMES); i++)
			seq_printf(file, " %lu", event->frames[i]);
		seq_putc(file, '\n');
	}
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(log_file);

void log_create_file(struct dentry *directory)
{
	debugfs_create_file("log", 0400, directory, NULL, &log_file_fops);
}
