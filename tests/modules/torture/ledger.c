// SPDX-License-Identifier: GPL-2.0
/* Follows each request to its one answer or its cancel, without asking the unwinder. */
#include "torture.h"

#include <linux/hash.h>
#include <linux/sched/task_stack.h>

#define BUCKET_BITS 7
#define WAYS 16
#define FAULTS_PRINTED 20

atomic_long_t account[COUNTERS];
static struct ledger ledgers[1 << BUCKET_BITS][WAYS];

void fault(struct task_struct *task, const char *format, ...)
{
	struct va_format message = { .fmt = format };
	va_list arguments;

	if (count(N_FAULTS) > FAULTS_PRINTED)
		return;
	va_start(arguments, format);
	message.va = &arguments;
	pr_err("BUG: %s/%d: %pV\n", task->comm, task->pid, &message);
	va_end(arguments);
}

static struct ledger *bucket_of(struct task_struct *task)
{
	return ledgers[hash_ptr(task, BUCKET_BITS)];
}

struct ledger *ledger_find(struct task_struct *task)
{
	struct ledger *bucket = bucket_of(task);

	for (int way = 0; way < WAYS; way++) {
		if (READ_ONCE(bucket[way].task) == task)
			return &bucket[way];
	}
	return NULL;
}

/* Called by the task, or before it runs. A task without a ledger is left alone. */
struct ledger *ledger_open(struct task_struct *task)
{
	struct ledger *bucket = bucket_of(task), *ledger = ledger_find(task);

	if (ledger)
		return ledger;
	for (int way = 0; way < WAYS; way++) {
		if (!cmpxchg(&bucket[way].task, NULL, task))
			return &bucket[way];
	}
	count(N_UNTRACKED);
	return NULL;
}

/* True before and after a step, with preemption off, it proves that no cancel touched the step. */
static bool is_on(int number)
{
	return READ_ONCE(tracers[number].state) == ON;
}

void ledger_close(struct task_struct *task)
{
	struct ledger *ledger = ledger_find(task);

	if (!ledger)
		return;
	guard(preempt)();
	for (int number = 0; number < TRACERS; number++) {
		bool was_on = is_on(number);
		u64 cookie = xchg(&ledger->pending[number], 0);

		if (cookie && was_on && is_on(number))
			fault(task, "died, and tracer %d never got %llx", number, cookie);
		else if (cookie)
			count(N_CANCELLED);
	}
	memset_after(ledger, 0, task);
	/* Pairs with the cmpxchg() in ledger_open(). */
	smp_store_release(&ledger->task, NULL);
}

static bool has_no_user_stack(void)
{
	return current->flags & (PF_KTHREAD | PF_EXITING | PF_USER_WORKER) ||
	       !user_mode(task_pt_regs(current));
}

static void note_queued(struct ledger *ledger, int number, u64 cookie)
{
	u64 earlier = xchg(&ledger->pending[number], cookie);

	count(N_QUEUED);
	if (earlier)
		fault(current, "tracer %d queued %llx, but never got %llx",
		      number, cookie,
		      earlier);
	if (cookie == READ_ONCE(ledger->served[number]))
		fault(current, "tracer %d queued %llx after its answer", number, cookie);
}

static void note_repeated(struct ledger *ledger, int number, u64 cookie, bool was_on)
{
	bool known = cookie == READ_ONCE(ledger->pending[number]) ||
		     cookie == READ_ONCE(ledger->served[number]);

	count(N_REPEATED);
	/* The request that this one interrupts may be the first, and not be noted yet. */
	if (!known && READ_ONCE(ledger->nesting) == 1 && was_on && is_on(number))
		fault(current, "tracer %d was told that it had asked for %llx", number, cookie);
}

/* Returns the cookie, or 0. Preemption must be off. Only a kernel thread needs no ledger. */
u64 ledger_request(struct ledger *ledger, int number)
{
	enum tracer_state state = READ_ONCE(tracers[number].state);
	u64 cookie;
	int result;

	if (state == OFF)
		return 0;
	if (ledger && ledger->nesting++)
		count(N_NESTED);
	barrier();
	count(N_REQUESTS);
	result = unwind_deferred_request(&tracers[number].work, &cookie);

	if (result == -EINVAL) {
		count(N_REFUSED);
		if (state == ON && is_on(number) && !has_no_user_stack())
			fault(current, "tracer %d was refused", number);
		cookie = 0;
	} else if (!ledger || state == CANCELLED || !cookie || result < 0 || result > 1) {
		fault(current, "tracer %d in state %d got %d, %llx", number, state, result, cookie);
	} else if (result == 0) {
		note_queued(ledger, number, cookie);
	} else {
		note_repeated(ledger, number, cookie, state == ON);
	}
	barrier();
	if (ledger)
		ledger->nesting--;
	return cookie;
}

/* At the start of a system call, nothing of an earlier entry may be left. Preemption is off. */
void ledger_check_new_entry(struct ledger *ledger, u64 cookie)
{
	if (cookie == ledger->syscall || cookie == ledger->stack)
		fault(current, "a new entry has the old cookie %llx", cookie);
	for (int number = 0; number < TRACERS; number++) {
		bool was_on = is_on(number);
		u64 pending = READ_ONCE(ledger->pending[number]);

		if (pending && pending != cookie && was_on && is_on(number))
			fault(current, "tracer %d did not get %llx in its entry", number, pending);
	}
}

void ledger_answer(struct ledger *ledger, int number, u64 cookie)
{
	/* First, so that a request which interrupts this finds the cookie in one of the two. */
	WRITE_ONCE(ledger->served[number], cookie);
	if (cookie && cmpxchg(&ledger->pending[number], cookie, 0) == cookie)
		count(N_ANSWERED);
	else
		fault(current, "tracer %d got %llx, but awaits %llx", number, cookie,
		      ledger->pending[number]);
}

/* After a cancel, once no request of that tracer is under way. */
void ledger_write_off(int number)
{
	for (int bucket = 0; bucket < ARRAY_SIZE(ledgers); bucket++) {
		for (int way = 0; way < WAYS; way++) {
			struct ledger *ledger = &ledgers[bucket][way];

			WRITE_ONCE(ledger->served[number], 0);
			if (xchg(&ledger->pending[number], 0))
				count(N_CANCELLED);
		}
	}
}
