// SPDX-License-Identifier: GPL-2.0
/* System calls that run task work, and so deliver the stack, before they end. */
#include <fcntl.h>
#include <linux/io_uring.h>
#include <linux/kvm.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include "mark.h"

#define KVM_DEVICE "/dev/kvm"

static void *map(size_t bytes, int flags, int file, off_t offset)
{
	void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | flags, file, offset);

	check(memory != MAP_FAILED, "mmap");
	return memory;
}

static FRAME long submit_and_wait(int ring)
{
	register long flags asm("r10") = IORING_ENTER_GETEVENTS;
	register long no_signal_mask asm("r8") = 0;
	long result = SYS_io_uring_enter;
	char slot;

	keep(&slot);
	asm volatile("syscall" : "+a"(result)
		     : "D"(ring), "S"(1), "d"(1), "r"(flags), "r"(no_signal_mask)
		     : "rcx", "r11", "memory");
	return result;
}

/* Waits for a time-out or, with an argument, for a worker thread that does nothing. */
static FRAME void uring(const char *in_worker)
{
	struct __kernel_timespec delay = { .tv_nsec = 50000000 };
	struct io_uring_params layout = {};
	int ring = syscall(SYS_io_uring_setup, 1, &layout);
	struct io_uring_sqe *request;
	char *queue;

	check(ring >= 0, "io_uring_setup");
	queue = map(PAGE, 0, ring, IORING_OFF_SQ_RING);
	request = map(PAGE, 0, ring, IORING_OFF_SQES);
	if (*in_worker)
		*request = (struct io_uring_sqe){ .opcode = IORING_OP_NOP, .flags = IOSQE_ASYNC };
	else
		*request = (struct io_uring_sqe){
			.opcode = IORING_OP_TIMEOUT, .addr = (unsigned long)&delay, .len = 1
		};
	*(unsigned int *)(queue + layout.sq_off.tail) = 1;
	check(submit_and_wait(ring) == 1, "io_uring_enter");
	/* Lets the worker go to sleep. */
	usleep(100000);
}

static FRAME long run_guest(int cpu)
{
	return direct_syscall(SYS_ioctl, cpu, KVM_RUN, 0);
}

/* A guest that halts at its first instruction. */
static FRAME void kvm(const char *unused)
{
	const unsigned long reset_page = 0xfffff000, hlt = 0xf4;
	void *memory = memset(map(PAGE, MAP_ANONYMOUS, -1, 0), hlt, PAGE);
	struct kvm_userspace_memory_region region = {
		.guest_phys_addr = reset_page,
		.memory_size = PAGE,
		.userspace_addr = (unsigned long)memory,
	};
	int machine = ioctl(open(KVM_DEVICE, O_RDWR), KVM_CREATE_VM, 0);
	struct kvm_run *state;
	int cpu;

	check(machine >= 0 && !ioctl(machine, KVM_SET_USER_MEMORY_REGION, &region), "machine");
	cpu = ioctl(machine, KVM_CREATE_VCPU, 0);
	state = map(PAGE, 0, cpu, 0);
	check(!run_guest(cpu) && state->exit_reason == KVM_EXIT_HLT, "the guest did not halt");
}

int main(int argc, char **argv)
{
	static const struct scenario list[] = { SCENARIO(uring), SCENARIO(kvm), {} };

	return run_scenarios(argv, list);
}
