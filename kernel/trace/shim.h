/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _UNWIND_TRACE_SHIM_H
#define _UNWIND_TRACE_SHIM_H

#include <linux/limits.h>
#include <linux/unwind_deferred.h>

struct file;

/* The files that one CPU's buffer has been told of lately. Zeros are none. */
struct unwind_trace_told {
	u16 names[32];
};

/* See Stamps in namer.rs. */
struct unwind_trace_paths {
	u64 stamps[32];
	char scratch[PATH_MAX];
};

const char *unwind_shim_path(struct file *file, char *buffer, int size);
u64 unwind_shim_path_state(struct file *file);

/* Without @told, it gives no file by number. */
size_t unwind_rust_trace_render(const struct unwind_stacktrace *trace,
				unsigned char *text, size_t size,
				struct unwind_trace_paths *paths,
				struct unwind_trace_told *told);
size_t unwind_rust_trace_expand(const unsigned char *text, size_t size,
				unsigned char *out, size_t out_size);

#endif /* _UNWIND_TRACE_SHIM_H */
