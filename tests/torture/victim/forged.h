/* SPDX-License-Identifier: GPL-2.0 */
/* Forged stacks, whose code is never run and so can be anything. */
#ifndef FORGED_H
#define FORGED_H

#include "victim.h"

#define FORGED_WORDS 2048

/* An ELF file in memory, and the file offsets of its code and its tables. */
struct image {
	uint8_t *bytes;
	size_t size, code, code_size, tables, tables_size;
};

struct image read_image(const char *name);
int file_holding(const void *bytes, size_t size);

/* Makes a system call with these registers. Its table says that *sp is its return address. */
long syscall_on(const void *sp, const void *fp);

/* Return addresses whose rule is the frame pointer, by a table and for want of one. */
extern char returns_with_table[], returns_without_table[];

/* syscall_on() a stack of addresses in the code of these mappings of the image. */
long syscall_through(const struct image *image, char *const *bases, size_t count, uint64_t *seed);

#endif /* FORGED_H */
