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

static FRAME void last_link(struct chain *chain)
{
	note_caller(chain);
	chain->sum += direct_syscall(CHECKED_CALL, (long)&chain->callers[chain->first],
				     CHECKED_MAX_CALLERS - chain->first, chain->flags);
	if (chain->flags & CHECKED_NEXT_CALL_TOO)
		page_out_links(chain);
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
