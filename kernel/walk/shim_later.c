// SPDX-License-Identifier: GPL-2.0

/* What a walk that may not wait cannot let go of by itself. */

#include <linux/irq_work.h>
#include <linux/llist.h>
#include <linux/mm.h>
#include <linux/slab.h>
#include <linux/workqueue.h>

#include "shim.h"

/*
 * No folio is taken while one waits here. So this is room for all that two
 * nested walks hold, which is at most eight each.
 */
#define LATE_FOLIOS 16

struct late {
	struct irq_work work;
	atomic_t waiting;
	struct folio *folios[LATE_FOLIOS];
};

static LLIST_HEAD(unwanted);

static void free_unwanted(struct work_struct *work)
{
	struct llist_node *all = llist_del_all(&unwanted), *memory, *next;

	synchronize_rcu();
	llist_for_each_safe(memory, next, all)
		kvfree(memory);
}

static DECLARE_WORK(freeing, free_unwanted);

static void let_go(struct irq_work *work)
{
	struct late *late = container_of(work, struct late, work);

	for (int i = 0; i < LATE_FOLIOS; i++) {
		struct folio *folio = xchg(&late->folios[i], NULL);

		if (folio) {
			folio_put(folio);
			atomic_dec(&late->waiting);
		}
	}
	if (!llist_empty(&unwanted))
		schedule_work(&freeing);
}

static DEFINE_PER_CPU(struct late, lates);

static void let_go_later(struct late *late)
{
	/* Not an initialiser: Linux 6.12 relocates nothing in a module's per-CPU data. */
	WRITE_ONCE(late->work.func, let_go);
	irq_work_queue(&late->work);
}

void unwind_shim_free_later(void *memory)
{
	guard(preempt_notrace)();
	llist_add(memory, &unwanted);
	let_go_later(this_cpu_ptr(&lates));
}

bool unwind_shim_can_give_back_folio(void)
{
	return !atomic_read(this_cpu_ptr(&lates.waiting));
}

/* The last reference takes the LRU lock and the allocator's, so it is left for later. */
void unwind_shim_give_back_folio(struct folio *folio)
{
	struct late *late = this_cpu_ptr(&lates);

	if (likely(atomic_add_unless(&folio->_refcount, -1, 1)))
		return;
	atomic_inc(&late->waiting);
	for (int i = 0; i < LATE_FOLIOS; i++) {
		if (!cmpxchg(&late->folios[i], NULL, folio))
			break;
	}
	let_go_later(late);
}

void unwind_shim_finish_later(void)
{
	int cpu;

	for_each_possible_cpu(cpu)
		irq_work_sync(per_cpu_ptr(&lates.work, cpu));
	flush_work(&freeing);
}
