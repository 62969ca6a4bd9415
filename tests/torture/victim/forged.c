// SPDX-License-Identifier: GPL-2.0
/* Tables, mappings and stacks that no compiler made. */
#include <elf.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <sys/auxv.h>
#include <sys/stat.h>

#include "forged.h"

#define CODE (PROT_READ | PROT_EXEC)
#define DATA (PROT_READ | PROT_WRITE)
#define MANY_MAPPINGS 2000

struct image read_image(const char *name)
{
	char path[PATH_MAX];
	int file = open(sibling_path(name, path, sizeof(path)), O_RDONLY);
	struct image image = {};
	struct stat facts;
	Elf64_Ehdr *header;
	Elf64_Phdr *segments;

	check(file >= 0 && !fstat(file, &facts), path);
	image.size = facts.st_size;
	image.bytes = map(image.size, PROT_READ, MAP_PRIVATE, file);
	close(file);
	header = (Elf64_Ehdr *)image.bytes;
	segments = (Elf64_Phdr *)(image.bytes + header->e_phoff);
	for (Elf64_Phdr *segment = segments; segment < segments + header->e_phnum; segment++) {
		if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X))
			continue;
		/* The read-only data comes next, and ends with the tables. */
		image.code = segment->p_offset;
		image.code_size = segment->p_filesz;
		image.tables = segment[1].p_offset;
		image.tables_size = segment[1].p_filesz;
	}
	check(image.code_size && image.tables_size, "finding the tables");
	return image;
}

int file_holding(const void *bytes, size_t size)
{
	int file = memfd_create("forged", 0);

	check(file >= 0 && write(file, bytes, size) == (ssize_t)size, "memfd");
	return file;
}

long syscall_through(const struct image *image, char *const *bases, size_t count, uint64_t *seed)
{
	void *stack[FORGED_WORDS];

	for (size_t i = 0; i < FORGED_WORDS; i++) {
		if (i && !below(seed, 64))
			stack[i] = &stack[below(seed, FORGED_WORDS)];
		else
			stack[i] = bases[below(seed, count)] + image->code +
				   below(seed, image->code_size);
	}
	return syscall_on(stack, &stack[below(seed, FORGED_WORDS)]);
}

static void mutate(const struct image *image, uint8_t *bytes, uint64_t *seed)
{
	static const uint8_t extremes[] = { 0, 1, 0x0f, 0x10, 0x7f, 0x80, 0xff };
	size_t headers = 64 + 56 * ((Elf64_Ehdr *)image->bytes)->e_phnum;

	for (size_t left = 1 + below(seed, 32); left; left--) {
		size_t at = image->tables + below(seed, image->tables_size);

		if (!below(seed, 32))
			at = below(seed, headers);
		else if (!below(seed, 32))
			at = image->size - 1 - below(seed, 2048);
		bytes[at] = below(seed, 2) ? next(seed) : extremes[below(seed, COUNT(extremes))];
	}
}

uint64_t mutated(uint64_t seed)
{
	const struct image images[] = {
		read_image("victim"), read_image("library-sframe.so"), read_image("library-88.so"),
		read_image("library-unindexed.so"),
	};
	uint64_t sum = 0;

	for (int round = 0; round < COUNT(images) * scaled(6); round++) {
		const struct image *image = &images[round % COUNT(images)];
		uint8_t *bytes = malloc(image->size);
		char *base;
		int file;

		check(bytes != NULL, "malloc");
		mutate(image, memcpy(bytes, image->bytes, image->size), &seed);
		file = file_holding(bytes, image->size);
		base = map(image->size, CODE, MAP_PRIVATE, file);
		for (int walk = 0; walk < 8; walk++)
			sum += syscall_through(image, &base, 1, &seed);
		check(!munmap(base, image->size) && !close(file), "munmap");
		free(bytes);
	}
	return sum;
}

static struct image changing;
static char *places[2];
static _Atomic int changes_done;

static uint64_t walk_changing(uint64_t seed)
{
	while (!changes_done)
		syscall_through(&changing, places, COUNT(places), &seed);
	return 0;
}

/* Both places stay mapped, so that nothing else can come to lie there. */
static void change_something(int file, const struct image *other, uint64_t *seed)
{
	char *here = places[below(seed, 2)], *there = places[here == places[0]];
	const struct image *image = below(seed, 2) ? &changing : other;
	size_t size = changing.size;

	switch (below(seed, 5)) {
	case 0:
		check(!ftruncate(file, below(seed, size)), "ftruncate");
		break;
	case 1:
		check(pwrite(file, image->bytes, image->size, 0) > 0, "pwrite");
		break;
	case 2:
		check(!mprotect(here + PAGE * below(seed, size / PAGE), PAGE,
				below(seed, 3) ? CODE : PROT_NONE), "mprotect");
		break;
	case 3:
		check(mremap(map(size, CODE, MAP_SHARED, file), size, size,
			     MREMAP_MAYMOVE | MREMAP_FIXED, there) == there, "mremap");
		break;
	default:
		check(mmap(here, size, CODE, MAP_PRIVATE | MAP_FIXED, file, 0) == here, "mmap");
	}
}

uint64_t rewritten(uint64_t seed)
{
	struct job walkers[] = { { walk_changing, seed }, { walk_changing, ~seed } };
	struct image other = read_image("library-sframe.so");
	int file;

	changing = read_image("victim");
	file = file_holding(changing.bytes, changing.size);
	for (size_t i = 0; i < COUNT(places); i++) {
		places[i] = map(changing.size, CODE, MAP_SHARED, file);
		start_job(&walkers[i]);
	}
	for (int round = 0; round < scaled(60); round++)
		change_something(file, &other, &seed);
	changes_done = 1;
	return finish_job(&walkers[0]) + finish_job(&walkers[1]) + next(&seed);
}

uint64_t mappings(uint64_t seed)
{
	struct image image = read_image("library-unindexed.so");
	int file = file_holding(image.bytes, image.size);
	size_t count = scaled(MANY_MAPPINGS);
	static char *bases[MANY_MAPPINGS];
	uint64_t sum = 0;

	for (size_t i = 0; i < count; i++)
		bases[i] = map(image.size, CODE, MAP_PRIVATE, file);
	for (int walk = 0; walk < scaled(40); walk++)
		sum += syscall_through(&image, bases, count, &seed);
	return sum;
}

static void *signal_trampoline(void)
{
	struct sigaction action = { .sa_handler = SIG_IGN };

	check(!sigaction(SIGUSR1, &action, NULL), "sigaction");
	check(!sigaction(SIGUSR1, NULL, &action), "sigaction");
	return action.sa_restorer;
}

uint64_t wild(uint64_t seed)
{
	void *code[] = { returns_with_table, returns_without_table, signal_trampoline() };
	char *page = map(3 * PAGE, DATA, MAP_PRIVATE, -1);
	char *vdso = (char *)getauxval(AT_SYSINFO_EHDR);
	char *other = map(PAGE, DATA, MAP_SHARED, -1);
	char *const spots[] = {
		page, other, page + PAGE - 8, page + PAGE, page + 2 * PAGE, vdso, vdso - PAGE, NULL,
		(char *)(1UL << 47), (char *)(1UL << 63),
		(char *)(-1UL << 47), (char *)(-1UL << 31),
	};
	uint64_t sum = 0;

	check(!mprotect(page + PAGE, PAGE, PROT_NONE) && !munmap(page + 2 * PAGE, PAGE), "holes");
	for (int round = 0; round < scaled(300); round++) {
		/* Frames and signal frames that lead to themselves and to one another. */
		for (size_t i = 0; i < 2 * PAGE / sizeof(char *); i++) {
			char **word = (char **)(i % 2 ? page : other) + i / 2;

			if (below(&seed, 2))
				*word = code[below(&seed, COUNT(code))];
			else
				*word = spots[below(&seed, 2)] + 8 * below(&seed, 4);
		}
		sum += syscall_on(spots[below(&seed, round % 2 ? 2 : COUNT(spots))] -
				  (round % 4 ? 0 : below(&seed, 16)),
				  spots[below(&seed, round % 3 ? 2 : COUNT(spots))]);
	}
	return sum;
}
