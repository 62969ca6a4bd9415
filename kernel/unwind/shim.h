/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The private line between the Rust unwinder and its C shim. unwind_shim_*()
 * is what Rust cannot reach by itself; unwind_rust_*() is what the shim calls.
 */
#ifndef _UNWIND_RUST_SHIM_H
#define _UNWIND_RUST_SHIM_H

#include <linux/unwind_deferred.h>

struct file;
struct folio;

enum unwind_stat {
	UNWIND_STAT_REQUESTS,
	UNWIND_STAT_UNWINDS,
	UNWIND_STAT_REUSES,
	UNWIND_STAT_CALLBACKS,
	UNWIND_STAT_CACHE_HITS,
	UNWIND_STAT_CACHE_MISSES,
	/* One for each reason that a walk ends with. */
	UNWIND_STAT_FIRST_END,
	UNWIND_STAT_COUNT = UNWIND_STAT_FIRST_END + UNWIND_USER_END_UNAVAILABLE,
};

void unwind_shim_count(enum unwind_stat stat);
void unwind_shim_walked(u64 cookie, u32 frames, enum unwind_user_end end,
			unsigned long hits, unsigned long misses);

/* The current task, stopped in user space. */
struct unwind_shim_task {
	struct pt_regs *regs;
	unsigned long ip;		/* of the probed insn, if it is stepped */
	unsigned long return_probe;	/* the uretprobe trampoline */
	bool wide;
	bool at_entry;
};

bool unwind_shim_walk_begin(struct unwind_shim_task *task);
void unwind_shim_walk_end(void);
bool unwind_shim_may_wait(void);

u64 unwind_shim_fresh_cookie(void);
void unwind_shim_queue(struct callback_head *work);
bool unwind_shim_unqueue(void);
void unwind_shim_reenter_soon(void);
int unwind_shim_callbacks_begin(void);
void unwind_shim_callbacks_end(int index);
void unwind_shim_wait_for_callbacks(void);
void unwind_shim_forget_in_every_task(int slot);

struct unwind_shim_pair {
	unsigned long upper;
	unsigned long lower;
};

/*
 * Only between walk_begin and walk_end. They give 0 instead of faulting. A pair
 * is the words at @address and @gap bytes above, which must be less than 512.
 */
unsigned long unwind_shim_peek64(unsigned long address);
unsigned long unwind_shim_peek32(unsigned long address);
struct unwind_shim_pair unwind_shim_pair64(unsigned long address, unsigned long gap);
struct unwind_shim_pair unwind_shim_pair32(unsigned long address, unsigned long gap);
bool unwind_shim_read(unsigned long address, unsigned int size, u64 *value);
unsigned long unwind_shim_probed_return(unsigned long slot);

/* A copy of what the unwinder needs to know of a VMA. */
struct unwind_shim_vma {
	unsigned long start;
	unsigned long end;
	u64 offset;
	struct file *file;	/* a counted reference */
	const void *vdso;
	unsigned long vdso_size;
	bool executable;
	bool anonymous;
	bool device;
	bool userfault;
	bool probe_trampoline;
};

/* A copy of what the unwinder needs to know of a file. */
struct unwind_shim_file {
	u64 size;
	u64 identity[4];
	bool ordinary;
	bool readahead;
	bool shmem;
	bool fuse;
};

bool unwind_shim_layout_version(unsigned int *version);
bool unwind_shim_lock_mm(bool wait);
void unwind_shim_unlock_mm(void);
bool unwind_shim_vma_locked(unsigned long address, struct unwind_shim_vma *out);
bool unwind_shim_vma_unlocked(unsigned long address, struct unwind_shim_vma *out);
bool unwind_shim_fault_in_and_unlock(unsigned long address, bool tried);

struct unwind_shim_folio {
	struct folio *folio;	/* a counted reference */
	const void *data;
	u64 offset;
	u64 size;
};

void unwind_shim_describe_file(struct file *file, struct unwind_shim_file *out);
bool unwind_shim_get_folio(struct file *file, u64 offset, struct unwind_shim_folio *out);
void unwind_shim_put_folio(struct folio *folio);
void unwind_shim_read_ahead(struct file *file, u64 offset);
bool unwind_shim_read_file(struct file *file, u64 offset, void *buffer, size_t size);
const char *unwind_shim_path(struct file *file, char *buffer, int size);

void *unwind_shim_alloc(size_t size);

int unwind_rust_request(struct task_struct *task, struct unwind_work *work,
			u64 *cookie, bool until_exit);
void unwind_rust_deliver(struct callback_head *work);
void unwind_rust_cancel(struct unwind_work *work);
void unwind_rust_forget(struct task_struct *task, int slot);
void unwind_rust_get_methods(unsigned char *text, size_t size);
bool unwind_rust_set_methods(const unsigned char *text, size_t size);

/* The ftrace consumer. */
size_t unwind_rust_trace_render(const struct unwind_stacktrace *trace,
				unsigned char *text, size_t size,
				unsigned char *scratch, size_t scratch_size);
size_t unwind_rust_trace_expand(const unsigned char *text, size_t size,
				unsigned char *out, size_t out_size);

#endif /* _UNWIND_RUST_SHIM_H */
