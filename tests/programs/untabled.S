/* SPDX-License-Identifier: GPL-2.0 */
/* Assembly with no table, which leaves a far caller's frame pointer in place. */
#include "asm.inc"

.macro mark
	mov	$MARK_SYSCALL, %eax
	xor	%edi, %edi
	syscall
.endm

begin saves_and_loops
	push	%rbx
	push	%r12
	sub	$40, %rsp
	mov	$1, %ebx
1:	mark
	dec	%ebx
	jnz	1b
	add	$40, %rsp
	pop	%r12
	pop	%rbx
	ret
end saves_and_loops

begin hides_its_frame
	push	%rbx
	mark
	hide_frame
	pop	%rbx
	ret
end hides_its_frame

/* As a JIT's functions of one argument, to be copied. All call it from the same offset. */
.macro generated name, prologue, epilogue
	.balign 64
label \name
	\prologue
	.balign 8
	call	*%rdi
	\epilogue
	ret
.endm

generated jit_framed, "push %rbp; mov %rsp, %rbp", "leave"
generated jit_small, "sub $8, %rsp", "add $8, %rsp"
generated jit_large, "sub $56, %rsp", "add $56, %rsp"
generated jit_hidden, "push %rbp; mov %rsp, %rbp; sub $16, %rsp", \
	"hide_frame; add $16, %rsp; pop %rbp"
	.balign 64
