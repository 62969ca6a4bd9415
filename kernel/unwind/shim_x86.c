// SPDX-License-Identifier: GPL-2.0

/* The registers and user memory of the current task, for the Rust unwinder. */

#include <linux/sched/task_stack.h>
#include <linux/uaccess.h>
#include <linux/uprobes.h>

#include "shim.h"

bool unwind_shim_walk_begin(struct unwind_shim_task *task)
{
	struct pt_regs *regs = task_pt_regs(current);

	if (!user_mode(regs))
		return false;

	task->regs = regs;
	task->ip = instruction_pointer(regs);
	task->return_probe = ULONG_MAX;
	task->wide = user_64bit_mode(regs);
	task->at_entry = false;
#ifdef CONFIG_UPROBES
	if (current->utask) {
		task->ip = uprobe_get_trap_addr(regs);
		task->at_entry = unwind_user_at_function_start(regs);
		task->return_probe = uprobe_get_trampoline_vaddr();
		/* A child of fork() maps its trampoline in a task work that runs after ours. */
		if (task->return_probe == ULONG_MAX && current->utask->dup_xol_addr)
			task->return_probe = current->utask->dup_xol_addr;
	}
#endif
	pagefault_disable();
	return true;
}

void unwind_shim_walk_end(void)
{
	pagefault_enable();
}

static __always_inline bool load(void __user *from, unsigned int size, unsigned long *value)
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

static __always_inline unsigned long peek(unsigned long address, unsigned int size)
{
	void __user *from = masked_user_access_begin((void __user *)address);
	unsigned long value;

	if (unlikely(!load(from, size, &value)))
		value = 0;
	user_access_end();
	return value;
}

static __always_inline struct unwind_shim_pair
pair(unsigned long address, unsigned long gap, unsigned int size)
{
	void __user *from = masked_user_access_begin((void __user *)address);
	struct unwind_shim_pair words;

	/* The guard page above user space is wider than the gap. */
	if (unlikely(!load(from, size, &words.lower) || !load(from + gap, size, &words.upper)))
		words = (struct unwind_shim_pair){};
	user_access_end();
	return words;
}

notrace unsigned long unwind_shim_peek64(unsigned long address)
{
	return peek(address, 8);
}

notrace unsigned long unwind_shim_peek32(unsigned long address)
{
	return peek(address, 4);
}

notrace struct unwind_shim_pair unwind_shim_pair64(unsigned long address, unsigned long gap)
{
	return pair(address, gap, 8);
}

notrace struct unwind_shim_pair unwind_shim_pair32(unsigned long address, unsigned long gap)
{
	return pair(address, gap, 4);
}

notrace bool unwind_shim_read(unsigned long address, unsigned int size, u64 *value)
{
	void __user *from = masked_user_access_begin((void __user *)address);
	unsigned long loaded = 0;
	bool done = load(from, size, &loaded);

	user_access_end();
	*value = loaded;
	return done;
}

/* The return address that a uretprobe took from @slot, or 0. */
unsigned long unwind_shim_probed_return(unsigned long slot)
{
#ifdef CONFIG_UPROBES
	struct return_instance *ri = current->utask ? current->utask->return_instances : NULL;

	/* The list is at most MAX_URETPROBE_DEPTH long. */
	for (; ri; ri = ri->next)
		if (ri->stack == slot)
			return ri->orig_ret_vaddr;
#endif
	return 0;
}
