/* SPDX-License-Identifier: GPL-2.0 */
#undef TRACE_SYSTEM
#define TRACE_SYSTEM unwind

#if !defined(_TRACE_UNWIND_H) || defined(TRACE_HEADER_MULTI_READ)
#define _TRACE_UNWIND_H

#include <linux/tracepoint.h>
#include <linux/unwind_user_rust.h>

TRACE_DEFINE_ENUM(UNWIND_USER_END_OUTERMOST);
TRACE_DEFINE_ENUM(UNWIND_USER_END_TOO_DEEP);
TRACE_DEFINE_ENUM(UNWIND_USER_END_NO_RULE);
TRACE_DEFINE_ENUM(UNWIND_USER_END_BAD_TABLE);
TRACE_DEFINE_ENUM(UNWIND_USER_END_UNREADABLE);
TRACE_DEFINE_ENUM(UNWIND_USER_END_BUDGET);

/*
 * Fires in the walked task after each walk, before the tracers are called.
 * The cookie is 0 for a walk by unwind_user(), which no tracer shares. A caller
 * may be missing after each of the frames that are counted as guessed.
 */
TRACE_EVENT(unwind_user_end,

	TP_PROTO(u64 cookie, u32 frames, u32 end, u32 guessed),

	TP_ARGS(cookie, frames, end, guessed),

	TP_STRUCT__entry(
		__field(u64, cookie)
		__field(u32, frames)
		__field(u32, end)
		__field(u32, guessed)
	),

	TP_fast_assign(
		__entry->cookie = cookie;
		__entry->frames = frames;
		__entry->end = end;
		__entry->guessed = guessed;
	),

	TP_printk("cookie=%llx frames=%u end=%s%s",
		  __entry->cookie, __entry->frames,
		  __print_symbolic(__entry->end,
				   { UNWIND_USER_END_OUTERMOST, "outermost" },
				   { UNWIND_USER_END_TOO_DEEP, "too_deep" },
				   { UNWIND_USER_END_NO_RULE, "no_rule" },
				   { UNWIND_USER_END_BAD_TABLE, "bad_table" },
				   { UNWIND_USER_END_UNREADABLE, "unreadable" },
				   { UNWIND_USER_END_BUDGET, "budget" }),
		  __entry->guessed ? " guessed" : "")
);

#endif /* _TRACE_UNWIND_H */

#include <trace/define_trace.h>
