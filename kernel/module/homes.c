// SPDX-License-Identifier: GPL-2.0

/*
 * A home for each address space's rule cache, as a module cannot add a field to
 * mm_struct. A home pins its mm_struct, not the memory, so that the address is
 * not reused, and a worker frees it once the mm has no users. An MMU notifier
 * would tell of that at once, but would slow every unmapping down.
 */

#include <linux/hashtable.h>
#include <linux/sched/mm.h>
#include <linux/slab.h>
#include <linux/workqueue.h>

#include "homes.h"
#include "shim.h"

#define SWEEP_PERIOD		HZ
/* So that short processes leave few dead caches charged to their cgroup. */
#define HOMES_BETWEEN_SWEEPS	8

struct home {
	struct hlist_node by_mm;
	struct mm_struct *mm;
	u64 rules;
	struct list_head list;
};

static void sweep(struct work_struct *work);

/* Read under RCU. */
static DEFINE_HASHTABLE(homes_by_mm, 10);
static DEFINE_MUTEX(homes_mutex);
static LIST_HEAD(homes);
static unsigned int homes_made;
/* Unbound, to stay off isolated CPUs. Not deferrable: an idle CPU would keep dead caches. */
static DECLARE_DELAYED_WORK(sweeper, sweep);

/* The result outlasts the RCU section, as the current task is a user of the mm. */
static __always_inline struct home *find_home(struct mm_struct *mm)
{
	struct home *home;

	guard(rcu)();
	hash_for_each_possible_rcu(homes_by_mm, home, by_mm, (unsigned long)mm) {
		if (home->mm == mm)
			return home;
	}
	return NULL;
}

static noinline struct home *make_home(struct mm_struct *mm)
{
	struct home *new __free(kfree) = unwind_shim_alloc(sizeof(*new), true, false);
	struct home *known;

	if (!new)
		return NULL;
	*new = (struct home){ .mm = mm };

	guard(mutex)(&homes_mutex);
	known = find_home(mm);
	if (known)
		return known;
	mmgrab(mm);
	list_add(&new->list, &homes);
	hash_add_rcu(homes_by_mm, &new->by_mm, (unsigned long)mm);
	if (++homes_made % HOMES_BETWEEN_SWEEPS)
		queue_delayed_work(system_dfl_long_wq, &sweeper, SWEEP_PERIOD);
	else
		mod_delayed_work(system_dfl_long_wq, &sweeper, 0);
	return no_free_ptr(new);
}

u64 *ustack_shim_home(void)
{
	struct home *home = find_home(current->mm);

	return home ? &home->rules : NULL;
}

u64 *ustack_shim_new_home(void)
{
	struct home *home = make_home(current->mm);

	return home ? &home->rules : NULL;
}

static void free_homes(bool all)
{
	struct home *home, *next;
	LIST_HEAD(dead);

	scoped_guard(mutex, &homes_mutex) {
		list_for_each_entry_safe(home, next, &homes, list) {
			/* Pairs with the last mmput(), which follows the mm's last walk. */
			if (!all && atomic_read_acquire(&home->mm->mm_users))
				continue;
			hash_del_rcu(&home->by_mm);
			list_move(&home->list, &dead);
		}
		if (!list_empty(&homes))
			queue_delayed_work(system_dfl_long_wq, &sweeper, SWEEP_PERIOD);
	}
	if (list_empty(&dead))
		return;

	list_for_each_entry(home, &dead, list) {
		if (home->rules)
			unwind_rust_free_rules((void *)home->rules);
	}
	/* A new mm at the same address must not be matched by a reader that is still on its way. */
	synchronize_rcu();
	list_for_each_entry_safe(home, next, &dead, list) {
		mmdrop(home->mm);
		kfree(home);
	}
}

static void sweep(struct work_struct *work)
{
	free_homes(false);
}

void ustack_homes_exit(void)
{
	disable_delayed_work_sync(&sweeper);
	free_homes(true);
}
