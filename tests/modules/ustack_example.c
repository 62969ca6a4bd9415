// SPDX-License-Identifier: GPL-2.0
/* The smallest tracer: it logs the user stack of the program that loads it. */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/module.h>
#include <linux/unwind_deferred.h>

static struct unwind_work work;

static void stack_ready(struct unwind_work *work, struct unwind_stacktrace *trace, u64 cookie)
{
	for (unsigned int i = 0; i < trace->nr; i++)
		pr_info("stack %llx: %#lx\n", cookie, trace->entries[i]);
}

static int __init example_init(void)
{
	int result = unwind_deferred_init(&work, stack_ready);
	u64 cookie;

	if (result)
		return result;
	result = unwind_deferred_request(&work, &cookie);
	if (result < 0) {
		unwind_deferred_cancel(&work);
		return result;
	}
	pr_info("requested %llx\n", cookie);
	return 0;
}

static void __exit example_exit(void)
{
	unwind_deferred_cancel(&work);
}

module_init(example_init);
module_exit(example_exit);
MODULE_DESCRIPTION("Logs the user stack of the program that loads it");
MODULE_LICENSE("GPL");
