// SPDX-License-Identifier: GPL-2.0
/* Requests from the places where real tracers make them. One test uses these at a time. */
#include <linux/delay.h>
#include <linux/irq_work.h>
#include <linux/kdebug.h>
#include <linux/sched.h>
#include <linux/workqueue.h>
#include <asm/debugreg.h>

#include "../hooks.h"
#include "script.h"

/* The tracer that is to request, once, at the next such occasion. */
static struct tracer *for_nmi, *for_irq, *for_kthread, *for_scheduler, *for_worker, *for_exit;
static pid_t scheduler_tid, exit_tid;

static struct tracer *for_syscall;
static pid_t syscall_process;
static long syscall_number;

static struct task_struct *stepped_task;
static struct tracer *for_step;
static long steps_left;

static bool fire(struct tracer **armed)
{
	struct tracer *tracer = xchg(armed, NULL);

	if (tracer)
		request(tracer);
	return tracer;
}

static int on_nmi(unsigned int type, struct pt_regs *regs)
{
	return fire(&for_nmi) ? NMI_HANDLED : NMI_DONE;
}

int request_in_nmi(struct tracer *tracer, long unused)
{
	guard(preempt)();
	WRITE_ONCE(for_nmi, tracer);
	send_nmi(smp_processor_id());
	while (READ_ONCE(for_nmi))
		cpu_relax();
	return 0;
}

static void on_irq(struct irq_work *work)
{
	fire(&for_irq);
}

static struct irq_work irq = IRQ_WORK_INIT_HARD(on_irq);

int request_in_irq(struct tracer *tracer, long unused)
{
	guard(preempt)();
	WRITE_ONCE(for_irq, tracer);
	irq_work_queue(&irq);
	while (READ_ONCE(for_irq))
		cpu_relax();
	return 0;
}

static void on_kthread(struct work_struct *work)
{
	fire(&for_kthread);
}

static DECLARE_WORK(kthread, on_kthread);

int request_in_kthread(struct tracer *tracer, long unused)
{
	WRITE_ONCE(for_kthread, tracer);
	schedule_work(&kthread);
	flush_work(&kthread);
	return 0;
}

/* Runs under the run queue's lock. */
static void on_switch(void *unused, bool preempt, struct task_struct *prev,
		      struct task_struct *next, unsigned int prev_state)
{
	if (prev->pid == READ_ONCE(scheduler_tid))
		fire(&for_scheduler);
	if (prev->flags & PF_USER_WORKER)
		fire(&for_worker);
}

int request_in_scheduler(struct tracer *tracer, long unused)
{
	WRITE_ONCE(scheduler_tid, current->pid);
	WRITE_ONCE(for_scheduler, tracer);
	while (READ_ONCE(for_scheduler))
		fsleep(1000);
	return 0;
}

int request_in_worker(struct tracer *tracer, long unused)
{
	WRITE_ONCE(for_worker, tracer);
	return 0;
}

static void on_exit(void *unused, struct task_struct *task, bool group_dead)
{
	if (task->pid == READ_ONCE(exit_tid))
		fire(&for_exit);
}

int request_in_exit(struct tracer *tracer, long unused)
{
	WRITE_ONCE(exit_tid, current->pid);
	WRITE_ONCE(for_exit, tracer);
	return 0;
}

static void on_syscall(void *unused, struct pt_regs *regs, long number)
{
	/* Pairs with the store in request_in_syscall(). */
	struct tracer *tracer = smp_load_acquire(&for_syscall);

	if (tracer && current->tgid == syscall_process && number == syscall_number)
		request(tracer);
}

int request_in_syscall(struct tracer *tracer, long number)
{
	syscall_process = current->tgid;
	syscall_number = number;
	/* Pairs with the load in on_syscall(). */
	smp_store_release(&for_syscall, tracer);
	return 0;
}

static int on_debug_trap(struct notifier_block *block, unsigned long kind, void *data)
{
	struct die_args *trap = data;

	if (kind != DIE_DEBUG || current != READ_ONCE(stepped_task) || user_mode(trap->regs))
		return NOTIFY_DONE;
	if (steps_left-- == 0) {
		trap->regs->flags &= ~X86_EFLAGS_TF;
		request_in_nmi(for_step, 0);
	}
	return NOTIFY_STOP;
}

static struct notifier_block debug_trap = { .notifier_call = on_debug_trap };

static __always_inline void set_trap_flag(bool on)
{
	unsigned long flags = native_save_fl() & ~X86_EFLAGS_TF;

	asm volatile("push %0; popf" : : "r"(on ? flags | X86_EFLAGS_TF : flags) : "memory", "cc");
}

/*
 * Single-steps the request of @outer, and after that many instructions takes an NMI in which
 * @inner requests. If the request is over by then, there is no NMI.
 */
int request_with_nmi_inside(struct tracer *outer, struct tracer *inner, long instructions)
{
	u64 cookie;
	int result;

	for_step = inner;
	steps_left = instructions;
	WRITE_ONCE(stepped_task, current);
	set_trap_flag(true);
	result = unwind_deferred_request(&outer->work, &cookie);
	set_trap_flag(false);
	WRITE_ONCE(stepped_task, NULL);
	log_event("request", outer, result, cookie, NULL);
	return 0;
}

static struct hook hooks[] = {
	{ "sched_switch", on_switch },
	{ "sched_process_exit", on_exit },
	{ "sys_enter", on_syscall },
	{}
};

int contexts_init(void)
{
	int error = hooks_attach(hooks);

	if (error)
		return error;
	error = register_nmi_handler(NMI_LOCAL, on_nmi, 0, KBUILD_MODNAME);
	if (error) {
		hooks_detach(hooks);
		return error;
	}
	register_die_notifier(&debug_trap);
	return 0;
}

void contexts_exit(void)
{
	unregister_die_notifier(&debug_trap);
	unregister_nmi_handler(NMI_LOCAL, KBUILD_MODNAME);
	hooks_detach(hooks);
	irq_work_sync(&irq);
}
