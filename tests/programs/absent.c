// SPDX-License-Identifier: GPL-2.0
/* Stacks, tables and memory that are not there when the walk wants them. */
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include "assembly.h"
#include "plugin.h"

#define PAGEMAP_SWAPPED (1ULL << 62)
#define PAGEMAP_FRAME ((1ULL << 55) - 1)
#define DISK "/sys/module/ustack_disk/parameters/"
#define FAILING_WALKS 200
#define ATTEMPTS 50
#define PAUSE_MICROSECONDS 20000

static struct plugin plugin;
static const char *plugin_path;

static FRAME void leaf(void)
{
	mark();
}

/* A new page waits in a list of the CPU that made it, which only that CPU's madvise() empties. */
static void page_out(void *start, size_t bytes, int attempt)
{
	cpu_set_t cpu = {};

	CPU_SET(attempt % sysconf(_SC_NPROCESSORS_CONF), &cpu);
	sched_setaffinity(0, sizeof(cpu), &cpu);
	check(!madvise(start, bytes, MADV_PAGEOUT), "madvise");
}

static uint64_t word_in(const char *path, uint64_t index)
{
	int file = open(path, O_RDONLY);
	uint64_t word;

	check(pread(file, &word, 8, index * 8) == 8, path);
	close(file);
	return word;
}

static uint64_t page_entry(void *page)
{
	return word_in("/proc/self/pagemap", (unsigned long)page / PAGE);
}

static int is_cached(char *start, size_t bytes)
{
	for (size_t at = 0; at < bytes; at += PAGE) {
		unsigned char state;

		check(!mincore(start + at, PAGE, &state), "mincore");
		if (state & 1)
			return 1;
	}
	return 0;
}

static FRAME void swap_out(void *page)
{
	char distance[4 * PAGE];

	keep(distance);
	for (int i = 0; i < ATTEMPTS && is_cached(page, PAGE); i++) {
		/* A written page stays in the swap cache until it is paged out again. */
		check(!madvise(page, PAGE, MADV_POPULATE_READ), "madvise");
		page_out(page, PAGE, i);
		usleep(PAUSE_MICROSECONDS);
	}
	check(page_entry(page) & PAGEMAP_SWAPPED && !is_cached(page, PAGE),
	      "the page is in memory");
	leaf();
}

static FRAME void padded(void)
{
	char distance[4 * PAGE];

	keep(distance);
	/* The page with this function's return address. */
	swap_out(page_of((char *)__builtin_dwarf_cfa() - 8));
}

static FRAME void swapped_stack(const char *unused)
{
	padded();
}

/* Pushes the plugin's headers, code and tables out of the page cache. */
static void evict_plugin(void)
{
	int file = open(plugin_path, O_RDONLY);

	for (int i = 0; i < ATTEMPTS; i++) {
		/* Only mapped pages go to swap, and only unmapped ones are dropped. */
		madvise(plugin.base, plugin.bytes, MADV_POPULATE_READ);
		page_out(plugin.base, plugin.bytes, i);
		check(!posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED), "fadvise");
		if (!is_cached(plugin.base, plugin.bytes))
			return (void)close(file);
		usleep(PAUSE_MICROSECONDS);
	}
	errx(1, "%s stays in the page cache", plugin_path);
}

static FRAME void evicting(void)
{
	evict_plugin();
	leaf();
}

static FRAME void evicted_tables(const char *path)
{
	plugin_path = path;
	plugin = load_plugin(path);
	plugin.call(evicting);
}

/* The code stays, as it is in use. @path is this program's. */
static FRAME void evicted_own_tables(const char *path)
{
	struct dl_find_object self;

	check(!_dl_find_object(leaf, &self), "_dl_find_object");
	plugin_path = path;
	plugin = (struct plugin){ .base = page_of(self.dlfo_eh_frame), .bytes = PAGE };
	evicting();
}

static void tell_disk(const char *parameter, const char *digit)
{
	int file = open(parameter, O_WRONLY);

	check(write(file, digit, 1) == 1 && !close(file), parameter);
}

static FRAME void stalling_disk(void)
{
	evict_plugin();
	tell_disk(DISK "stall", "1");
	leaf();
}

/* The plugin must be on /dev/ustack_disk, or on a tmpfs that swaps to it. */
static FRAME void tables_on_stalled_disk(const char *path)
{
	plugin_path = path;
	plugin = load_plugin(path);
	plugin.call(stalling_disk);
}

/* It cannot return, as the plugin's code is behind the stalled disk too. */
static FRAME void exiting_during_read(void)
{
	stalling_disk();
	for (char count = '0'; count == '0'; usleep(PAUSE_MICROSECONDS)) {
		int file = open(DISK "held_reads", O_RDONLY);

		check(read(file, &count, 1) == 1 && !close(file), "held_reads");
	}
	_exit(0);
}

static FRAME void exit_on_stalled_disk(const char *path)
{
	plugin_path = path;
	plugin = load_plugin(path);
	plugin.call(exiting_during_read);
}

/* Only a walk can bring the tables back, so the last walk is the one that did. */
static FRAME void failing_disk(void)
{
	evict_plugin();
	tell_disk(DISK "failing", "1");
	for (int i = 0; i < FAILING_WALKS; i++)
		leaf();
	tell_disk(DISK "failing", "0");
	while (!is_cached(plugin.tables, PAGE)) {
		usleep(10 * PAUSE_MICROSECONDS);
		leaf();
	}
}

static FRAME void tables_on_failing_disk(const char *path)
{
	plugin_path = path;
	plugin = load_plugin(path);
	plugin.call(failing_disk);
}

/* Prints the flags of the tables' page, before and after a walk. */
static FRAME void watched_tables(const char *path)
{
	uint64_t frame, before;

	plugin = load_plugin(path);
	/* MADV_POPULATE_READ would mark the page as used. */
	keep((void *)(long)*plugin.tables);
	frame = page_entry(plugin.tables) & PAGEMAP_FRAME;
	before = word_in("/proc/kpageflags", frame);
	plugin.call(leaf);
	printf("%lx %lx", before, word_in("/proc/kpageflags", frame));
}

/* The test's FUSE server, mounted on ./fuse, acts on these names. */
static void tell_server(const char *path)
{
	check(access(path, F_OK), path);
}

static FRAME void stalling(void)
{
	evict_plugin();
	tell_server("fuse/stall");
	leaf();
	tell_server("fuse/resume");
	check(!madvise(plugin.base, plugin.bytes, MADV_POPULATE_READ), "madvise");
	leaf();
}

static FRAME void stalled_tables(const char *path)
{
	plugin_path = path;
	plugin = load_plugin(path);
	plugin.call(stalling);
}

static FRAME void stalled_stack(const char *path)
{
	int file = open(path, O_RDONLY);
	char *stack = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);

	check(stack != MAP_FAILED, path);
	check(!is_cached(stack, PAGE), "the file is cached");
	tell_server("fuse/stall");
	mark_on_stack(stack);
	tell_server("fuse/resume");
}

/* Serves nothing, and ends the process so that a walk which waits does not hang the test. */
static void *watch(void *faults)
{
	struct pollfd request = { .fd = (long)faults, .events = POLLIN };

	check(poll(&request, 1, -1) == 1, "poll");
	check(write(1, "waited\n", 7) == 7, "write");
	_exit(0);
}

static void arm_userfaultfd(void *page, int mode)
{
	long faults = syscall(SYS_userfaultfd, O_NONBLOCK);
	struct uffdio_api api = { .api = UFFD_API };
	struct uffdio_register range = { { (unsigned long)page, PAGE }, mode };
	pthread_t watcher;

	check(faults >= 0 && !ioctl(faults, UFFDIO_API, &api), "userfaultfd");
	check(!ioctl(faults, UFFDIO_REGISTER, &range), "UFFDIO_REGISTER");
	check(!madvise(page, PAGE, MADV_DONTNEED), "madvise");
	check(!pthread_create(&watcher, NULL, watch, (void *)faults), "thread");
}

/* The region is above the stack pointer, so nothing but the fault can stop the walk. */
static FRAME void unserved_frame_pointer(const char *unused)
{
	char pages[3 * PAGE];
	char *page = page_of(pages + 2 * PAGE);

	arm_userfaultfd(page, UFFDIO_REGISTER_MODE_MISSING);
	with_frame_pointer(leaf, (unsigned long)page);
	/* Later calls would reuse that page. */
	direct_syscall(SYS_exit_group, 0, 0, 0);
}

/* The plugin must be on a tmpfs. */
static FRAME void unserved_tables(const char *path)
{
	plugin = load_plugin(path);
	arm_userfaultfd(plugin.tables, UFFDIO_REGISTER_MODE_MINOR);
	plugin.call(leaf);
}

static FRAME void unmapped_stack(const char *unused)
{
	mark_on_stack((void *)PAGE);
}

/*
 * Fails the nth allocation from the mark on and, if @lasting is "1", all after it. Says whether
 * there were that many.
 */
static __always_inline void mark_without_memory(const char *nth, const char *lasting)
{
	int count = open("/proc/thread-self/fail-nth", O_RDWR);
	int rest = open("/proc/thread-self/make-it-fail", O_WRONLY);
	char left[16] = "";

	check(rest >= 0, "make-it-fail");
	check(direct_syscall(SYS_write, count, (long)nth, strlen(nth)) > 0, "fail-nth");
	direct_syscall(SYS_write, rest, (long)lasting, 1);
	leaf();
	direct_syscall(SYS_read, count, (long)left, sizeof(left) - 1);
	direct_syscall(SYS_write, rest, (long)"0", 1);
	direct_syscall(SYS_write, count, (long)"0", 1);
	if (left[0] == '0')
		check(write(1, "failed\n", 7) == 7, "write");
}

/* A page fault would allocate too. */
static void lock_memory(void)
{
	check(!mlockall(MCL_CURRENT), "mlockall");
}

static FRAME void short_of_memory(const char *nth)
{
	lock_memory();
	mark_without_memory(nth, "0");
}

static FRAME void out_of_memory(const char *nth)
{
	lock_memory();
	mark_without_memory(nth, "1");
}

static const char *first_failure;

static FRAME void starving(void)
{
	evict_plugin();
	mark_without_memory(first_failure, "1");
}

/* The plugin is $PLUGIN. */
static FRAME void out_of_memory_for_tables(const char *nth)
{
	lock_memory();
	first_failure = nth;
	plugin_path = getenv("PLUGIN") ?: "";
	plugin = load_plugin(plugin_path);
	plugin.call(starving);
}

int main(int argc, char **argv)
{
	static const struct scenario list[] = {
		SCENARIO(swapped_stack), SCENARIO(evicted_tables), SCENARIO(stalled_tables),
		SCENARIO(stalled_stack), SCENARIO(unserved_frame_pointer),
		SCENARIO(unserved_tables), SCENARIO(unmapped_stack), SCENARIO(short_of_memory),
		SCENARIO(out_of_memory), SCENARIO(out_of_memory_for_tables),
		SCENARIO(evicted_own_tables), SCENARIO(tables_on_stalled_disk),
		SCENARIO(tables_on_failing_disk), SCENARIO(watched_tables),
		SCENARIO(exit_on_stalled_disk), {}
	};

	return run_scenarios(argv, list);
}
