// SPDX-License-Identifier: GPL-2.0 OR MIT

/* A program with the frames that compilers find hard, for each linker to lay out. */
#include <stdio.h>
#include <stdlib.h>

static void release(char **text)
{
	free(*text);
}

/* With -fexceptions, this has a personality routine and an exception table. */
int with_cleanup(int size)
{
	char *text __attribute__((cleanup(release))) = calloc(size, 1);

	return puts(text);
}

int realigned(int size)
{
	_Alignas(64) char buffer[64];

	return puts(fgets(buffer, 64, stdin)) + puts(fgets(__builtin_alloca(size), size, stdin));
}

/* The tests can move this to a segment of its own. */
[[gnu::section(".far")]] int far_away(int count)
{
	while (count--)
		if (getchar() < 0)
			return puts("short");
	return 0;
}

int main(int argc, char **argv)
{
	return with_cleanup(argc) + realigned(argc) + puts(argv[0]);
}
