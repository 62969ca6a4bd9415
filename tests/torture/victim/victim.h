/* SPDX-License-Identifier: GPL-2.0 */
/* What the files of the victim share. */
#ifndef VICTIM_H
#define VICTIM_H

#include <pthread.h>
#include <stdint.h>
#include <sys/mman.h>

#include "../../modules/torture/checked_call.h"
#include "../../programs/mark.h"

#define COUNT(array) (sizeof(array) / sizeof(*(array)))

/* SplitMix64. Each thread has a state of its own, so that results depend on the seed alone. */
static inline uint64_t next(uint64_t *state)
{
	uint64_t value = *state += 0x9e3779b97f4a7c15;

	value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
	value = (value ^ value >> 27) * 0x94d049bb133111eb;
	return value ^ value >> 31;
}

static inline size_t below(uint64_t *state, size_t limit)
{
	return next(state) % limit;
}

/* A random chain of calls, which notes its return addresses and ends in a checked call. */
struct chain;
typedef void link_function(struct chain *chain);

struct chain {
	uint64_t seed;
	/* CHECKED_*. The next call, if it is checked too, pages out the links' frames. */
	unsigned long flags;
	/* If set, every third link or so. */
	link_function *detour;

	link_function *(*choose)(struct chain *chain);
	unsigned int links_left;
	unsigned int first;
	uint64_t callers[CHECKED_MAX_CALLERS];
	uint64_t sum;
};

static __always_inline void note_caller(struct chain *chain)
{
	chain->callers[--chain->first] = (uintptr_t)__builtin_return_address(0);
}

/* The body of a link. What it keeps in its frame goes into the result. */
static __always_inline void pass_on(struct chain *chain, uint8_t *frame, size_t bytes)
{
	frame[0] = frame[bytes - 1] = next(&chain->seed);
	keep(frame);
	note_caller(chain);
	chain->choose(chain)(chain);
	keep(frame);
	chain->sum = chain->sum * 31 + frame[0] + frame[bytes - 1];
}

/* chain.c: both return a result that depends only on the seed. */
uint64_t run_chain(struct chain chain);
uint64_t run_chains(struct chain model, unsigned int count);

/* main.c */
unsigned int scaled(unsigned int rounds);
const char *sibling_path(const char *name, char *buffer, size_t size);
void *map(size_t bytes, int access, int flags, int file);

struct job {
	uint64_t (*run)(uint64_t seed);
	uint64_t seed, result;
	pthread_t thread;
};

void start_job(struct job *job);
uint64_t finish_job(struct job *job);
uint64_t in_threads(uint64_t (*run)(uint64_t seed), uint64_t seed, unsigned int count);

/* The scenarios. */
uint64_t calls(uint64_t seed);
uint64_t threads(uint64_t seed);
uint64_t processes(uint64_t seed);
uint64_t signals(uint64_t seed);
uint64_t libraries(uint64_t seed);
uint64_t swapped(uint64_t seed);
uint64_t failing(uint64_t seed);
uint64_t cramped(uint64_t seed);
uint64_t held(uint64_t seed);
uint64_t mutated(uint64_t seed);
uint64_t rewritten(uint64_t seed);
uint64_t mappings(uint64_t seed);
uint64_t wild(uint64_t seed);
uint64_t userfault(uint64_t seed);
uint64_t blocked(uint64_t seed);
uint64_t fuse(uint64_t seed);

#endif /* VICTIM_H */
