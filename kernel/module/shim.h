/* SPDX-License-Identifier: GPL-2.0 */
/* What the module adds to the walking layer's line between Rust and C. */
#ifndef _USTACK_SHIM_H
#define _USTACK_SHIM_H

#include "../immediate/shim.h"
#include "../walk/shim.h"

u64 *ustack_shim_home(void);
u64 *ustack_shim_new_home(void);
struct vm_area_struct *ustack_shim_lock_vma(u64 address);
void ustack_shim_unlock_vma(struct vm_area_struct *vma);
void ustack_shim_get_file(struct file *file);
void ustack_shim_put_file(struct file *file);
void ustack_shim_sleep(u32 microseconds);

bool ustack_rust_walk(u64 *frames, u32 capacity, struct unwind_shim_walk *out);

#endif /* _USTACK_SHIM_H */
