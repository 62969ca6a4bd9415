/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What a walk needs of the kernel, always about the current task. Kernel
 * structures are opaque here, so the Rust side depends on no layout. These
 * functions report and act; the decisions are their callers'.
 */
#ifndef _UNWIND_WALK_SHIM_H
#define _UNWIND_WALK_SHIM_H

#include <linux/types.h>

struct address_space;
struct file;
struct folio;
struct inode;
struct pt_regs;
struct unwind_shim_owner;
struct vm_area_struct;

/* The task as it stopped in user space. */
struct unwind_shim_task {
	struct pt_regs *regs;
	u64 ip;			/* of the probed insn, if it is stepped */
	u64 sp;
	u64 fp;
	u64 initial_sp;
	u64 return_probe;	/* the uretprobe trampoline, or U64_MAX */
	u64 user_limit;		/* the guard page above user space */
	bool guards_user_memory;	/* it must be opened for the kernel */
	bool wide;
	bool at_function_start;
	bool in_system_call;
	bool has_probes;
};

/* The general registers, in the order of the 64-bit DWARF numbers. */
struct unwind_shim_registers {
	u64 values[32];
};

struct unwind_shim_pair {
	u64 upper;
	u64 lower;
};

/*
 * Page faults are off from a walk_begin that returns true until walk_end.
 * Without @regs, it takes those that the task entered the kernel with.
 */
bool unwind_shim_walk_begin(struct unwind_shim_task *task, struct pt_regs *regs);
void unwind_shim_walk_end(void);
void unwind_shim_registers(const struct pt_regs *regs, struct unwind_shim_registers *out);
u64 unwind_shim_probed_return(u64 place);

/*
 * Only with page faults off. They give 0 instead of faulting. A pair is the
 * words at @address and @gap bytes above, which must be less than 512.
 */
u64 unwind_shim_peek64(u64 address);
u64 unwind_shim_peek32(u64 address);
struct unwind_shim_pair unwind_shim_pair64(u64 address, u64 gap);
struct unwind_shim_pair unwind_shim_pair32(u64 address, u64 gap);
bool unwind_shim_read(u64 address, u32 size, u64 *value);

struct unwind_shim_fate {
	bool exiting;
	bool killed;
	bool group_exiting;
	bool other_thread_execs;
	bool worker;		/* it has borrowed its mm */
	bool alone_in_mm;
};

struct unwind_shim_clock {
	u64 code_changes;	/* U64_MAX if the kernel does not count them */
	u64 milliseconds;	/* read second */
};

struct unwind_shim_fate unwind_shim_fate(void);
struct unwind_shim_clock unwind_shim_clock(void);
u64 unwind_shim_milliseconds(void);

/* Charged to the task, for kvfree(). It never starts the OOM killer. */
void *unwind_shim_alloc(size_t size, bool try_hard, bool by_page);
void unwind_shim_free(void *memory);
/* Any context. It overwrites the first eight bytes now, and frees after an RCU grace period. */
void unwind_shim_free_later(void *memory);
/* Waits for what was left for later. */
void unwind_shim_finish_later(void);

/*
 * Once its owner has been offered, reclaim may call unwind_rust_empty_rules() for
 * a cache, one time. Making an owner may sleep, and NULL is one that does nothing.
 */
struct unwind_shim_owner *unwind_shim_new_owner(const void *rules);
void unwind_shim_offer(struct unwind_shim_owner *owner);
void unwind_shim_free_owner(struct unwind_shim_owner *owner);
int unwind_reclaim_init(void);
void unwind_reclaim_exit(void);

void unwind_shim_preempt_disable(void);
void unwind_shim_preempt_enable(void);

struct unwind_shim_vma {
	u64 start;
	u64 end;
	u64 offset;
	struct file *file;	/* valid while the VMA is locked */
	const char *name;	/* of a mapping that the kernel made; likewise */
	const void *vdso;
	size_t vdso_size;
	bool readable;
	bool executable;
	bool anonymous;
	bool device;
	bool userfault;
	bool generic_fault;	/* its handler is filemap_fault() */
};

/* Here and below, a kill ends a @sleep. Without one, it is tried once. */
bool unwind_shim_lock_mm(bool sleep);
void unwind_shim_unlock_mm(void);
struct vm_area_struct *unwind_shim_vma_from(u64 address);
void unwind_shim_describe_vma(struct vm_area_struct *vma, struct unwind_shim_vma *out);
const void *unwind_shim_vdso(struct vm_area_struct *vma, size_t *size);
bool unwind_shim_is_hole(struct vm_area_struct *vma, u64 address);
bool unwind_shim_fault_in_and_unlock(struct vm_area_struct *vma, u64 address, bool tried);

struct unwind_shim_file {
	struct address_space *pages;
	u64 size;
	u64 identity[4];
	u64 magic;
	bool readable;		/* a regular file, open for reading */
	bool has_read_folio;
	bool has_read_iter;
	bool shmem;
	bool dax;
};

struct unwind_shim_folio {
	struct folio *folio;	/* a counted reference */
	const void *data;
	u64 offset;
	u64 size;
};

void unwind_shim_describe_file(struct file *file, struct unwind_shim_file *out);
void unwind_shim_describe_inode(struct inode *inode, struct address_space *mapping,
				struct unwind_shim_file *out);
bool unwind_shim_get_folio(struct file *file, u64 offset, struct unwind_shim_folio *out);
void unwind_shim_put_folio(struct folio *folio);
bool unwind_shim_await_folio(struct folio *folio, bool sleep);
bool unwind_shim_lock_folio(struct folio *folio, bool sleep);
bool unwind_shim_is_folio_read(struct folio *folio);
struct folio *unwind_shim_read_ahead(struct file *file, u64 offset, u32 pages);
void unwind_shim_start_reading(struct file *file, u64 offset, u64 size);
bool unwind_shim_try_lock_pages(struct file *file);
void unwind_shim_unlock_pages(struct file *file);
struct folio *unwind_shim_make_folio(struct file *file, u64 offset);
int unwind_shim_read_and_unlock_folio(struct file *file, struct folio *folio);
bool unwind_shim_read_iter(struct file *file, u64 offset, void *buffer, size_t size, bool wait);

/* A mapping, as it was at one moment. */
struct unwind_shim_glimpse {
	struct unwind_shim_vma vma;	/* its file must not be used */
	struct unwind_shim_file file;
	bool found;			/* or else vma.start is where the hole starts */
};

/*
 * These take no lock and never wait. They need an RCU section, until whose end
 * the pointers that they give are valid. A glimpse needs page faults off, and
 * fails while the mapping is being changed. A folio needs interrupts off until
 * it is given back.
 */
bool unwind_shim_glimpse(u64 address, struct unwind_shim_glimpse *out);
bool unwind_shim_try_folio(struct address_space *pages, u64 offset, struct unwind_shim_folio *out);
void unwind_shim_give_back_folio(struct folio *folio);
bool unwind_shim_can_give_back_folio(void);
bool unwind_shim_in_fork(void);
/* Where the hole at @address starts, or @address. Only a hint. */
u64 unwind_shim_hole_start(u64 address);

/* What a walk did. */
struct unwind_shim_walk {
	u32 frames;
	u32 end;
	u32 hits;
	u32 misses;
	u32 guessed;
};

/* What a walk that may not wait lacked, besides perhaps a cache. */
struct unwind_shim_want {
	u64 address;		/* of code that it got no rule for, or 0 */
	bool is_return;
	bool is_cold;		/* a table was not in memory */
};

void unwind_rust_free_rules(void *rules);
bool unwind_rust_empty_rules(const void *rules);
u32 unwind_rust_rules_weight(void);
void unwind_rust_get_methods(unsigned char *text, size_t size);
bool unwind_rust_set_methods(const unsigned char *text, size_t size);
/* The length of the name, or 0 after the last reason. */
size_t unwind_rust_end_name(u32 end, const unsigned char **name);

#endif /* _UNWIND_WALK_SHIM_H */
