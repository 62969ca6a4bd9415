// SPDX-License-Identifier: GPL-2.0
/* Like plugin.S, but the compiler's flags decide whether it has a frame pointer. */

void plugin_call(void (*function)(void))
{
#ifdef ENDLESS
	/* More DW_CFA_offset rules for the frame pointer than a walk may read. */
	asm volatile(".rept 250000; .cfi_escape 0x86, 2, 0x86, 2, 0x86, 2, 0x86, 2; .endr");
#endif
	function();
#ifdef TWICE
	/* No rule is cached for this return address. */
	function();
#endif
}
