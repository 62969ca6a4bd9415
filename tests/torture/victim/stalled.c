// SPDX-License-Identifier: GPL-2.0
/* Stacks and tables behind a server that never answers. A walk that asks it never ends. */
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/ioctl.h>

#include "forged.h"

#define WALKS 50

/* Reading any page of the range that is not in memory yet now waits for ever. */
static int leave_unserved(void *start, size_t size)
{
	struct uffdio_register range = {
		.range = { (uintptr_t)start, (size + PAGE - 1) & -PAGE },
		.mode = UFFDIO_REGISTER_MODE_MISSING,
	};
	struct uffdio_api api = { .api = UFFD_API };
	int faults = syscall(SYS_userfaultfd, O_NONBLOCK);

	check(faults >= 0 && !ioctl(faults, UFFDIO_API, &api) &&
	      !ioctl(faults, UFFDIO_REGISTER, &range), "userfaultfd");
	return faults;
}

/* Walks into the mapping as code, as the stack and as a frame. */
static uint64_t walk_into(const struct image *image, char *base, uint64_t seed)
{
	void *top = returns_without_table;
	char *tables = base + image->tables;
	uint64_t sum = 0;

	for (int walk = 0; walk < scaled(WALKS); walk++) {
		sum += syscall_through(image, &base, 1, &seed);
		sum += syscall_on(tables + below(&seed, 64), NULL);
		sum += syscall_on(&top, tables);
	}
	return sum + next(&seed);
}

uint64_t userfault(uint64_t seed)
{
	struct image image = read_image("library-88.so");
	/* The file has a hole where its tables are. */
	int file = file_holding(image.bytes, image.tables);
	uint64_t sum = 0;

	check(!ftruncate(file, image.size), "ftruncate");
	for (int shared = 0; shared < 2; shared++) {
		char *base = map(image.size, PROT_READ | PROT_WRITE | PROT_EXEC,
				 shared ? MAP_SHARED : MAP_PRIVATE, shared ? file : -1);
		int faults = leave_unserved(base, image.size);
		struct uffd_msg message;

		sum += walk_into(&image, base, seed);
		if (read(faults, &message, sizeof(message)) >= 0)
			errx(1, "a walk asked for a page");
	}
	return sum;
}

static char *unserved;

static uint64_t block(uint64_t in_kernel)
{
	if (in_kernel & 1)
		return chdir(unserved);
	return *unserved;
}

/* Some threads wait with requests pending, and one keeps walking. Ends only by being killed. */
uint64_t blocked(uint64_t seed)
{
	struct job jobs[] = { { block, 0 }, { block, 1 } };
	struct pollfd faults = { .events = POLLIN };
	struct uffd_msg message;

	unserved = map(PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE, -1);
	faults.fd = leave_unserved(unserved, PAGE);
	for (size_t i = 0; i < COUNT(jobs); i++) {
		start_job(&jobs[i]);
		while (read(faults.fd, &message, sizeof(message)) < 0)
			poll(&faults, 1, -1);
	}
	check(write(STDOUT_FILENO, "ready\n", 6) == 6, "write");
	for (;;) {
		syscall_on(unserved, unserved);
		run_chain((struct chain) { .seed = next(&seed) });
	}
}

/* $STALLED_FILE is library-88.so, on a FUSE server that answers no read. */
uint64_t fuse(uint64_t seed)
{
	struct image image = read_image("library-88.so");
	int file = open(getenv("STALLED_FILE") ?: "", O_RDONLY);

	check(file >= 0, "$STALLED_FILE");
	return walk_into(&image, map(image.size, PROT_READ | PROT_EXEC, MAP_PRIVATE, file), seed);
}
