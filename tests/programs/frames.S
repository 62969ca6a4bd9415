/* SPDX-License-Identifier: GPL-2.0 */
/* Code that no unwind table covers. */
#include "asm.inc"

/* with_frame_pointer(function, frame_pointer); it can be copied elsewhere, as a JIT's code. */
begin with_frame_pointer
#ifdef __x86_64__
	push	%rbp
	mov	%rsi, %rbp
	call	*%rdi
label with_frame_pointer_resumes
	hide_frame
	pop	%rbp
#else
	push	%ebp
	mov	12(%esp), %ebp
	sub	$8, %esp
	call	*16(%esp)
label with_frame_pointer_resumes
	hide_frame
	add	$8, %esp
	pop	%ebp
#endif
	ret
end with_frame_pointer

/* with_own_frame(function): the same, but it keeps the chain of frame pointers. */
begin with_own_frame
#ifdef __x86_64__
	push	%rbp
	mov	%rsp, %rbp
	call	*%rdi
#else
	push	%ebp
	mov	%esp, %ebp
	sub	$8, %esp
	call	*8(%ebp)
#endif
	leave
	ret
end with_own_frame
label frames_end
