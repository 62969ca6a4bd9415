// SPDX-License-Identifier: GPL-2.0
/* Code that has no table, or that is not mapped plainly from its own file. */
#include <elf.h>
#include <fcntl.h>
#include <sys/mman.h>
#include "assembly.h"
#include "mark.h"

#define JIT_BYTES 64

static void (*below_far_caller)(void);
static calling *jit;

static FRAME void leaf(void)
{
	mark();
}

static FRAME void near(void)
{
	below_far_caller();
}

/* Its array gives it a frame pointer in any build. */
static FRAME void far_caller(void (*function)(void), int bytes)
{
	char array[bytes];

	keep(array);
	below_far_caller = function;
	near();
}

static FRAME void proven(const char *unused)
{
	far_caller(saves_and_loops, 32);
}

static FRAME void hidden(const char *unused)
{
	far_caller(hides_its_frame, 32);
}

static FRAME void enter_jit(void)
{
	jit(leaf);
}

/* Rewrites one function of a memfd through a second mapping, so that no mapping changes. */
static FRAME void rewritten(const char *unused)
{
	calling *versions[] = { jit_framed, jit_small, jit_large, jit_hidden, jit_small };
	int file = memfd_create("code", 0);
	char *writable;

	check(!ftruncate(file, PAGE), "ftruncate");
	writable = mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, file, 0);
	jit = mmap(NULL, PAGE, PROT_READ | PROT_EXEC, MAP_SHARED, file, 0);
	for (size_t i = 0; i < sizeof(versions) / sizeof(*versions); i++) {
		memcpy(writable, versions[i], JIT_BYTES);
		far_caller(enter_jit, 32);
	}
}

/* Only its table can get a walk out of this. */
[[gnu::aligned(4096), gnu::section("moved")]] FRAME void moved_function(void)
{
	char buffer[40];

	keep(buffer);
	leaf();
	asm volatile("xor $0, %%rsp" : : : "cc");
}

/* As loaders do that put text on huge pages. */
static FRAME void moved_text(const char *unused)
{
	char *copy = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	memcpy(copy, moved_function, PAGE);
	check(!mprotect(copy, PAGE, PROT_READ | PROT_EXEC), "mprotect");
	check(mremap(copy, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, moved_function) != MAP_FAILED,
	      "mremap");
	moved_function();
}

/* Loads the plugin that starts two pages into this file, as from an archive. */
static FRAME void embedded(const char *path)
{
	const int file = open(path, O_RDONLY), base = 2 * PAGE;
	char *image = mmap(NULL, 4 * PAGE, PROT_READ, MAP_PRIVATE, file, base);
	Elf64_Ehdr *header = (void *)image;

	check(image != MAP_FAILED && !memcmp(image, ELFMAG, SELFMAG), path);
	check(!mprotect(page_of(image + header->e_entry), PAGE, PROT_READ | PROT_EXEC), "mprotect");
	((calling *)(image + header->e_entry))(leaf);
}

int main(int argc, char **argv)
{
	static const struct scenario list[] = {
		SCENARIO(proven), SCENARIO(hidden), SCENARIO(rewritten), SCENARIO(moved_text),
		SCENARIO(embedded), {}
	};

	return run_scenarios(argv, list);
}
