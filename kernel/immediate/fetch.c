// SPDX-License-Identifier: GPL-2.0

/*
 * Has a worker get what an immediate walk lacked. Task work would stall the traced
 * program, would not run while it is blocked, and cannot be cancelled by a module.
 */

#include <linux/cgroup.h>
#include <linux/delay.h>
#include <linux/hash.h>
#include <linux/irq_work.h>
#include <linux/kthread.h>
#include <linux/memcontrol.h>
#include <linux/sched/mm.h>
#include <linux/sched/task.h>
#include <linux/workqueue.h>

#include "../stats/stats.h"
#include "immediate.h"

#define FETCH_BITS	6
/* After a fetch that got nothing, or each event of a busy tracer would start another. */
#define PAUSE_MS	100

/* An address space has one at a time. What is dropped, the next walk asks for again. */
struct fetch {
	struct mm_struct *mm;	/* NULL while this is free */
	struct task_struct *task;
	struct pt_regs regs;
	struct unwind_shim_want want;
	struct irq_work to_worker;
	struct work_struct work;
};

static struct fetch fetches[BIT(FETCH_BITS)];
static struct workqueue_struct *workers;

static void charge_reads_to(struct task_struct *task)
{
#ifdef CONFIG_BLK_CGROUP
	struct cgroup_subsys_state *css = task ? task_get_css(task, io_cgrp_id) : NULL;

	kthread_associate_blkcg(css);
	if (css)
		css_put(css);
#endif
}

static bool fetch_as_the_task(struct fetch *fetch)
{
	struct mem_cgroup *charged, *own;
	bool got;

	if (!mmget_not_zero(fetch->mm))
		return true;
	charged = get_mem_cgroup_from_mm(fetch->mm);
	own = set_active_memcg(charged);
	charge_reads_to(fetch->task);
	kthread_use_mm(fetch->mm);
	got = unwind_rust_fetch(fetch->task, &fetch->regs, &fetch->want);
	kthread_unuse_mm(fetch->mm);
	charge_reads_to(NULL);
	set_active_memcg(own);
	mem_cgroup_put(charged);
	mmput(fetch->mm);
	unwind_count_fetch();
	return got;
}

static void run(struct work_struct *work)
{
	struct fetch *fetch = container_of(work, struct fetch, work);
	bool got = fetch_as_the_task(fetch);

	put_task_struct(fetch->task);
	mmdrop(fetch->mm);
	if (!got)
		schedule_timeout_idle(msecs_to_jiffies(PAUSE_MS));
	/* Pairs with the cmpxchg() that takes it next. */
	smp_store_release(&fetch->mm, NULL);
}

static void wake_worker(struct irq_work *work)
{
	queue_work(workers, &container_of(work, struct fetch, to_worker)->work);
}

/* Any context with preemption off. */
void unwind_fetch(const struct unwind_at_once *request)
{
	struct mm_struct *mm = current->mm;
	struct fetch *fetch = &fetches[hash_ptr(mm, FETCH_BITS)];

	if (READ_ONCE(fetch->mm) || cmpxchg(&fetch->mm, NULL, mm))
		return;
	mmgrab(mm);
	fetch->task = get_task_struct(current);
	fetch->regs = *request->regs;
	fetch->want = request->want;
	irq_work_queue(&fetch->to_worker);
}

int __init unwind_fetch_init(void)
{
	for (int i = 0; i < ARRAY_SIZE(fetches); i++) {
		init_irq_work(&fetches[i].to_worker, wake_worker);
		INIT_WORK(&fetches[i].work, run);
	}
	workers = alloc_workqueue("unwind_user", WQ_UNBOUND, 0);
	return workers ? 0 : -ENOMEM;
}

void unwind_fetch_exit(void)
{
	for (int i = 0; i < ARRAY_SIZE(fetches); i++)
		irq_work_sync(&fetches[i].to_worker);
	destroy_workqueue(workers);
}
