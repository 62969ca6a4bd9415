// SPDX-License-Identifier: GPL-2.0

/* The registers and user memory of the current task. */

#include <linux/compat.h>
#include <linux/mm.h>
#include <linux/sched/task_stack.h>
#include <linux/uaccess.h>
#include <linux/uprobes.h>
#include <asm/extable_fixup_types.h>
#include <asm/unistd.h>
#include <asm/vdso.h>

#include "../../return_probes.h"
#include "../../shim.h"

/* access.rs writes such entries. */
static_assert(sizeof(struct exception_table_entry) == 12 && EX_TYPE_UACCESS == 3);

static void find_probes(struct unwind_shim_task *task, struct pt_regs *regs)
{
#ifdef CONFIG_UPROBES
	struct uprobe_task *utask = current->utask;

	task->has_probes = mm_flags_test(MMF_HAS_UPROBES, current->mm);
	if (likely(!utask))
		return;
	if (utask->active_uprobe)
		task->ip = utask->vaddr;
	task->at_function_start = is_uprobe_at_func_entry(regs);
	task->return_probe = uprobe_get_trampoline_vaddr();
	/* A child of fork() maps its trampoline in a task work that runs after ours. */
	if (task->return_probe == U64_MAX && utask->dup_xol_addr)
		task->return_probe = utask->dup_xol_addr;
#endif
}

bool unwind_shim_walk_begin(struct unwind_shim_task *task, struct pt_regs *regs)
{
	if (!regs)
		regs = task_pt_regs(current);
	if (!user_mode(regs))
		return false;

	task->regs = regs;
	task->ip = regs->ip;
	task->sp = regs->sp;
	task->fp = regs->bp;
	task->initial_sp = READ_ONCE(current->mm->start_stack);
	task->return_probe = U64_MAX;
	task->user_limit = TASK_SIZE_MAX;
	task->guards_user_memory = cpu_feature_enabled(X86_FEATURE_SMAP);
	task->wide = user_64bit_mode(regs);
	task->at_function_start = false;
	task->has_probes = false;
	task->in_system_call = (int)regs->orig_ax >= 0;
	find_probes(task, regs);
	pagefault_disable();
	return true;
}

void unwind_shim_registers(const struct pt_regs *r, struct unwind_shim_registers *out)
{
	*out = (struct unwind_shim_registers){{
		r->ax, r->dx, r->cx, r->bx, r->si, r->di, r->bp, r->sp,
		r->r8, r->r9, r->r10, r->r11, r->r12, r->r13, r->r14, r->r15,
	}};
}

bool unwind_shim_in_fork(void)
{
	enum { IA32_FORK = 2, IA32_CLONE = 120 };
	int number = task_pt_regs(current)->orig_ax;

	if (in_ia32_syscall())
		return number == IA32_FORK || number == IA32_CLONE || number == __NR_clone3;
	return number == __NR_fork || number == __NR_clone || number == __NR_clone3;
}

const void *unwind_shim_vdso(struct vm_area_struct *vma, size_t *size)
{
	const struct vdso_image *image = vma->vm_mm->context.vdso_image;

	if (!image || vma->vm_start != (unsigned long)vma->vm_mm->context.vdso)
		return NULL;
	*size = image->size;
	return image->data;
}

void unwind_shim_walk_end(void)
{
	pagefault_enable();
}

static __always_inline bool load(void __user *from, unsigned int size, u64 *value)
{
	switch (size) {
	case 1:
		unsafe_get_user(*value, (u8 __user *)from, fault);
		return true;
	case 2:
		unsafe_get_user(*value, (u16 __user *)from, fault);
		return true;
	case 4:
		unsafe_get_user(*value, (u32 __user *)from, fault);
		return true;
	case 8:
		unsafe_get_user(*value, (u64 __user *)from, fault);
		return true;
	}
fault:
	return false;
}

static __always_inline u64 peek(u64 address, unsigned int size)
{
	void __user *from = masked_user_access_begin((void __user *)address);
	u64 value;

	if (unlikely(!load(from, size, &value)))
		value = 0;
	user_access_end();
	return value;
}

static __always_inline struct unwind_shim_pair
pair(u64 address, u64 gap, unsigned int size)
{
	void __user *from = masked_user_access_begin((void __user *)address);
	struct unwind_shim_pair words;

	/* The guard page above user space is wider than the gap. */
	if (unlikely(!load(from, size, &words.lower) || !load(from + gap, size, &words.upper)))
		words = (struct unwind_shim_pair){};
	user_access_end();
	return words;
}

notrace u64 unwind_shim_peek64(u64 address)
{
	return peek(address, 8);
}

notrace u64 unwind_shim_peek32(u64 address)
{
	return peek(address, 4);
}

notrace struct unwind_shim_pair unwind_shim_pair64(u64 address, u64 gap)
{
	return pair(address, gap, 8);
}

notrace struct unwind_shim_pair unwind_shim_pair32(u64 address, u64 gap)
{
	return pair(address, gap, 4);
}

notrace bool unwind_shim_read(u64 address, u32 size, u64 *value)
{
	void __user *from = masked_user_access_begin((void __user *)address);
	u64 loaded = 0;
	bool done = load(from, size, &loaded);

	user_access_end();
	*value = loaded;
	return done;
}

/* The return address that a uretprobe took from @place, or 0. */
u64 unwind_shim_probed_return(u64 place)
{
#ifdef CONFIG_UPROBES
	struct return_probe probe = { current->utask ? current->utask->return_instances : NULL };

	for (int depth = 0; depth < MAX_URETPROBE_DEPTH && next_return_probe(&probe); depth++)
		if (probe.place == place)
			return probe.original;
#endif
	return 0;
}
