// SPDX-License-Identifier: GPL-2.0

/*
 * The userstacktrace_delay option: a cookie after each event, and the user
 * stack once for each kernel entry. Each instance is a tracer of its own.
 */

#include <linux/slab.h>

#include "../../../trace/trace.h"
#include "../../../trace/trace_output.h"
#include "../unwind/shim.h"

/* An entry fits the smallest sub-buffer, whatever its size is changed to. */
#define TEXT_SIZE	(PAGE_SIZE - 96)

struct render_space {
	char text[TEXT_SIZE];
	char path[PATH_MAX];
};

static void write_stack(struct trace_array *tr, u64 cookie, const char *text, size_t size)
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
		return;
	entry = ring_buffer_event_data(event);
	entry->cookie = cookie;
	memcpy(entry->text, text, size);
	entry->text[size] = '\0';
	__buffer_unlock_commit(buffer, event);
}

static void stack_ready(struct unwind_work *work, struct unwind_stacktrace *trace, u64 cookie)
{
	struct trace_array *tr = container_of(work, struct trace_array, user_unwind);
	static const char unavailable[] = "end=unavailable";
	struct render_space *space __free(kfree) =
		kzalloc(sizeof(*space), GFP_KERNEL | __GFP_NOWARN | __GFP_NORETRY);

	if (!space) {
		write_stack(tr, cookie, unavailable, strlen(unavailable));
		return;
	}
	write_stack(tr, cookie, space->text,
		    unwind_rust_trace_render(trace, space->text, sizeof(space->text),
					     space->path, sizeof(space->path)));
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
	if (enable)
		return unwind_deferred_init(&tr->user_unwind, stack_ready);
	unwind_deferred_cancel(&tr->user_unwind);
	return 0;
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
