/* SPDX-License-Identifier: GPL-2.0 */
/* x86-64 functions whose unwind tables are unusual, but true at every instruction. */
#include "asm.inc"

#define DW_CFA_def_cfa_expression 0x0f
#define DW_OP_deref 0x06
#define DW_OP_plus_uconst 0x23
#define DW_OP_breg_rsp 0x77

/* The return address is the first byte of the next function, whose rules differ. */
begin_cfi ends_in_call
	sub	$72, %rsp
	.cfi_def_cfa_offset 80
	call	*%rdi
end_cfi ends_in_call

/* Here it is the other way round: the byte before the interrupted one has the wrong rules. */
begin_cfi traps_at_once
	ud2
end_cfi traps_at_once

/* The frame address is in a scratch register, then in memory, as in libcrypto. */
begin_cfi cfa_in_scratch_then_memory
	mov	%rsp, %r11
	.cfi_def_cfa_register %r11
	sub	$200, %rsp
	and	$-64, %rsp
	mov	%r11, 24(%rsp)
	.cfi_escape DW_CFA_def_cfa_expression, 5
	.cfi_escape DW_OP_breg_rsp, 24, DW_OP_deref, DW_OP_plus_uconst, 8
	xor	%r11d, %r11d
	call	*%rdi
	mov	24(%rsp), %rsi
	.cfi_def_cfa %rsi, 8
	mov	%rsi, %rsp
	.cfi_def_cfa_register %rsp
	ret
end_cfi cfa_in_scratch_then_memory

/* The frame address is in a register that the callee saves and then uses. */
begin_cfi cfa_in_rbx
	push	%rbx
	.cfi_def_cfa_offset 16
	.cfi_offset %rbx, -16
	mov	%rsp, %rbx
	.cfi_def_cfa_register %rbx
	sub	$100, %rsp
	and	$-32, %rsp
	call	uses_rbx_and_rbp
	mov	%rbx, %rsp
	.cfi_def_cfa_register %rsp
	pop	%rbx
	.cfi_def_cfa_offset 8
	.cfi_restore %rbx
	ret
end_cfi cfa_in_rbx

/* It keeps the caller's rbp in another register. */
begin_cfi uses_rbx_and_rbp
	push	%rbx
	.cfi_def_cfa_offset 16
	.cfi_offset %rbx, -16
	mov	%rbp, %rbx
	.cfi_register %rbp, %rbx
	mov	$1, %ebp
	call	*%rdi
	mov	%rbx, %rbp
	.cfi_restore %rbp
	pop	%rbx
	.cfi_def_cfa_offset 8
	.cfi_restore %rbx
	ret
end_cfi uses_rbx_and_rbp

/* Marks with this stack pointer. Its table does not know, so this one is not true. */
begin_cfi mark_on_stack
	xchg	%rdi, %rsp
	mov	$MARK_SYSCALL, %eax
	syscall
	xchg	%rdi, %rsp
	ret
end_cfi mark_on_stack
