/* SPDX-License-Identifier: GPL-2.0 */
/* Comes before every file: how a module's view of Linux differs from the tree's. */
#ifndef _USTACK_COMPAT_H
#define _USTACK_COMPAT_H

#include <linux/ftrace.h>
#include <linux/mm.h>
#include <linux/sysctl.h>
#include <linux/uprobes.h>
#include <linux/version.h>
#include <linux/workqueue.h>
#include <asm/tlbflush.h>

/* Older deferral lacks what the module relies on, so there it serves immediate walks alone. */
#if defined(CONFIG_UNWIND_USER) && LINUX_VERSION_CODE >= KERNEL_VERSION(7, 3, 0)
#define HAS_DEFERRAL 1
#else
#define HAS_DEFERRAL 0
#define system_dfl_long_wq system_unbound_wq
#endif

#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 18, 0)
#define mm_flags_test(flag, mm) test_bit(flag, &(mm)->flags)
#endif

#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 13, 0)
#define register_sysctl_sz(path, table, size) register_sysctl_sz(path, (void *)(table), size)
#define LIST_LRU_LOCK_PARAMETER spinlock_t *lock,
#endif

bool ustack_uaccess_okay(void);
#undef nmi_uaccess_okay
#define nmi_uaccess_okay ustack_uaccess_okay

unsigned long ustack_trampoline_vaddr(void);
#define uprobe_get_trampoline_vaddr ustack_trampoline_vaddr

/* Only the method "fp" by itself asks, and then misses the caller of a probed function. */
#define is_uprobe_at_func_entry(regs) ((void)(regs), false)

#endif /* _USTACK_COMPAT_H */
