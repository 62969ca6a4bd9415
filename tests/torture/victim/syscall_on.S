/* SPDX-License-Identifier: GPL-2.0 */
#include "../../programs/asm.h"

/* syscall_on(sp, fp) */
begin_cfi syscall_on
	mov	%rsp, %r8
	mov	%rbp, %r9
	mov	%rdi, %rsp
	mov	%rsi, %rbp
	mov	$MARK_SYSCALL, %eax
	syscall
	mov	%r8, %rsp
	mov	%r9, %rbp
	ret
end_cfi syscall_on

/* Never run. */
begin_cfi with_table
	.cfi_def_cfa %rbp, 16
	.cfi_offset %rbp, -16
	call	*%rax
label returns_with_table
	ud2
end_cfi with_table

	call	*%rax
label returns_without_table
	ud2
