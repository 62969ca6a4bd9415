// SPDX-License-Identifier: GPL-2.0
/*
 * stacks_for_bpf TRACEPOINT_ID
 *
 * Has a BPF program on that tracepoint take its stack in both ways, and compares each with the
 * return addresses that it knows.
 */
#include <linux/bpf.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include "mark.h"

#define FRAMES 16
/* The top frame, three of ours, and libc's two below _start. */
#define WHOLE 7

static __u64 callers[3];

static int bpf(int command, union bpf_attr attributes)
{
	int result = syscall(SYS_bpf, command, &attributes, sizeof(attributes));

	check(result >= 0, "bpf");
	return result;
}

static int new_map(int type)
{
	return bpf(BPF_MAP_CREATE, (union bpf_attr){
		.map_type = type, .key_size = 4, .value_size = FRAMES * 8, .max_entries = 1,
	});
}

#define COPY(to, from) { BPF_ALU64 | BPF_MOV | BPF_X, to, from }
#define SET(to, value) { BPF_ALU64 | BPF_MOV | BPF_K, to, .imm = (value) }
/* These two take a second, empty instruction. */
#define SET_MAP(to, map) { BPF_LD | BPF_DW | BPF_IMM, to, BPF_PSEUDO_MAP_FD, .imm = (map) }
#define SET_VALUE(to, map) { BPF_LD | BPF_DW | BPF_IMM, to, BPF_PSEUDO_MAP_VALUE, .imm = (map) }
#define CALL(helper) { BPF_JMP | BPF_CALL, .imm = BPF_FUNC_##helper }

static void attach(int tracepoint, int array, int stacks)
{
	struct bpf_insn code[] = {
		COPY(6, 1), SET_VALUE(2, array), {}, SET(3, FRAMES * 8), SET(4, BPF_F_USER_STACK),
		CALL(get_stack),
		COPY(1, 6), SET_MAP(2, stacks), {}, SET(3, BPF_F_USER_STACK | BPF_F_REUSE_STACKID),
		CALL(get_stackid),
		SET(0, 0), { BPF_JMP | BPF_EXIT },
	};
	int program = bpf(BPF_PROG_LOAD, (union bpf_attr){
		.prog_type = BPF_PROG_TYPE_TRACEPOINT, .insn_cnt = sizeof(code) / sizeof(*code),
		.insns = (long)code, .license = (long)"GPL",
	});
	struct perf_event_attr attributes = {
		.type = PERF_TYPE_TRACEPOINT, .size = sizeof(attributes), .config = tracepoint,
	};
	int event = syscall(SYS_perf_event_open, &attributes, 0, -1, -1, 0);

	check(!ioctl(event, PERF_EVENT_IOC_SET_BPF, program), "attaching");
}

static FRAME void leaf(void)
{
	callers[0] = (long)__builtin_return_address(0);
	direct_syscall(SYS_getpgrp, 0, 0, 0);
}

static FRAME void middle(void)
{
	callers[1] = (long)__builtin_return_address(0);
	leaf();
}

static FRAME void outer(void)
{
	callers[2] = (long)__builtin_return_address(0);
	middle();
}

static void compare(const char *helper, int map)
{
	__u64 frames[FRAMES];
	int key = 0;

	bpf(BPF_MAP_LOOKUP_ELEM, (union bpf_attr){
		.map_fd = map, .key = (long)&key, .value = (long)frames,
	});
	if (memcmp(frames + 1, callers, sizeof(callers)) || !frames[WHOLE - 1] || frames[WHOLE])
		errx(1, "%s gave %llx %llx %llx", helper, frames[0], frames[1], frames[2]);
	puts(helper);
}

int main(int argc, char **argv)
{
	int array = new_map(BPF_MAP_TYPE_ARRAY), stacks = new_map(BPF_MAP_TYPE_STACK_TRACE);

	attach(atoi(argv[1]), array, stacks);
	outer();
	compare("bpf_get_stack", array);
	compare("bpf_get_stackid", stacks);
	return 0;
}
