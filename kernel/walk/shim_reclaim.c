// SPDX-License-Identifier: GPL-2.0

/* Gives back the memory of grown rule caches, when the machine or their cgroup is short of it. */

#include <linux/list_lru.h>
#include <linux/shrinker.h>
#include <linux/slab.h>

#include "shim.h"

#ifndef LIST_LRU_LOCK_PARAMETER
#define LIST_LRU_LOCK_PARAMETER
#endif

/* Stands for a cache on the list of the cgroup that it first grew in. */
struct unwind_shim_owner {
	struct list_head lru;
	const void *rules;
};

static struct list_lru grown;
static struct shrinker *shrinker;
static struct kmem_cache *owners;

struct unwind_shim_owner *unwind_shim_new_owner(const void *rules)
{
	/* Pairs with the release in unwind_reclaim_init(). */
	struct kmem_cache *cache = smp_load_acquire(&owners);
	struct unwind_shim_owner *owner;

	if (!cache)
		return NULL;
	owner = kmem_cache_alloc_lru(cache, &grown, GFP_KERNEL | __GFP_NOWARN | __GFP_NORETRY);
	if (owner) {
		INIT_LIST_HEAD(&owner->lru);
		owner->rules = rules;
	}
	return owner;
}

void unwind_shim_offer(struct unwind_shim_owner *owner)
{
	if (owner)
		list_lru_add_obj(&grown, &owner->lru);
}

void unwind_shim_free_owner(struct unwind_shim_owner *owner)
{
	if (!owner)
		return;
	/* It takes the lock that empty() runs under. */
	list_lru_del_obj(&grown, &owner->lru);
	kmem_cache_free(owners, owner);
}

static enum lru_status empty(struct list_head *item, struct list_lru_one *list,
			     LIST_LRU_LOCK_PARAMETER void *unused)
{
	/* A spinlock does not do that on PREEMPT_RT. */
	guard(preempt)();
	if (!unwind_rust_empty_rules(container_of(item, struct unwind_shim_owner, lru)->rules))
		return LRU_ROTATE;
	list_lru_isolate(list, item);
	return LRU_REMOVED;
}

static unsigned long count_caches(struct shrinker *unused, struct shrink_control *control)
{
	return list_lru_shrink_count(&grown, control) * unwind_rust_rules_weight() ?: SHRINK_EMPTY;
}

static unsigned long scan_caches(struct shrinker *unused, struct shrink_control *control)
{
	u32 weight = unwind_rust_rules_weight();

	control->nr_to_scan = DIV_ROUND_UP(control->nr_to_scan, weight);
	return list_lru_shrink_walk(&grown, control, empty, NULL) * weight;
}

int __init unwind_reclaim_init(void)
{
	struct kmem_cache *cache;

	shrinker = shrinker_alloc(SHRINKER_MEMCG_AWARE | SHRINKER_NUMA_AWARE, "unwind_user");
	if (!shrinker)
		return -ENOMEM;
	if (list_lru_init_memcg(&grown, shrinker))
		goto free_shrinker;
	cache = KMEM_CACHE(unwind_shim_owner, SLAB_ACCOUNT);
	if (!cache)
		goto destroy_list;
	shrinker->count_objects = count_caches;
	shrinker->scan_objects = scan_caches;
	shrinker->batch = unwind_rust_rules_weight();
	shrinker_register(shrinker);
	/* In the built-in form, walks can be running already. */
	smp_store_release(&owners, cache);
	return 0;
destroy_list:
	list_lru_destroy(&grown);
free_shrinker:
	shrinker_free(shrinker);
	return -ENOMEM;
}

/* After the last cache has been freed. */
void unwind_reclaim_exit(void)
{
	shrinker_free(shrinker);
	list_lru_destroy(&grown);
	kmem_cache_destroy(owners);
}
