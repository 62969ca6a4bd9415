// SPDX-License-Identifier: GPL-2.0

/*
 * The userstacktrace_delay option: a cookie after each event, and the user
 * stack once for each kernel entry. Each instance is a tracer of its own.
 */

#include <linux/fs.h>
#include <linux/fs_struct.h>
#include <linux/hash.h>
#include <linux/slab.h>

#include "../../../trace/trace.h"
#include "../../../trace/trace_output.h"
#include "shim.h"

/* An entry fits the smallest sub-buffer, whatever its size is changed to. */
#define TEXT_SIZE	(PAGE_SIZE - 96)

/* How often a file is named again, as the buffer overwrites what it was told. */
#define STACKS_BETWEEN_NAMES 64

/* Each CPU of an instance keeps one, which a task takes away while it writes. */
struct user_unwind_space {
	char text[TEXT_SIZE];
	struct unwind_trace_paths paths;
	struct unwind_trace_told told;
	/* Whom that was told, and how long ago. */
	struct trace_buffer *buffer;
	u64 time_start;
	unsigned long unread;
	unsigned int stacks;
};

const char *unwind_shim_path(struct file *file, char *buffer, int size)
{
	const char *path = d_path(file_user_path(file), buffer, size);

	return IS_ERR(path) ? NULL : path;
}

/* Changes when that path may have. The move of a mount is noticed only within a second. */
u64 unwind_shim_path_state(struct file *file)
{
	const struct path *path = file_user_path(file);
	const unsigned long parts[] = {
		(unsigned long)path->mnt,
		(unsigned long)path->dentry | d_unlinked(path->dentry),
		(unsigned long)READ_ONCE(path->dentry->d_parent),
		READ_ONCE(path->dentry->d_name.hash_len),
		(unsigned long)READ_ONCE(current->fs->root.mnt),
		(unsigned long)READ_ONCE(current->fs->root.dentry),
		raw_read_seqcount(&rename_lock.seqcount),
		jiffies / HZ,
	};
	u64 state = 0;

	for (int i = 0; i < ARRAY_SIZE(parts); i++)
		state = (state ^ parts[i]) * GOLDEN_RATIO_64;
	return state;
}

/* Returns the CPU whose buffer has it, or -1. */
static int write_stack(struct trace_array *tr, u64 cookie, const char *text, size_t size)
{
	struct user_unwind_stack_entry *entry;
	struct ring_buffer_event *event;
	struct trace_buffer *buffer;

	/* A snapshot swaps the buffer, and waits for those who use the old one. */
	guard(preempt_notrace)();
	buffer = tr->array_buffer.buffer;
	event = __trace_buffer_lock_reserve(buffer, TRACE_USER_UNWIND_STACK,
					    struct_size(entry, text, size + 1),
					    tracing_gen_ctx_dec());
	if (!event)
		return -1;
	entry = ring_buffer_event_data(event);
	entry->cookie = cookie;
	memcpy(entry->text, text, size);
	entry->text[size] = '\0';
	__buffer_unlock_commit(buffer, event);
	return smp_processor_id();
}

/*
 * NULL if each entry has to stand by itself: a reader may be taking them as they
 * come, or the buffer outlasts this boot's numbers.
 */
static struct unwind_trace_told *told_to(struct trace_array *tr, int cpu,
					 struct user_unwind_space *space)
{
	struct trace_buffer *buffer = READ_ONCE(tr->array_buffer.buffer);
	u64 time_start = READ_ONCE(tr->array_buffer.time_start);
	unsigned long unread;

	if (READ_ONCE(tr->trace_ref) || tr->range_addr_start) {
		space->buffer = NULL;
		return NULL;
	}
	/* It shrinks if this CPU's buffer is cleared, or drained by a reader who has left. */
	unread = ring_buffer_entries_cpu(buffer, cpu) + ring_buffer_overrun_cpu(buffer, cpu);
	if (++space->stacks == STACKS_BETWEEN_NAMES || space->buffer != buffer ||
	    space->time_start != time_start || unread <= space->unread) {
		space->told = (struct unwind_trace_told){};
		space->buffer = buffer;
		space->time_start = time_start;
		space->stacks = 0;
	}
	space->unread = unread;
	return &space->told;
}

static void stack_ready(struct unwind_work *work, struct unwind_stacktrace *trace, u64 cookie)
{
	struct trace_array *tr = container_of(work, struct trace_array, user_unwind);
	static const char unavailable[] = "end=unavailable";
	int cpu = raw_smp_processor_id();
	struct user_unwind_space **home = per_cpu_ptr(tr->user_unwind_spaces, cpu);
	struct user_unwind_space *space = xchg(home, NULL) ?:
		kzalloc(sizeof(*space), GFP_KERNEL | __GFP_NOWARN | __GFP_NORETRY);
	size_t size;

	if (!space) {
		write_stack(tr, cookie, unavailable, strlen(unavailable));
		return;
	}
	size = unwind_rust_trace_render(trace, space->text, sizeof(space->text), &space->paths,
					told_to(tr, cpu, space));
	if (write_stack(tr, cookie, space->text, size) != cpu)
		space->buffer = NULL;
	if (cmpxchg(home, NULL, space))
		kfree(space);
}

/* Runs in the context of any event: in an NMI, or under the run queue's lock. */
void trace_user_unwind_request(struct trace_array *tr, struct trace_buffer *buffer,
			       unsigned int trace_ctx)
{
	struct user_unwind_cookie_entry *entry;
	struct ring_buffer_event *event;
	u64 cookie;

	if (unwind_deferred_request_until_exit(&tr->user_unwind, &cookie) < 0)
		return;

	event = __trace_buffer_lock_reserve(buffer, TRACE_USER_UNWIND_COOKIE,
					    sizeof(*entry), trace_ctx);
	if (!event)
		return;
	entry = ring_buffer_event_data(event);
	entry->cookie = cookie;
	__buffer_unlock_commit(buffer, event);
}

/* A request that races with either fails, so the option's flag needs no care. */
int trace_user_unwind_enable(struct trace_array *tr, bool enable)
{
	int cpu, error = 0;

	if (enable) {
		tr->user_unwind_spaces = alloc_percpu(struct user_unwind_space *);
		if (!tr->user_unwind_spaces)
			return -ENOMEM;
		error = unwind_deferred_init(&tr->user_unwind, stack_ready);
		if (!error)
			return 0;
	} else {
		unwind_deferred_cancel(&tr->user_unwind);
	}
	for_each_possible_cpu(cpu)
		kfree(*per_cpu_ptr(tr->user_unwind_spaces, cpu));
	free_percpu(tr->user_unwind_spaces);
	return error;
}

static enum print_line_t print_cookie(struct trace_iterator *iter, int flags,
				      struct trace_event *event)
{
	struct user_unwind_cookie_entry *entry = (void *)iter->ent;

	trace_seq_printf(&iter->seq, "cookie=%llx\n", entry->cookie);
	return trace_handle_return(&iter->seq);
}

static enum print_line_t print_stack(struct trace_iterator *iter, int flags,
				     struct trace_event *event)
{
	struct user_unwind_stack_entry *entry = (void *)iter->ent;
	int size = iter->ent_size - (int)sizeof(*entry);
	struct trace_seq *s = &iter->seq;
	size_t room, needed;
	char *out;

	trace_seq_printf(s, "<user stack unwind>\ncookie=%llx\n", entry->cookie);
	if (trace_seq_has_overflowed(s))
		return TRACE_TYPE_PARTIAL_LINE;

	room = seq_buf_get_buf(&s->seq, &out);
	needed = unwind_rust_trace_expand(entry->text, strnlen(entry->text, max(size, 0)),
					  out, room);
	if (needed < room)
		seq_buf_commit(&s->seq, needed);
	else
		s->full = 1;
	return trace_handle_return(s);
}

static struct trace_event_functions cookie_functions = { .trace = print_cookie };
static struct trace_event_functions stack_functions = { .trace = print_stack };

static struct trace_event events[] = {
	{ .type = TRACE_USER_UNWIND_COOKIE, .funcs = &cookie_functions },
	{ .type = TRACE_USER_UNWIND_STACK, .funcs = &stack_functions },
};

static int __init register_events(void)
{
	for (int i = 0; i < ARRAY_SIZE(events); i++)
		WARN_ON(!register_trace_event(&events[i]));
	return 0;
}
early_initcall(register_events);
