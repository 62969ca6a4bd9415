/* SPDX-License-Identifier: GPL-2.0 */
/* COUNT functions, each with a rule of its own. One calls the next of the list that it is given. */
	.section .data.rel.ro
	.balign 8
	.globl functions
functions:
	.set number, 0
	.rept COUNT
	.set size, 8 + 16 * (number % 7)
	.text
	.balign 16
1:	.cfi_startproc
	sub $size, %rsp
	.cfi_adjust_cfa_offset size
	add $8, %rdi
	call *(%rdi)
	add $size, %rsp
	.cfi_adjust_cfa_offset -size
	ret
	.cfi_endproc
	.section .data.rel.ro
	.quad 1b
	.set number, number + 1
	.endr
	.quad 0
	.section .note.GNU-stack, "", @progbits
