// SPDX-License-Identifier: MIT
/* Prints where its functions are, and then its own mappings. */
#include <stdio.h>

/* `bounded` is 4 bytes long. The 12 bytes after it belong to nothing; then comes `adjacent`. */
asm(".text\n"
	".type bounded, @function\nbounded: .fill 4, 1, 0x90\n.size bounded, 4\n"
	".fill 12, 1, 0xcc\n"
	".type adjacent, @function\nadjacent: .fill 4, 1, 0x90\n.size adjacent, 4\n"
	".type following, @function\nfollowing: .fill 4, 1, 0x90\n.size following, 4\n");

__attribute__((__visibility__("hidden"))) void bounded(void);

[[gnu::section(".far")]] static int distant(int x)
{
	return x + 1;
}

static int mangled(int x) asm("_ZN5space6methodEi");

static int mangled(int x)
{
	return x + 2;
}

int main(void)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	int c;

	printf("%p %p %p\n", bounded, distant, mangled);
	while ((c = getc(maps)) != EOF)
		putchar(c);
	return 0;
}
