// SPDX-License-Identifier: GPL-2.0
/* Chains of frame pointers, good and bad, and code made at run time. */
#include <sys/mman.h>
#include "assembly.h"
#include "mark.h"

static int depth;

static FRAME void leaf(void)
{
	mark();
}

static FRAME void nest(void)
{
	--depth > 0 ? nest() : leaf();
}

/* The chain ends as the ABI says it should. */
static FRAME void null_ended(const char *frames)
{
	depth = atoi(frames);
	with_frame_pointer(nest, 0);
}

static FRAME void garbage(const char *value)
{
	with_frame_pointer(leaf, strtoul(value, NULL, 0));
}

/* A frame record whose caller's record is itself. */
static FRAME void looping(const char *unused)
{
	void *record[2] = { record, with_frame_pointer_resumes };

	with_frame_pointer(leaf, (unsigned long)record);
}

/* Returns where the function is in an anonymous copy of frames.S. */
static void *compiled(void *function)
{
	char *start = (char *)with_frame_pointer;
	char *code = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	check(code != MAP_FAILED, "mmap");
	memcpy(code, start, frames_end - start);
	check(!mprotect(code, PAGE, PROT_READ | PROT_EXEC), "mprotect");
	return code + ((char *)function - start);
}

static FRAME void runtime_call(void)
{
	typeof(with_own_frame) *code = compiled(with_own_frame);

	code(leaf);
}

static FRAME void jit(const char *unused)
{
	typeof(with_own_frame) *code = compiled(with_own_frame);

	code(runtime_call);
}

/* rbp points at readable data, just where a frame record could be. */
static FRAME void jit_data(const char *unused)
{
	typeof(with_frame_pointer) *code = compiled(with_frame_pointer);
	void *list[4] = { &list[2], &depth, NULL, list };

	code(leaf, (unsigned long)list);
}

int main(int argc, char **argv)
{
	static const struct scenario list[] = {
		SCENARIO(null_ended), SCENARIO(garbage), SCENARIO(looping), SCENARIO(jit),
		SCENARIO(jit_data), {}
	};

	return run_scenarios(argv, list);
}
