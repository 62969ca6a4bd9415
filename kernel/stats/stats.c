// SPDX-License-Identifier: GPL-2.0

/* What an administrator sees: the counters, the tracepoint and the sysctls. */

#include <linux/debugfs.h>
#include <linux/init.h>
#include <linux/seq_file.h>
#include <linux/sysctl.h>

#include "stats.h"

#define CREATE_TRACE_POINTS
#include <trace/events/unwind.h>

/* What both kinds of walk have. */
enum { UNWINDS, REUSES, CACHE_HITS, CACHE_MISSES, GUESSES, FIRST_END };

struct counts {
	u64 deferred[FIRST_END + UNWIND_USER_END_UNAVAILABLE];
	u64 immediate[FIRST_END + UNWIND_USER_END_UNAVAILABLE];
	u64 requests;
	u64 callbacks;
	u64 declined;
	u64 fetches;
};

static DEFINE_PER_CPU(struct counts, counts);
int unwind_immediate_enabled __read_mostly = 1;

notrace void unwind_count_request(void)
{
	this_cpu_inc(counts.requests);
}

notrace void unwind_count_reuse(void)
{
	this_cpu_inc(counts.deferred[REUSES]);
}

notrace void unwind_count_callback(void)
{
	this_cpu_inc(counts.callbacks);
}

void unwind_count_fetch(void)
{
	this_cpu_inc(counts.fetches);
}

static __always_inline void count_walk(u64 __percpu *kind, const struct unwind_shim_walk *walk)
{
	if (walk->end >= UNWIND_USER_END_UNAVAILABLE)
		return;
	this_cpu_inc(kind[UNWINDS]);
	this_cpu_inc(kind[FIRST_END + walk->end]);
	this_cpu_add(kind[CACHE_HITS], walk->hits);
	this_cpu_add(kind[CACHE_MISSES], walk->misses);
	this_cpu_add(kind[GUESSES], walk->guessed);
}

void unwind_count_walk(u64 cookie, const struct unwind_shim_walk *walk)
{
	count_walk(&counts.deferred[0], walk);
	trace_unwind_user_end(cookie, walk->frames, walk->end, walk->guessed);
}

void unwind_count_adoption(u64 cookie, u32 frames, u32 end, u32 guessed)
{
	unwind_count_reuse();
	trace_unwind_user_end(cookie, frames, end, guessed);
}

notrace void unwind_count_immediate(const struct unwind_shim_walk *walk, bool reused)
{
	if (!walk->frames)
		this_cpu_inc(counts.declined);
	else if (reused)
		this_cpu_inc(counts.immediate[REUSES]);
	else
		count_walk(&counts.immediate[0], walk);
}

static void show(struct seq_file *file, const char *prefix, const char *name, u64 __percpu *count)
{
	u64 sum = 0;
	int cpu;

	for_each_possible_cpu(cpu)
		sum += READ_ONCE(*per_cpu_ptr(count, cpu));
	seq_printf(file, "%s%s %llu\n", prefix, name, sum);
}

static void show_walks(struct seq_file *file, const char *prefix, u64 __percpu *kind)
{
	show(file, prefix, "cache_hits", kind + CACHE_HITS);
	show(file, prefix, "cache_misses", kind + CACHE_MISSES);
	for (u32 end = 0; end < UNWIND_USER_END_UNAVAILABLE; end++) {
		const unsigned char *name;
		int length = unwind_rust_end_name(end, &name);

		seq_printf(file, "%send_%.*s", prefix, length, name);
		show(file, "", "", kind + FIRST_END + end);
	}
	show(file, prefix, "guessed_frames", kind + GUESSES);
}

static int stats_show(struct seq_file *file, void *unused)
{
	show(file, "", "requests", &counts.requests);
	show(file, "", "unwinds", &counts.deferred[UNWINDS]);
	show(file, "", "reuses", &counts.deferred[REUSES]);
	show(file, "", "callbacks", &counts.callbacks);
	show_walks(file, "", &counts.deferred[0]);
	show(file, "immediate_", "unwinds", &counts.immediate[UNWINDS]);
	show(file, "immediate_", "reuses", &counts.immediate[REUSES]);
	show(file, "immediate_", "declined", &counts.declined);
	show(file, "immediate_", "fetches", &counts.fetches);
	show_walks(file, "immediate_", &counts.immediate[0]);
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(stats);

static int methods_handler(const struct ctl_table *table, int write,
			   void *buffer, size_t *length, loff_t *position)
{
	char text[32] = {};
	const struct ctl_table reader = { .data = text, .maxlen = sizeof(text) };

	if (write) {
		if (*position || !unwind_rust_set_methods(buffer, *length))
			return -EINVAL;
		*position += *length;
		return 0;
	}
	unwind_rust_get_methods(text, sizeof(text) - 1);
	return proc_dostring(&reader, write, buffer, length, position);
}

static const struct ctl_table sysctls[] = {
	{
		.procname	= "unwind_user_methods",
		.mode		= 0644,
		.proc_handler	= methods_handler,
	},
	{
		.procname	= "unwind_user_immediate",
		.data		= &unwind_immediate_enabled,
		.maxlen		= sizeof(unwind_immediate_enabled),
		.mode		= 0644,
		.proc_handler	= proc_dointvec_minmax,
		.extra1		= SYSCTL_ZERO,
		.extra2		= SYSCTL_ONE,
	},
};

static struct ctl_table_header *sysctl_header;
static struct dentry *directory;

int __init unwind_stats_init(void)
{
	sysctl_header = register_sysctl("kernel", sysctls);
	if (IS_ENABLED(CONFIG_SYSCTL) && !sysctl_header)
		return -ENOMEM;
	directory = debugfs_create_dir("unwind_user", NULL);
	debugfs_create_file("stats", 0444, directory, NULL, &stats_fops);
	return 0;
}

void unwind_stats_exit(void)
{
	debugfs_remove(directory);
	unregister_sysctl_table(sysctl_header);
}
