// SPDX-License-Identifier: GPL-2.0
/*
 * Frames that stretch the format, for a library that is read but never run.
 * An assembler leaves out the functions that its version of SFrame cannot describe.
 */
#include "shapes.h"

/* Three PLT entries, whose rows repeat. */
void through_plt(void)
{
	first(0);
	second(0);
	third(0);
}

/* The frame address is in a scratch register, and then in memory. */
void realigned(long size)
{
	_Alignas(64) char buffer[64];

	first(buffer);
	second(__builtin_alloca(size));
}

/* Over 64 KiB, for 32-bit row addresses. */
void long_function(void)
{
	asm volatile(".skip 66000, 0x90");
	first(0);
	second(0);
}

#define FUNCTION(name, body) \
	asm(".text\n.globl " #name "\n.type " #name ", @function\n" #name ":\n.cfi_startproc\n" \
	    body ".cfi_endproc\n.size " #name ", . - " #name "\n")

FUNCTION(return_in_register,
	 "pop %rdi\n"
	 ".cfi_def_cfa_offset 0\n"
	 ".cfi_register rip, rdi\n"
	 "push %rdi\n"
	 ".cfi_def_cfa_offset 8\n"
	 ".cfi_offset rip, -8\n"
	 "ret\n");

FUNCTION(signal_frame, ".cfi_signal_frame\nnop\nret\n");

FUNCTION(outermost, ".cfi_undefined rip\nnop\nhlt\n");

/* More rows than one read takes. */
FUNCTION(many_rows,
	 ".rept 60\npush %rax\n.cfi_adjust_cfa_offset 8\n.endr\n"
	 ".rept 60\npop %rax\n.cfi_adjust_cfa_offset -8\n.endr\n"
	 "ret\n");
