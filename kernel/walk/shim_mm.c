// SPDX-License-Identifier: GPL-2.0

/* The current task and its mappings. */

#include <linux/mm.h>
#include <linux/pagemap.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/userfaultfd_k.h>
#include <linux/vmalloc.h>

#include "mapping_changes.h"
#include "shim.h"

struct unwind_shim_fate unwind_shim_fate(void)
{
	struct task_struct *execing = READ_ONCE(current->signal->group_exec_task);

	return (struct unwind_shim_fate){
		.exiting = current->flags & PF_EXITING,
		.killed = fatal_signal_pending(current),
		.group_exiting = READ_ONCE(current->signal->flags) & SIGNAL_GROUP_EXIT,
		.other_thread_execs = execing && execing != current,
		.worker = current->flags & PF_KTHREAD,
		.alone_in_mm = atomic_read(&current->mm->mm_users) == 1,
	};
}

u64 unwind_shim_milliseconds(void)
{
	u64 now = get_jiffies_64();

	/* Each walk asks, and that function is not inline. */
	return MSEC_PER_SEC % HZ ? jiffies64_to_msecs(now) : now * (MSEC_PER_SEC / HZ);
}

struct unwind_shim_clock unwind_shim_clock(void)
{
	struct unwind_shim_clock clock = { .code_changes = U64_MAX };

#ifdef CONFIG_PER_VMA_LOCK
	clock.code_changes = code_changes(current->mm);
#endif
	clock.milliseconds = unwind_shim_milliseconds();
	return clock;
}

/* The kernel crate has neither of the two flags. */
void *unwind_shim_alloc(size_t size, bool try_hard, bool by_page)
{
	gfp_t gfp = GFP_KERNEL_ACCOUNT | __GFP_NOWARN |
		    (try_hard ? __GFP_RETRY_MAYFAIL : __GFP_NORETRY);

	return by_page ? __vmalloc(size, gfp) : kvmalloc(size, gfp);
}

void unwind_shim_free(void *memory)
{
	kvfree(memory);
}

notrace void unwind_shim_preempt_disable(void)
{
	preempt_disable_notrace();
}

notrace void unwind_shim_preempt_enable(void)
{
	preempt_enable_notrace();
}

/* The kernel crate's guard cannot be taken killably, nor be handed to a fault. */
bool unwind_shim_lock_mm(bool sleep)
{
	return sleep ? !mmap_read_lock_killable(current->mm) : mmap_read_trylock(current->mm);
}

void unwind_shim_unlock_mm(void)
{
	mmap_read_unlock(current->mm);
}

struct vm_area_struct *unwind_shim_vma_from(u64 address)
{
	return find_vma(current->mm, address);
}

void unwind_shim_describe_vma(struct vm_area_struct *vma, struct unwind_shim_vma *out)
{
	const struct vm_operations_struct *ops = vma->vm_ops;

	*out = (struct unwind_shim_vma){
		.start = vma->vm_start,
		.end = vma->vm_end,
		.offset = vma->vm_file ? (u64)vma->vm_pgoff << PAGE_SHIFT : 0,
		.file = vma->vm_file,
		.readable = vma->vm_flags & VM_READ,
		.executable = vma->vm_flags & VM_EXEC,
		.anonymous = vma_is_anonymous(vma),
		.device = vma->vm_flags & (VM_IO | VM_PFNMAP),
		.userfault = userfaultfd_armed(vma),
		.generic_fault = ops && ops->fault == filemap_fault,
	};
	if (!vma->vm_file && ops) {
		out->name = ops->name ? ops->name(vma) : NULL;
		out->vdso = unwind_shim_vdso(vma, &out->vdso_size);
	}
}

bool unwind_shim_is_hole(struct vm_area_struct *vma, u64 address)
{
	return vma->vm_file &&
	       !xa_load(&vma->vm_file->f_mapping->i_pages, linear_page_index(vma, address));
}

/* Unless it has been @tried, a fault that must wait drops the lock first, and then fails. */
bool unwind_shim_fault_in_and_unlock(struct vm_area_struct *vma, u64 address, bool tried)
{
	unsigned int flags = FAULT_FLAG_KILLABLE | FAULT_FLAG_ALLOW_RETRY |
			     (tried ? FAULT_FLAG_TRIED : 0);
	vm_fault_t result = handle_mm_fault(vma, address, flags, NULL);

	if (!(result & (VM_FAULT_RETRY | VM_FAULT_COMPLETED)))
		mmap_read_unlock(current->mm);
	return !(result & (VM_FAULT_RETRY | VM_FAULT_ERROR));
}
