// SPDX-License-Identifier: GPL-2.0

/* The counters, tracepoint and sysctl of the Rust unwinder. */

#include <linux/debugfs.h>
#include <linux/init.h>
#include <linux/seq_file.h>
#include <linux/sysctl.h>

#include "shim.h"

#define CREATE_TRACE_POINTS
#include <trace/events/unwind.h>

static DEFINE_PER_CPU(u64, counts[UNWIND_STAT_COUNT]);

static const char * const names[UNWIND_STAT_COUNT] = {
	"requests", "unwinds", "reuses", "callbacks", "cache_hits", "cache_misses",
	"end_outermost", "end_too_deep", "end_no_rule", "end_bad_table",
	"end_unreadable", "end_budget",
};

notrace void unwind_shim_count(enum unwind_stat stat)
{
	this_cpu_inc(counts[stat]);
}

void unwind_shim_walked(u64 cookie, u32 frames, enum unwind_user_end end,
			unsigned long hits, unsigned long misses)
{
	this_cpu_inc(counts[UNWIND_STAT_UNWINDS]);
	this_cpu_inc(counts[UNWIND_STAT_FIRST_END + end]);
	this_cpu_add(counts[UNWIND_STAT_CACHE_HITS], hits);
	this_cpu_add(counts[UNWIND_STAT_CACHE_MISSES], misses);
	trace_unwind_user_end(cookie, frames, end);
}

static int stats_show(struct seq_file *file, void *unused)
{
	for (int stat = 0; stat < UNWIND_STAT_COUNT; stat++) {
		u64 total = 0;
		int cpu;

		for_each_possible_cpu(cpu)
			total += READ_ONCE(per_cpu(counts[stat], cpu));
		seq_printf(file, "%s %llu\n", names[stat], total);
	}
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
};

static int __init unwind_files_init(void)
{
	debugfs_create_file("stats", 0444, debugfs_create_dir("unwind_user", NULL), NULL,
			    &stats_fops);
	register_sysctl_init("kernel", sysctls);
	return 0;
}
late_initcall(unwind_files_init);
