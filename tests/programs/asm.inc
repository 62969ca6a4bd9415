/* SPDX-License-Identifier: GPL-2.0 */
/* For the assembly files. */

#define MARK_SYSCALL 4242

.macro begin name
	.globl \name
	.type \name, @function
\name:
.endm

.macro end name
	.size \name, . - \name
.endm

/* The same, for a function with an unwind table. */
.macro begin_cfi name
	begin \name
	.cfi_startproc
.endm

.macro end_cfi name
	.cfi_endproc
	end \name
.endm

/* A place that tests refer to. */
.macro label name
	.globl \name
\name:
.endm

/* Changes nothing, but the code no longer shows where its frame is. */
.macro hide_frame
#ifdef __x86_64__
	xor	$0, %rsp
#else
	xor	$0, %esp
#endif
.endm

	.section .note.GNU-stack, "", @progbits
	.text
