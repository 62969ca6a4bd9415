// SPDX-License-Identifier: GPL-2.0

/* What the kernel crate gives the built-in form, and what Linux does not export. */

#include <linux/delay.h>
#include <linux/file.h>
#include <linux/mm.h>
#include <linux/sched/task_stack.h>
#include <linux/uaccess.h>

#include "../walk/return_probes.h"
#include "shim.h"

struct vm_area_struct *ustack_shim_lock_vma(u64 address)
{
	return HAS_DEFERRAL ? lock_vma_under_rcu(current->mm, address) : NULL;
}

void ustack_shim_unlock_vma(struct vm_area_struct *vma)
{
	if (HAS_DEFERRAL)
		vma_end_read(vma);
}

void ustack_shim_get_file(struct file *file)
{
	get_file(file);
}

void ustack_shim_put_file(struct file *file)
{
	fput(file);
}

void ustack_shim_sleep(u32 microseconds)
{
	fsleep(microseconds);
}

/* It checks that first of all. Either page can be absent, but seldom both. */
bool ustack_uaccess_okay(void)
{
	struct pt_regs *regs = task_pt_regs(current);
	char byte;

	return !copy_from_user_nmi(&byte, (void __user *)user_stack_pointer(regs), 1) ||
	       !copy_from_user_nmi(&byte, (void __user *)instruction_pointer(regs), 1);
}

#ifdef CONFIG_UPROBES
/* How many return probes are tried. One that was jumped over may have lost its place. */
#define PROBES_TO_TRY 4

static bool is_trampoline(unsigned long address)
{
	struct unwind_shim_glimpse seen;

	return PAGE_ALIGNED(address) && unwind_shim_glimpse(address, &seen) && seen.found &&
	       seen.vma.start == address && seen.vma.name && !strcmp(seen.vma.name, "[uprobes]");
}

/* Linux tries the last page first. Elsewhere, a task that is in it or returns to it shows it. */
static unsigned long find_trampoline(void)
{
	struct return_probe probe = { current->utask->return_instances };
	struct pt_regs *regs = task_pt_regs(current);
	unsigned long address = instruction_pointer(regs) & PAGE_MASK;

	if (is_trampoline(TASK_SIZE - PAGE_SIZE))
		return TASK_SIZE - PAGE_SIZE;
	for (int tries = 0; !is_trampoline(address); tries++) {
		if (tries == PROBES_TO_TRY || !next_return_probe(&probe))
			return ULONG_MAX;
		address = user_64bit_mode(regs) ? unwind_shim_peek64(probe.place) :
						  unwind_shim_peek32(probe.place);
	}
	return address;
}

unsigned long ustack_trampoline_vaddr(void)
{
	unsigned long address;

	if (!READ_ONCE(current->mm->uprobes_state.xol_area))
		return ULONG_MAX;
	guard(rcu)();
	pagefault_disable();
	address = find_trampoline();
	pagefault_enable();
	return address;
}
#endif
