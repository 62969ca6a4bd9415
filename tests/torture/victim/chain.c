// SPDX-License-Identifier: GPL-2.0
/* Chains of calls that differ every time, so that any other entry's stack is a wrong one. */
#include <alloca.h>

#include "victim.h"

static FRAME void small_link(struct chain *chain)
{
	uint8_t frame[8];

	pass_on(chain, frame, sizeof(frame));
}

static FRAME void medium_link(struct chain *chain)
{
	uint8_t frame[200];

	pass_on(chain, frame, sizeof(frame));
}

static FRAME void large_link(struct chain *chain)
{
	uint8_t frame[PAGE + 100];

	pass_on(chain, frame, sizeof(frame));
}

/* Its frame address is in the frame pointer. */
static FRAME void growing_link(struct chain *chain)
{
	size_t bytes = 1 + below(&chain->seed, 300);

	pass_on(chain, alloca(bytes), bytes);
}

/* Its frame address is a DWARF expression. */
static FRAME void realigned_link(struct chain *chain)
{
	_Alignas(64) uint8_t frame[64];

	keep(alloca(1 + below(&chain->seed, 100)));
	pass_on(chain, frame, sizeof(frame));
}

/* The chain itself lies above all links. */
static __always_inline void page_out_links(struct chain *chain)
{
	char *low = (char *)page_of(__builtin_dwarf_cfa()) + 2 * PAGE, *high = page_of(chain);

	check(!direct_syscall(SYS_madvise, (long)low, low < high ? high - low : 0, MADV_PAGEOUT),
	      "madvise");
}

#ifdef __x86_64__
static __always_inline long map_directly(int access, int flags, long file)
{
	long result = SYS_mmap;

	asm volatile("mov %4, %%r10; mov %5, %%r8; xor %%r9d, %%r9d; syscall" : "+a"(result)
		     : "D"(0), "S"(PAGE), "d"(access), "g"((long)flags), "g"(file)
		     : "rcx", "r8", "r9", "r10", "r11", "memory");
	return result;
}

/* Takes locks, changes mappings and the page cache, sleeps and spins, and calls nothing. */
static __always_inline void act_while_held(struct chain *chain, uint64_t *callers, long count)
{
	long file, page;

	direct_syscall(HELD_CALL, (long)callers, count, 0);
	file = direct_syscall(SYS_memfd_create, (long)"held", 0, 0);
	direct_syscall(SYS_ftruncate, file, PAGE, 0);
	page = map_directly(PROT_READ | PROT_WRITE, MAP_SHARED, file);
	*(char *)page = 1;
	direct_syscall(SYS_ftruncate, file, 0, 0);
	direct_syscall(SYS_munmap, page, PAGE, 0);
	direct_syscall(SYS_close, file, 0, 0);
	direct_syscall(SYS_poll, 0, 0, 1);
	for (int i = 0; i < 50000; i++)
		asm volatile("");
	direct_syscall(HELD_CALL, 0, 0, 0);
}
#else
#define act_while_held(...)
#endif

static FRAME void last_link(struct chain *chain)
{
	long result = CHECKED_CALL, count;
	uint32_t digest = 0;
	uint64_t *callers;

	note_caller(chain);
	callers = &chain->callers[chain->first];
	count = CHECKED_MAX_CALLERS - chain->first;
	/* perf and ftrace cannot read the callers, so frames.rs gets this as a fourth argument. */
	for (long half = 0; half < 2 * count; half++)
		digest = (digest ^ callers[half / 2] >> half % 2 * 32) * 16777619;
#ifdef __x86_64__
	asm volatile("mov %4, %%r10d; syscall" : "+a"(result)
		     : "D"(callers), "S"(count), "d"(chain->flags), "r"(digest)
		     : "rcx", "r10", "r11", "memory");
#else
	asm volatile("int $0x80" : "+a"(result)
		     : "b"(callers), "c"(count), "d"(chain->flags), "S"(digest) : "memory");
#endif
	chain->sum += result;
	if (chain->flags & CHECKED_NEXT_CALL_TOO)
		page_out_links(chain);
	if (chain->flags & CHECKED_HELD)
		act_while_held(chain, callers, count);
}

static link_function *choose(struct chain *chain)
{
	static link_function *const links[] = {
		small_link, medium_link, large_link, growing_link, realigned_link,
	};

	if (!chain->links_left--)
		return last_link;
	if (chain->detour && !below(&chain->seed, 3))
		return chain->detour;
	return links[below(&chain->seed, COUNT(links))];
}

uint64_t run_chain(struct chain chain)
{
	chain.choose = choose;
	chain.first = CHECKED_MAX_CALLERS;
	chain.links_left = 4 + below(&chain.seed, CHECKED_MAX_CALLERS - 4);
	choose(&chain)(&chain);
	return chain.sum;
}

uint64_t run_chains(struct chain model, unsigned int count)
{
	uint64_t seed = model.seed, sum = 0;

	while (count--) {
		model.seed = next(&seed);
		sum += run_chain(model);
	}
	return sum;
}

uint64_t calls(uint64_t seed)
{
	return run_chains((struct chain) { .seed = seed }, scaled(500));
}
