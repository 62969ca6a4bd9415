// SPDX-License-Identifier: GPL-2.0
/* True stacks, while mappings change and memory is short. */
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>

#include "victim.h"

/* The buffer, the rule cache, an index and its counter, and some for reading the file. */
#define ALLOCATIONS 12

static link_function *load(const char *name, void **handle)
{
	char path[PATH_MAX];

	*handle = dlopen(sibling_path(name, path, sizeof(path)), RTLD_NOW);
	if (!*handle)
		errx(1, "%s", dlerror());
	return dlsym(*handle, "library_link");
}

static link_function *resident;
static _Atomic int loading_done;

static uint64_t call_resident(uint64_t seed)
{
	while (!loading_done)
		run_chain((struct chain) { .seed = next(&seed), .detour = resident });
	return 0;
}

/* The code stays where it is and stays executable, so the stacks through it stay whole. */
static uint64_t disturb_resident(uint64_t seed)
{
	while (!loading_done) {
		int access = PROT_READ | PROT_EXEC | (below(&seed, 2) ? PROT_WRITE : 0);

		check(!mprotect(page_of(resident), PAGE, access), "mprotect");
		usleep(1000);
	}
	return 0;
}

/* The two builds take turns at the same address. */
uint64_t libraries(uint64_t seed)
{
	struct job caller = { call_resident, seed }, disturber = { disturb_resident, seed };
	link_function *previous = NULL;
	uint64_t sum = 0, reuses = 0;
	void *handle;

	resident = load("library-sframe.so", &handle);
	start_job(&caller);
	start_job(&disturber);
	for (int round = 0; round < 2 * scaled(4); round++) {
		link_function *link = load(round % 2 ? "library-24.so" : "library-88.so", &handle);

		sum += run_chains((struct chain) { .seed = next(&seed), .detour = link }, 4);
		dlclose(handle);
		reuses += link == previous;
		previous = link;
	}
	check(reuses, "the two builds never had one address");
	loading_done = 1;
	return sum + finish_job(&caller) + finish_job(&disturber);
}

uint64_t swapped(uint64_t seed)
{
	struct chain model = { .seed = seed, .flags = CHECKED_NEXT_CALL_TOO };

	return run_chains(model, scaled(20));
}

uint64_t failing(uint64_t seed)
{
	int own_file = open("/proc/self/exe", O_RDONLY);
	uint64_t sum = 0;

	for (unsigned long nth = 1; nth <= ALLOCATIONS; nth++) {
		struct chain chain = {
			.seed = next(&seed),
			.flags = CHECKED_MAY_BE_CUT | nth << CHECKED_FAIL_SHIFT,
		};
		pid_t child;

		if (below(&seed, 2))
			chain.flags |= CHECKED_KEEP_FAILING;
		check(!posix_fadvise(own_file, 0, 0, POSIX_FADV_DONTNEED), "posix_fadvise");
		/* Not libc's fork(), whose system calls in the child would take the first walk. */
		child = direct_syscall(SYS_fork, 0, 0, 0);
		if (!child) {
			uint64_t result = run_chain(chain);

			/* Once there is memory again, so are whole stacks. */
			_exit((result + run_chain((struct chain) { .seed = seed })) & 63);
		}
		sum = sum * 31 + wait_for(child);
	}
	return sum;
}

static uint64_t calls_that_may_be_cut(uint64_t seed)
{
	return run_chains((struct chain) { .seed = seed, .flags = CHECKED_MAY_BE_CUT }, 3);
}

/* Grows past the limit of its cgroup, while new threads need buffers. */
uint64_t cramped(uint64_t seed)
{
	const size_t bytes = 128 * PAGE;
	uint64_t sum = 0;

	/* The input ends once the process is in the cgroup. */
	check(!read(STDIN_FILENO, &sum, 1), "read");
	for (int round = 0; round < 8; round++) {
		memset(map(bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE, -1), 1, bytes);
		sum += in_threads(calls_that_may_be_cut, next(&seed), 2);
	}
	return sum;
}
