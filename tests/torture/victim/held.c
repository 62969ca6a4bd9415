// SPDX-License-Identifier: GPL-2.0
/* Stacks that immediate walks must get right while other threads take everything from under them. */
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/sendfile.h>

#include "victim.h"

/* The library's first page has its headers, the second its code, and the third its tables. */
#define CODE_END (2 * PAGE)

static link_function *copied_link;
static int original, copy;
static _Atomic int done;

static uint64_t held_calls(uint64_t seed)
{
	struct chain model = {
		.seed = seed, .flags = CHECKED_HELD | CHECKED_MAY_BE_CUT, .detour = copied_link,
	};

	return run_chains(model, scaled(24));
}

static void copy_from(off_t offset)
{
	check(lseek(copy, offset, SEEK_SET) == offset, "lseek");
	check(sendfile(copy, original, &offset, 1 << 20) > 0, "sendfile");
}

static uint64_t end_at_once(uint64_t seed)
{
	return seed;
}

static uint64_t disturb(uint64_t seed)
{
	while (!done) {
		pid_t child;

		switch (below(&seed, 5)) {
		case 0:
			check(!ftruncate(copy, CODE_END), "ftruncate");
			usleep(2000);
			copy_from(CODE_END);
			break;
		case 1:
			munmap(map(PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE, copy), PAGE);
			break;
		case 2:
			mprotect(page_of(copied_link), PAGE, PROT_READ | PROT_WRITE | PROT_EXEC);
			mprotect(page_of(copied_link), PAGE, PROT_READ | PROT_EXEC);
			break;
		case 3:
			in_threads(end_at_once, seed, 1);
			break;
		default:
			child = fork();
			if (!child)
				_exit(0);
			wait_for(child);
		}
		usleep(5000);
	}
	return 0;
}

uint64_t held(uint64_t seed)
{
	struct job disturber = { disturb, seed };
	char path[PATH_MAX], *link;
	Dl_info library;
	uint64_t sum;

	link = dlsym(dlopen(sibling_path("library-24.so", path, sizeof(path)), RTLD_NOW),
		     "library_link");
	check(link && dladdr(link, &library), path);
	original = open(path, O_RDONLY);
	copy = memfd_create("library", 0);
	copy_from(0);
	copied_link = map(CODE_END, PROT_READ | PROT_EXEC, MAP_PRIVATE, copy) +
		      (link - (char *)library.dli_fbase);
	start_job(&disturber);
	sum = in_threads(held_calls, seed, 2);
	done = 1;
	return sum + finish_job(&disturber);
}
