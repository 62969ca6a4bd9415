// SPDX-License-Identifier: GPL-2.0

/*
 * Mappings and folios for a walk that may have interrupted whoever is changing
 * them. Each is tried once. Documentation/trace/user-unwind.rst has the rules.
 */

#include <linux/magic.h>
#include <linux/mm.h>
#include <linux/pagemap.h>
#include <linux/uaccess.h>

#include "mapping_changes.h"
#include "page_cache.h"
#include "shim.h"

/* Where the tree of mappings has an address. */
struct finding {
	struct mm_struct *mm;
	unsigned int changes;
	struct maple_node *leaf;
	void __rcu **slot;
	struct vm_area_struct *vma;
	unsigned long start;
};

static bool is_dead(struct maple_node *node)
{
	/* After the reads that this vouches for. Pairs with mte_set_node_dead(). */
	smp_rmb();
	return ((unsigned long)READ_ONCE(node->parent) & ~MAPLE_NODE_MASK) == (unsigned long)node;
}

/* The tree's own readers start again at a dead node, until its writer moves on. */
static bool descend(struct finding *found, unsigned long address)
{
	void *entry = rcu_dereference(found->mm->mm_mt.ma_root);

	found->start = 0;
	if (!xa_is_node(entry))
		return false;
	for (int depth = 0; depth < MAPLE_HEIGHT_MAX; depth++) {
		struct maple_node *node = (void *)((unsigned long)entry & ~MAPLE_NODE_MASK);
		int type = ((unsigned long)entry >> MAPLE_NODE_TYPE_SHIFT) & MAPLE_NODE_TYPE_MASK;
		bool is_leaf = type == maple_leaf_64;
		unsigned long *pivots = is_leaf ? node->mr64.pivot : node->ma64.pivot;
		int last = (is_leaf ? MAPLE_RANGE64_SLOTS : MAPLE_ARANGE64_SLOTS) - 1;
		int index = 0;

		if (!is_leaf && type != maple_arange_64)
			return false;
		while (index < last && READ_ONCE(pivots[index]) < address)
			index++;
		if (index)
			found->start = READ_ONCE(pivots[index - 1]) + 1;
		found->slot = is_leaf ? &node->mr64.slot[index] : &node->ma64.slot[index];
		entry = rcu_dereference(*found->slot);
		if (is_dead(node))
			return false;
		/* A leaf's last slot may hold counts, and a reserved one a mark. */
		if ((unsigned long)entry < SZ_64K && (entry || !is_leaf))
			return false;
		if (is_leaf) {
			found->leaf = node;
			found->vma = entry;
			return true;
		}
	}
	return false;
}

#ifdef CONFIG_PER_VMA_LOCK
/* fork() locks every VMA, and changes none. */
static bool is_held_by_own_fork(struct mm_struct *mm)
{
#ifdef CONFIG_PREEMPT_RT
	return false;
#else
	/* Bit 0 marks a reader, and bit 1 is a hint for waiters. */
	unsigned long owner = atomic_long_read(&mm->mmap_lock.owner) & ~BIT(1);

	return owner == (unsigned long)current && unwind_shim_in_fork();
#endif
}

static bool begin(struct finding *found)
{
	found->changes = mapping_changes(found->mm);
	return true;
}

/*
 * Whether the VMA has been in its place, unchanged, since begin(). A writer locks
 * one before changing it and until the count moves. A freed one can be reused at
 * once, and then shows any lock, but it has left its slot before.
 */
static bool is_steady(struct finding *found)
{
	/* After the reads that this vouches for. Pairs with vma_start_write(). */
	smp_rmb();
	if (READ_ONCE(found->vma->vm_lock_seq) == found->changes && !is_held_by_own_fork(found->mm))
		return false;
	/* The slot vouches for the lock in turn. */
	smp_rmb();
	return rcu_access_pointer(*found->slot) == found->vma && !is_dead(found->leaf) &&
	       mapping_changes(found->mm) == found->changes;
}
#else
/* On one CPU nothing changes under a walk. On several, VMAs are not freed by RCU. */
static bool begin(struct finding *found)
{
	return !IS_ENABLED(CONFIG_SMP) && irqs_disabled() &&
	       !rwsem_is_locked(&found->mm->mmap_lock);
}

static bool is_steady(struct finding *found)
{
	return true;
}
#endif

/* XFS does so in its own destroy_inode(). */
static bool frees_inodes_by_rcu(struct super_block *sb)
{
	return !sb->s_op->destroy_inode || sb->s_op->free_inode || sb->s_magic == XFS_SUPER_MAGIC;
}

/*
 * A file can be freed at any moment, and so can the inodes of a few file systems.
 * So each pointer is read as from freed memory, and vouched for before it is used.
 */
static bool glimpse_file(struct finding *found, struct file *file, struct unwind_shim_file *out)
{
	struct address_space *mapping;
	struct super_block *sb;
	struct inode *inode;
	unsigned int mode;

	__get_kernel_nofault(&inode, &file->f_inode, unsigned long, gone);
	__get_kernel_nofault(&mapping, &file->f_mapping, unsigned long, gone);
	__get_kernel_nofault(&mode, &file->f_mode, unsigned int, gone);
	if (!is_steady(found))
		return false;
	__get_kernel_nofault(&sb, &inode->i_sb, unsigned long, gone);
	if (!is_steady(found) || !frees_inodes_by_rcu(sb))
		return false;
	unwind_shim_describe_inode(inode, &inode->i_data, out);
	/* Another's page cache need not last as long as this inode. */
	out->readable &= mapping == &inode->i_data && (mode & (__force unsigned int)FMODE_READ);
	return true;
gone:
	return false;
}

bool unwind_shim_glimpse(u64 address, struct unwind_shim_glimpse *out)
{
	struct finding found = { .mm = current->mm };
	struct vm_area_struct copy;

	if (!begin(&found) || !descend(&found, address))
		return false;
	out->found = found.vma;
	out->vma.start = found.start;
	if (!found.vma)
		return true;
	/* is_steady() tells whether a writer was at work. */
	data_race(memcpy(&copy, found.vma, sizeof(copy)));
	if (!is_steady(&found) || copy.vm_mm != found.mm ||
	    address < copy.vm_start || address >= copy.vm_end)
		return false;
	unwind_shim_describe_vma(&copy, &out->vma);
	return !copy.vm_file || glimpse_file(&found, copy.vm_file, &out->file);
}

u64 unwind_shim_hole_start(u64 address)
{
	struct finding found = { .mm = current->mm };

	guard(rcu)();
	return descend(&found, address) && !found.vma ? found.start : address;
}

bool unwind_shim_try_folio(struct address_space *pages, u64 offset, struct unwind_shim_folio *out)
{
	struct folio *folio;

	if (!unwind_shim_can_give_back_folio())
		return false;
	folio = try_get_cached(pages, offset, out);
	if (!folio)
		return false;
	if (!out->size) {
		unwind_shim_give_back_folio(folio);
		return false;
	}
	/* All that reclaim can be told without the LRU lock. */
	if (!folio_test_referenced(folio))
		folio_set_referenced(folio);
	return true;
}
