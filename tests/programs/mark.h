/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What the test programs share. Each is a list of scenarios, and runs those that its arguments
 * name, as NAME or NAME=ARGUMENT. A scenario calls mark() where a test wants a stack. A program
 * fails if it could not bring about its situation, so no test passes without having met it.
 */
#ifndef MARK_H
#define MARK_H

#include <err.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define MARK_SYSCALL 4242
#define REHEARSAL_MS 40
#define PAGE 4096UL

/* A function that keeps its name and its own frame. */
#ifdef __clang__
#define FRAME __attribute_noinline__
#else
#define FRAME __attribute__((noipa))
#endif

/* Makes the compiler believe that this memory is used. */
static __always_inline void keep(const void *memory)
{
	asm volatile("" : : "r"(memory) : "memory");
}

/* A system call from the calling function itself, with no frame of libc's. */
static __always_inline long direct_syscall(long number, long first, long second, long third)
{
	char slot;

	/* A function that never uses its stack gets no frame pointer, whatever the flags say. */
	keep(&slot);
#ifdef __x86_64__
	asm volatile("syscall" : "+a"(number) : "D"(first), "S"(second), "d"(third)
		     : "rcx", "r11", "memory");
#else
	asm volatile("int $0x80" : "+a"(number) : "b"(first), "c"(second), "d"(third) : "memory");
#endif
	return number;
}

/* For walks that may not wait: $USTACK_REHEARSALS, each of which lets the kernel fetch more. */
static int rehearsals;

static __always_inline void mark(void)
{
	for (int left = rehearsals; left; left--) {
		direct_syscall(MARK_SYSCALL, 1, 0, 0);
		direct_syscall(SYS_poll, 0, 0, REHEARSAL_MS);
	}
	direct_syscall(MARK_SYSCALL, 0, 0, 0);
}

static __always_inline void raise_directly(int signal)
{
	direct_syscall(SYS_kill, getpid(), signal, 0);
}

static inline void check(int holds, const char *what)
{
	if (!holds)
		err(1, "%s", what);
}

static inline void *page_of(const void *address)
{
	return (void *)((unsigned long)address & -PAGE);
}

static inline int wait_for(pid_t child)
{
	int status = 0;

	check(child > 0 && waitpid(child, &status, 0) == child, "waitpid");
	return status;
}

struct scenario {
	const char *name;
	void (*run)(const char *argument);
};

#define SCENARIO(function) { #function, function }

/* The list ends with an empty entry. Inlined, so that a scenario's caller is main(). */
static __always_inline int run_scenarios(char **words, const struct scenario *list)
{
	rehearsals = atoi(getenv("USTACK_REHEARSALS") ?: "0");
	while (*++words) {
		const struct scenario *scenario = list;
		char *argument = *words;
		const char *name = strsep(&argument, "=");

		while (scenario->name && strcmp(scenario->name, name))
			scenario++;
		if (!scenario->name)
			errx(2, "no scenario is named %s", name);
		scenario->run(argument ?: "");
	}
	return 0;
}

#endif /* MARK_H */
