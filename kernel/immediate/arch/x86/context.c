// SPDX-License-Identifier: GPL-2.0

/* Whether the interrupted context allows a walk, and the switch to the walk's stack. */

#include <linux/sched/task_stack.h>
#include <asm/irq_stack.h>
#include <asm/tlbflush.h>

/* linux/nmi.h includes it only in some configurations. */
#include "asm/nmi.h"
#include "../../immediate.h"

/* The registers that this CPU's last NMI interrupted. Valid only on their own stack. */
static DEFINE_PER_CPU(struct pt_regs *, nmi_regs);

/* perf and tracepoints pass on the task's registers, but not what those interrupted. */
static int note_nmi(unsigned int type, struct pt_regs *regs)
{
	__this_cpu_write(nmi_regs, regs);
	return NMI_DONE;
}

/*
 * On the way in and out, the task's saved registers are partly its last entry's.
 * Code that has all of them saved is on the task's stack below them, or has come
 * from there to a stack in vmalloc space. The entry stacks are not in that.
 */
static bool interrupted_entry_code(void)
{
	struct pt_regs *regs = __this_cpu_read(nmi_regs);
	unsigned long base = (unsigned long)task_stack_page(current);

	if (current_stack_pointer - base < THREAD_SIZE ||
	    (unsigned long)regs - current_stack_pointer >= EXCEPTION_STKSZ || user_mode(regs))
		return false;
	if (regs->sp - base <= THREAD_SIZE)
		return regs->sp > (unsigned long)task_pt_regs(current);
	return !is_vmalloc_addr((void *)regs->sp);
}

bool unwind_arch_may_walk(struct pt_regs *regs)
{
	/* Other segments have bases, which Linux's own walk knows of. */
	if (regs->cs != __USER_CS && (regs->cs != __USER32_CS || regs->ss != __USER_DS))
		return false;
	if (in_nmi() && interrupted_entry_code())
		return false;
	return nmi_uaccess_okay();
}

void unwind_arch_walk_on(void *stack_end, struct unwind_at_once *request)
{
	void **words = stack_end;

	/* The old stack pointer is kept in the word below. */
	words[-1] = request;
	call_on_stack(&words[-2], unwind_rust_walk_at_once, "movq 8(%%rsp), %%rdi\n" ASM_CALL_ARG0);
}

int __init unwind_arch_init(void)
{
	return register_nmi_handler(NMI_LOCAL, note_nmi, NMI_FLAG_FIRST, "unwind_user");
}

void unwind_arch_exit(void)
{
	unregister_nmi_handler(NMI_LOCAL, "unwind_user");
}
