/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A library with one function. Builds with different FRAME_BYTES have the same layout, so that
 * only the unwind rule for its return address tells them apart.
 */
#include "asm.inc"

/* plugin_call(function) */
begin_cfi plugin_call
	sub	$FRAME_BYTES, %rsp
#ifdef IDLE_RULES
	/* DW_CFA_def_cfa_offset, over and over. With DW_CFA_nop, no walk leaves a shortcut. */
	.rept IDLE_RULES / 4
	.cfi_escape 0x0e, 8, 0x0e, 8, 0x0e, 8, 0, 0
	.endr
#endif
	.cfi_def_cfa_offset FRAME_BYTES + 8
	call	*%rdi
	hide_frame
	add	$FRAME_BYTES, %rsp
	.cfi_def_cfa_offset 8
	ret
end_cfi plugin_call
