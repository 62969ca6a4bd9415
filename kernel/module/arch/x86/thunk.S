/* SPDX-License-Identifier: GPL-2.0 */
/* The Rust object returns through the kernel's thunk. This is for a kernel that has none. */

#include <linux/linkage.h>
#include <asm/unwind_hints.h>

SYM_FUNC_START(ustack_plain_return)
	RET
SYM_FUNC_END(ustack_plain_return)
