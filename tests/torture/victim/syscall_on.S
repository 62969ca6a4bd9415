/* SPDX-License-Identifier: GPL-2.0 */
/* See forged.h. */
#include <asm/unistd.h>

	.globl	syscall_on, returns_with_table, returns_without_table
	.text

syscall_on:
	.cfi_startproc
	mov	%rsp, %r8
	mov	%rbp, %r9
	mov	%rdi, %rsp
	mov	%rsi, %rbp
	mov	$__NR_sched_get_priority_max, %eax
	mov	$1, %edi	/* SCHED_FIFO, for a result that is not zero */
	syscall
	mov	%r8, %rsp
	mov	%r9, %rbp
	ret
	.cfi_endproc

/* The rest is never run. */
	.cfi_startproc
	.cfi_def_cfa %rbp, 16
	.cfi_offset %rbp, -16
	call	*%rax
returns_with_table:
	ud2
	.cfi_endproc

	call	*%rax
returns_without_table:
	ud2

	.section .note.GNU-stack, "", @progbits
