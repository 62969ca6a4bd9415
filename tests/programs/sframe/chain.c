// SPDX-License-Identifier: GPL-2.0
/*
 * _start -> outer -> with_alloca -> large_frame -> leaf, with no C library.
 * Each round, leaf spins and then makes one getppid system call. Exits with 0.
 */
#define NOINLINE __attribute__((noipa))
#define ROUNDS 200
#define SPINS 200000
#define NR_GETPPID 110

NOINLINE long leaf(char *scratch)
{
	long result, spins = SPINS;

	while (spins--)
		asm volatile("" : : "r"(scratch) : "memory");
	asm volatile("syscall" : "=a"(result) : "a"(NR_GETPPID) : "rcx", "r11");
	return result;
}

/* Needs 32-bit offsets, and uses the frame pointer register for data. */
NOINLINE long large_frame(char *scratch)
{
	char buffer[70000];

	asm volatile("xor %%ebp, %%ebp" : : "r"(scratch) : "rbp");
	return leaf(buffer) + 1;
}

/* Its frame address comes from the frame pointer that large_frame saved. */
NOINLINE long with_alloca(long size)
{
	return large_frame(__builtin_alloca(size)) + 1;
}

/* Needs 16-bit offsets and 16-bit row addresses. */
NOINLINE void outer(void)
{
	char buffer[300];
	int round;

	asm volatile(".skip 300, 0x90" : : "r"(buffer) : "memory");
	for (round = 0; round < ROUNDS; round++)
		with_alloca(round + 1);
}

asm(".text\n"
	".globl _start\n"
	".type _start, @function\n"
	"_start:\n"
	".cfi_startproc\n"
	".cfi_undefined rip\n"
	"xor %ebp, %ebp\n"
	"call outer\n"
	"mov $231, %eax\n"	/* exit_group */
	"xor %edi, %edi\n"
	"syscall\n"
	".cfi_endproc\n"
	".size _start, . - _start\n");
