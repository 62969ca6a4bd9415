// SPDX-License-Identifier: GPL-2.0
/*
 * Tracers that request all the time, in every task, and keep an exact account.
 *
 * In <debugfs>/ustack_torture, a tracer's number written to "renew" cancels it and registers it
 * again. A write to "stop" cancels them all, after which "account" must balance.
 */
#include "torture.h"

#include <linux/debugfs.h>
#include <linux/delay.h>
#include <linux/module.h>
#include <linux/rwsem.h>

static u64 seed;
module_param(seed, ullong, 0444);

struct tracer tracers[TRACERS];
static struct dentry *directory;

/* Different tracers are renewed at the same time; stopping excludes all that. */
static DECLARE_RWSEM(stop_lock);
static unsigned long being_renewed;
static bool stopped;

static void check_not_cancelled(int number)
{
	enum tracer_state state = READ_ONCE(tracers[number].state);

	if (state == OFF || state == CANCELLED)
		fault(current, "the callback of tracer %d runs after its cancel", number);
}

static void stack_ready(struct unwind_work *work, struct unwind_stacktrace *trace, u64 cookie)
{
	int number = container_of(work, struct tracer, work) - tracers;
	struct ledger *ledger = ledger_find(current);

	if (!ledger) {
		fault(current, "tracer %d got %llx in a task where it never asked", number, cookie);
		return;
	}
	check_not_cancelled(number);
	ledger_answer(ledger, number, cookie);
	check_stack(ledger, trace, cookie);
	/* Gives a cancel something to wait for. */
	if (READ_ONCE(tracers[number].state) == CANCELLING && !random_below(4))
		msleep(100);
	check_not_cancelled(number);
}

static int turn_on(int number)
{
	int error = unwind_deferred_init(&tracers[number].work, stack_ready);

	if (!error)
		WRITE_ONCE(tracers[number].state, ON);
	return error;
}

/* Requests go on during the cancel and for a while after it. */
static void turn_off(int number)
{
	struct tracer *tracer = &tracers[number];

	/* A request that sees any effect of the cancel then sees this state: see is_on(). */
	smp_store_mb(tracer->state, CANCELLING);
	unwind_deferred_cancel(&tracer->work);
	/* A request that sees this state sees every effect. */
	smp_store_mb(tracer->state, CANCELLED);
	msleep(20);
	WRITE_ONCE(tracer->state, OFF);
	synchronize_rcu();
	ledger_write_off(number);
	count(N_CANCELS);
}

static int renew(void *unused, u64 number)
{
	int error;

	guard(rwsem_read)(&stop_lock);
	if (stopped || number == STEADY || number >= TRACERS)
		return -EINVAL;
	if (test_and_set_bit_lock(number, &being_renewed))
		return -EAGAIN;
	if (tracers[number].state == ON)
		turn_off(number);
	error = turn_on(number);
	clear_bit_unlock(number, &being_renewed);
	return error;
}
DEFINE_DEBUGFS_ATTRIBUTE(renew_fops, NULL, renew, "%llu\n");

/* The steady one is last, as the others' cookies are compared with its. */
static void turn_all_off(void)
{
	for (int number = TRACERS - 1; number >= STEADY; number--) {
		if (tracers[number].state == ON)
			turn_off(number);
	}
}

static int stop(void *unused, u64 also_unused)
{
	guard(rwsem_write)(&stop_lock);
	if (stopped)
		return 0;
	stopped = true;
	turn_all_off();
	sources_stop();
	return 0;
}
DEFINE_DEBUGFS_ATTRIBUTE(stop_fops, NULL, stop, "%llu\n");

static const char *const names[COUNTERS] = {
	[N_REQUESTS] = "requests",
	[N_QUEUED] = "queued",
	[N_REPEATED] = "repeated",
	[N_REFUSED] = "refused",
	[N_ANSWERED] = "answered",
	[N_CANCELLED] = "cancelled",
	[N_FROM_SYSCALL] = "from_syscall",
	[N_FROM_SIGNAL] = "from_signal",
	[N_FROM_SCHEDULER] = "from_scheduler",
	[N_FROM_IRQ] = "from_irq",
	[N_FROM_NMI] = "from_nmi",
	[N_NESTED] = "nested",
	[N_CANCELS] = "cancels",
	[N_EMPTY] = "empty",
	[N_CHECKED_WHOLE] = "checked_whole",
	[N_CHECKED_CUT] = "checked_cut",
	[N_CHECKED_SWAPPED] = "checked_swapped",
	[N_FAILED_ALLOCATIONS] = "failed_allocations",
	[N_UNTRACKED] = "untracked",
	[N_FAULTS] = "faults",
};

static int account_show(struct seq_file *file, void *unused)
{
	for (int counter = 0; counter < COUNTERS; counter++)
		seq_printf(file, "%s %ld\n", names[counter], atomic_long_read(&account[counter]));
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(account);

static int __init torture_init(void)
{
	int error = 0;

	for (int number = 0; number < TRACERS && !error; number++)
		error = turn_on(number);
	if (!error)
		error = sources_start(seed);
	if (error) {
		turn_all_off();
		return error;
	}
	directory = debugfs_create_dir(KBUILD_MODNAME, NULL);
	debugfs_create_file_unsafe("renew", 0200, directory, NULL, &renew_fops);
	debugfs_create_file_unsafe("stop", 0200, directory, NULL, &stop_fops);
	debugfs_create_file("account", 0400, directory, NULL, &account_fops);
	return 0;
}

static void __exit torture_exit(void)
{
	debugfs_remove(directory);
	stop(NULL, 0);
}

module_init(torture_init);
module_exit(torture_exit);
MODULE_DESCRIPTION("Tracers that stress the deferred unwinder and keep an account");
MODULE_LICENSE("GPL");
