/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _UNWIND_DEFERRED_SHIM_H
#define _UNWIND_DEFERRED_SHIM_H

#include <linux/srcu.h>
#include <linux/unwind_deferred.h>

extern struct srcu_struct unwind_shim_callbacks;

u64 unwind_shim_fresh_cookie(void);
u64 unwind_shim_user_ip(struct pt_regs *regs);
void unwind_shim_queue(struct callback_head *work);
void unwind_shim_reenter_soon(void);
void unwind_shim_forget_in_every_task(int tracer);

int unwind_rust_request(struct task_struct *task, struct unwind_work *work,
			u64 *cookie, bool until_exit);
void unwind_rust_deliver(struct callback_head *work);
void unwind_rust_cancel(struct unwind_work *work);
void unwind_rust_forget(struct task_struct *task, int tracer);

#endif /* _UNWIND_DEFERRED_SHIM_H */
