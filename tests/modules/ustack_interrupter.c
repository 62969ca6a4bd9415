// SPDX-License-Identifier: GPL-2.0
/*
 * Takes immediate stacks in NMIs, in the scheduler and inside locks, the page cache and mmap.
 * Those of a task that has made a held call must be its callers, or a top part of them.
 */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/debugfs.h>
#include <linux/hash.h>
#include <linux/jiffies.h>
#include <linux/module.h>
#include <linux/sched/clock.h>
#include <linux/sched/task_stack.h>
#include <linux/seq_file.h>
#include <linux/uaccess.h>
#include <linux/unwind_user_immediate.h>
#include <asm/syscall.h>

#include "hooks.h"
#include "torture/checked_call.h"

#define HOLD_BITS 8
/* An event costs more than a warm walk, and other CPUs change the mappings between these too. */
#define WALKS_IN_A_ROW 4

enum source { NMI, SWITCH, LOCK, PAGE_CACHE, MMAP, SOURCES };
enum { WHOLE = SOURCES, CUT, FAULTS, COUNTERS };

static const char *const names[COUNTERS] = {
	"in_nmi", "in_switch", "in_lock", "in_page_cache", "in_mmap", "whole", "cut", "faults",
};
static atomic_long_t account[COUNTERS];
/* printk() would take locks. */
static char first_fault[128];
module_param_string(first_fault, first_fault, sizeof(first_fault), 0444);

/* A task whose place is taken goes unchecked. */
static struct hold {
	struct task_struct *task;
	unsigned int count;
	u64 callers[CHECKED_MAX_CALLERS];
} holds[BIT(HOLD_BITS)];

struct room {
	bool busy;
	unsigned long frames[CHECKED_MAX_CALLERS + 8];
};

static DEFINE_PER_CPU(struct room, rooms[2]);
static DEFINE_PER_CPU(int, nmi_expected);
static DEFINE_PER_CPU(unsigned int, turn);
/* With a walk at each lock, a task would crawl, and a timer tick would last until the next. */
static DEFINE_PER_CPU(u64, rest_until);
static struct dentry *directory;

static struct hold *own_hold(void)
{
	struct hold *hold = &holds[hash_ptr(current, HOLD_BITS)];

	return READ_ONCE(hold->task) == current && READ_ONCE(hold->count) ? hold : NULL;
}

static void check(const struct hold *hold, const unsigned long *frames, unsigned int count,
		  enum source source)
{
	for (unsigned int i = 0; i < hold->count && i + 1 < count; i++) {
		if (frames[i + 1] == hold->callers[i])
			continue;
		if (atomic_long_inc_return(&account[FAULTS]) == 1)
			snprintf(first_fault, sizeof(first_fault),
				 "%s %s: caller %u of %u is %lx, not %llx, after %lx",
				 current->comm, names[source], i, count, frames[i + 1],
				 hold->callers[i], frames[i]);
		return;
	}
	atomic_long_inc(&account[source]);
	atomic_long_inc(&account[count > hold->count ? WHOLE : CUT]);
}

/* With interrupts off a stack is seldom kept for its entry, so most of these are real walks. */
static void take(enum source source)
{
	struct hold *hold = own_hold();
	struct room *room;
	u64 start, end;

	guard(irqsave)();
	room = this_cpu_ptr(&rooms[!!in_nmi()]);
	if (room->busy)
		return;
	room->busy = true;
	start = local_clock();
	for (int walks = hold ? WALKS_IN_A_ROW : 1; walks; walks--) {
		unsigned int count = unwind_user_immediate(task_pt_regs(current), room->frames,
							   ARRAY_SIZE(room->frames));

		if (hold && count)
			check(hold, room->frames, count, source);
	}
	end = local_clock();
	__this_cpu_write(rest_until, end + (in_task() ? (end - start) / 2 : 2 * (end - start)));
	room->busy = false;
}

static bool is_resting(unsigned int cpu)
{
	return local_clock() < READ_ONCE(per_cpu(rest_until, cpu));
}

/* One to this CPU lands in the caller's locks. Another CPU takes it wherever it is. */
static void interrupt_some_cpu(void)
{
	unsigned int turns, cpu;

	guard(preempt_notrace)();
	turns = __this_cpu_inc_return(turn);
	cpu = cpumask_nth(turns / 4 % num_online_cpus(), cpu_online_mask);
	if (!(turns % 4) && !in_nmi() && cpu < nr_cpu_ids && !is_resting(cpu) &&
	    !xchg(per_cpu_ptr(&nmi_expected, cpu), 1))
		send_nmi(cpu);
}

static void take_if_held(enum source source)
{
	if (!own_hold() || ((source == LOCK || !in_task()) && is_resting(raw_smp_processor_id())))
		return;
	interrupt_some_cpu();
	/* An interrupt's stack is kept, and the rest of the entry would only reuse it. */
	if (in_nmi() || !in_hardirq() || !(jiffies % 256))
		take(source);
}

static int on_nmi(unsigned int type, struct pt_regs *regs)
{
	if (!this_cpu_xchg(nmi_expected, 0))
		return NMI_DONE;
	take(NMI);
	return NMI_HANDLED;
}

/* A probe may have fewer parameters than its tracepoint. */
static void on_switch(void *unused)
{
	take(SWITCH);
}

static void on_lock(void *unused)
{
	take_if_held(LOCK);
}

static void on_page_cache(void *unused)
{
	take_if_held(PAGE_CACHE);
}

static void on_mmap(void *unused)
{
	take_if_held(MMAP);
}

static void on_exit(void *unused)
{
	struct hold *hold = &holds[hash_ptr(current, HOLD_BITS)];

	if (READ_ONCE(hold->task) != current)
		return;
	WRITE_ONCE(hold->count, 0);
	/* Pairs with the cmpxchg() that takes it next. */
	smp_store_release(&hold->task, NULL);
}

static void on_syscall(void *unused, struct pt_regs *regs, long number)
{
	struct hold *hold = &holds[hash_ptr(current, HOLD_BITS)];
	unsigned long arguments[6];
	unsigned int count;

	if (number != HELD_CALL) {
		/* So that forged stacks are walked too. */
		if (!(this_cpu_inc_return(turn) % 8))
			take(LOCK);
		return;
	}
	on_exit(NULL);
	syscall_get_arguments(current, regs, arguments);
	count = umin(arguments[1], CHECKED_MAX_CALLERS);
	if (count && !cmpxchg(&hold->task, NULL, current) &&
	    !copy_from_user(hold->callers, (void __user *)arguments[0], count * sizeof(u64)))
		WRITE_ONCE(hold->count, count);
}

static struct hook hooks[] = {
	{ "sched_process_exit", on_exit },
	{ "sched_switch", on_switch },
	{ "contention_begin", on_lock },
#ifdef CONFIG_LOCKDEP
	{ "lock_release", on_lock },
#endif
	{ "mm_filemap_add_to_page_cache", on_page_cache },
	{ "mm_filemap_delete_from_page_cache", on_page_cache },
	{ "mm_filemap_fault", on_page_cache },
	{ "mm_lru_insertion", on_page_cache },
	{ "mmap_lock_acquire_returned", on_mmap },
	{ "mmap_lock_released", on_mmap },
	{ "ma_write", on_mmap },
	{ "vm_unmapped_area", on_mmap },
	{ "sys_enter", on_syscall },
	{}
};

static int account_show(struct seq_file *file, void *unused)
{
	for (int counter = 0; counter < COUNTERS; counter++)
		seq_printf(file, "%s %ld\n", names[counter], atomic_long_read(&account[counter]));
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(account);

static int __init interrupter_init(void)
{
	int error = register_nmi_handler(NMI_LOCAL, on_nmi, 0, KBUILD_MODNAME);

	if (error)
		return error;
	error = hooks_attach(hooks);
	if (error) {
		unregister_nmi_handler(NMI_LOCAL, KBUILD_MODNAME);
		return error;
	}
	directory = debugfs_create_dir(KBUILD_MODNAME, NULL);
	debugfs_create_file("account", 0400, directory, NULL, &account_fops);
	return 0;
}

static void __exit interrupter_exit(void)
{
	int cpu;

	debugfs_remove(directory);
	hooks_detach(hooks);
	for_each_possible_cpu(cpu) {
		while (READ_ONCE(per_cpu(nmi_expected, cpu)))
			cpu_relax();
	}
	unregister_nmi_handler(NMI_LOCAL, KBUILD_MODNAME);
}

module_init(interrupter_init);
module_exit(interrupter_exit);
MODULE_DESCRIPTION("Takes immediate user stacks in the worst places, and checks them");
MODULE_LICENSE("GPL");
