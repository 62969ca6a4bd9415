// SPDX-License-Identifier: GPL-2.0
/*
 * Tracers that do what a script says, through the C API alone.
 *
 * One write to <debugfs>/ustack_test/run is one script, and so one kernel entry. It is a list
 * of "VERB [TRACER [NUMBER]]" with ";" between them. What happened is in the file "log".
 */
#include <linux/debugfs.h>
#include <linux/module.h>
#include <linux/sched.h>
#include <linux/slab.h>
#include <linux/task_work.h>
#include <linux/wait.h>

#include "script.h"

#define MAX_DIRECT_FRAMES 64

static struct tracer tracers[TRACERS];
static struct tracer *nmi_tracer = tracers;
static DECLARE_WAIT_QUEUE_HEAD(released);
static struct dentry *directory;

int tracer_number(const struct tracer *tracer)
{
	return tracer - tracers;
}

static const char *context_name(void)
{
	if (in_nmi())
		return "nmi-request";
	if (in_hardirq())
		return "irq-request";
	return irqs_disabled() ? "atomic-request" : "request";
}

void request(struct tracer *tracer)
{
	u64 cookie = U64_MAX;
	int result = unwind_deferred_request(&tracer->work, &cookie);

	log_event(context_name(), tracer, result, cookie, NULL);
}

static void stack_ready(struct unwind_work *work, struct unwind_stacktrace *trace, u64 cookie)
{
	struct tracer *tracer = container_of(work, struct tracer, work);
	bool held = READ_ONCE(tracer->held);

	log_event("callback", tracer, 0, cookie, trace);
	if (!held)
		return;
	wait_event_killable(released, !READ_ONCE(tracer->held));
	log_event("released", tracer, 0, cookie, trace);
}

static int do_register(struct tracer *tracer, long unused)
{
	int result = unwind_deferred_init(&tracer->work, stack_ready);

	tracer->registered |= !result;
	log_event("register", tracer, result, 0, NULL);
	return 0;
}

static int do_cancel(struct tracer *tracer, long unused)
{
	unwind_deferred_cancel(&tracer->work);
	tracer->registered = false;
	log_event("cancel", tracer, 0, 0, NULL);
	return 0;
}

static int do_request(struct tracer *tracer, long unused)
{
	request(tracer);
	return 0;
}

static int do_nmi_tracer(struct tracer *tracer, long unused)
{
	nmi_tracer = tracer;
	return 0;
}

static int do_interrupted(struct tracer *tracer, long instructions)
{
	return request_with_nmi_inside(tracer, nmi_tracer, instructions);
}

static int do_hold(struct tracer *tracer, long hold)
{
	WRITE_ONCE(tracer->held, hold);
	wake_up_all(&released);
	return 0;
}

static int do_faultable(struct tracer *unused, long also_unused)
{
	struct unwind_stacktrace trace = {};
	int result = unwind_user_faultable(&trace);

	log_event("faultable", NULL, result, 0, &trace);
	return 0;
}

static int do_direct(struct tracer *unused, long limit)
{
	unsigned long frames[MAX_DIRECT_FRAMES];
	struct unwind_stacktrace trace = { .entries = frames };
	int result;

	if (limit > MAX_DIRECT_FRAMES)
		return -EINVAL;
	result = unwind_user(&trace, limit);
	log_event("direct", NULL, result, 0, &trace);
	return 0;
}

/* Changes what a new walk would find. The caller has put that many nops after its system call. */
static int do_skip(struct tracer *unused, long bytes)
{
	task_pt_regs(current)->ip += bytes;
	return 0;
}

/* Fails the task's nth allocation from now, or none for 0. Logs what was left of the last count. */
static int do_fail(struct tracer *unused, long nth)
{
#ifdef CONFIG_FAULT_INJECTION
	log_event("fail", NULL, current->fail_nth, 0, NULL);
	current->fail_nth = nth;
	return 0;
#else
	return -EOPNOTSUPP;
#endif
}

static int do_memory(struct tracer *unused, long also_unused)
{
	log_event("has-buffer", NULL, !!current->unwind_info.cache, 0, NULL);
	log_event("has-rules", NULL, !!current->mm->unwind_rules, 0, NULL);
	return 0;
}

static int do_clear(struct tracer *unused, long also_unused)
{
	log_clear();
	return 0;
}

static const struct verb {
	const char *name;
	int (*run)(struct tracer *tracer, long number);
} verbs[] = {
	{ "register", do_register },
	{ "cancel", do_cancel },
	{ "request", do_request },
	{ "in-nmi", request_in_nmi },
	{ "in-irq", request_in_irq },
	{ "in-scheduler", request_in_scheduler },
	{ "in-kthread", request_in_kthread },
	{ "in-worker", request_in_worker },
	{ "in-syscall", request_in_syscall },
	{ "in-exit", request_in_exit },
	{ "nmi-tracer", do_nmi_tracer },
	{ "interrupted", do_interrupted },
	{ "hold", do_hold },
	{ "faultable", do_faultable },
	{ "direct", do_direct },
	{ "skip", do_skip },
	{ "fail", do_fail },
	{ "memory", do_memory },
	{ "measure", measure_walk },
	{ "immediate", measure_immediate_walk },
	{ "clear", do_clear },
};

static int run_step(const char *step)
{
	unsigned int tracer = 0;
	long number = 0;
	char name[16];

	if (sscanf(step, "%15s %u %ld", name, &tracer, &number) < 1)
		return -EINVAL;
	if (tracer >= TRACERS || number < 0)
		return -EINVAL;
	for (const struct verb *verb = verbs; verb < verbs + ARRAY_SIZE(verbs); verb++) {
		if (!strcmp(name, verb->name))
			return verb->run(&tracers[tracer], number);
	}
	return -EINVAL;
}

struct script {
	struct callback_head work;
	bool yielded;
	char *rest;
	char text[];
};

/* The step "later" leaves the rest for when the stacks requested so far have been delivered. */
static int run_script(struct script *script)
{
	int error = 0;

	while (script->rest && !error) {
		char *step = strim(strsep(&script->rest, ";"));

		if (!strcmp(step, "later")) {
			script->yielded = false;
			error = task_work_add(current, &script->work, TWA_RESUME);
			if (!error)
				return 0;
		} else {
			error = run_step(step);
		}
	}
	kfree(script);
	return error;
}

/* This runs before write() returns, and the writer's open file keeps the module loaded. */
static void resume_script(struct callback_head *work)
{
	struct script *script = container_of(work, struct script, work);
	int error;

	/* Task work runs newest first, so go round once more. */
	if (!script->yielded) {
		script->yielded = true;
		if (!task_work_add(current, work, TWA_RESUME))
			return;
	}
	error = run_script(script);
	if (error)
		log_event("error", NULL, error, 0, NULL);
}

static ssize_t run_write(struct file *file, const char __user *text, size_t size, loff_t *position)
{
	struct script *script;

	if (size > PAGE_SIZE)
		return -E2BIG;
	script = kzalloc(struct_size(script, text, size + 1), GFP_KERNEL);
	if (!script)
		return -ENOMEM;
	if (copy_from_user(script->text, text, size)) {
		kfree(script);
		return -EFAULT;
	}
	script->rest = script->text;
	init_task_work(&script->work, resume_script);
	return run_script(script) ?: size;
}

static const struct file_operations run_fops = {
	.owner = THIS_MODULE,
	/* No file position, whose lock would let only one thread write at a time. */
	.open = stream_open,
	.write = run_write,
};

static int __init script_init(void)
{
	int error = contexts_init();

	if (error)
		return error;
	directory = debugfs_create_dir(KBUILD_MODNAME, NULL);
	debugfs_create_file("run", 0200, directory, NULL, &run_fops);
	log_create_file(directory);
	return 0;
}

static void __exit script_exit(void)
{
	debugfs_remove(directory);
	contexts_exit();
	for (struct tracer *tracer = tracers; tracer < tracers + TRACERS; tracer++)
		do_hold(tracer, false);
	for (struct tracer *tracer = tracers; tracer < tracers + TRACERS; tracer++) {
		if (tracer->registered)
			unwind_deferred_cancel(&tracer->work);
	}
}

module_init(script_init);
module_exit(script_exit);
MODULE_DESCRIPTION("Scripted tracers that test the deferred unwinder");
MODULE_LICENSE("GPL");
