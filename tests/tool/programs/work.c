// SPDX-License-Identifier: GPL-2.0
/* Runs the steps that its arguments name, in order. Each has a known call path. */
#include <dlfcn.h>
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "work.h"

#define SPIN_MS 250
#define CONTENDERS 3

FRAME static void leaf(void)
{
	spin(SPIN_MS);
}

FRAME static void middle(void)
{
	leaf();
}

FRAME static void outer(const char *unused)
{
	middle();
}

FRAME static void probed(void)
{
	getppid();
}

FRAME static void call(const char *times)
{
	for (int i = atoi(times); i > 0; i--)
		probed();
}

FRAME static void recurse(int depth)
{
	if (depth)
		recurse(depth - 1);
	else
		leaf();
}

FRAME static void deep(const char *depth)
{
	recurse(atoi(depth));
}

FRAME static void nap(const char *ms)
{
	usleep(atoi(ms) * 1000);
}

FRAME static void handler(int signal)
{
	leaf();
}

FRAME static void interrupt(const char *unused)
{
	signal(SIGUSR1, handler);
	raise(SIGUSR1);
}

_Noreturn FRAME static void spin_and_exit(void)
{
	leaf();
	exit(0);
}

/* Its last instruction is a call, which returns to whatever function comes next. */
FRAME static void never_return(const char *unused)
{
	spin_and_exit();
}

FRAME static void plugin(const char *path)
{
	void *library = dlopen(path, RTLD_NOW);
	void (*run)(long ms) = library ? dlsym(library, "run") : NULL;

	if (!run)
		errx(1, "%s", dlerror());
	printf("%p\n", run);
	run(SPIN_MS);
	dlclose(library);
}

static void *generated;

/* push %rbp; mov %rsp,%rbp; mov $0x30000,%ecx; 1: dec %ecx; jnz 1b; pop %rbp; ret */
static const char countdown[] = "\x55\x48\x89\xe5\xb9\x00\x00\x03\x00\xff\xc9\x75\xfc\x5d\xc3";

FRAME static void jit(const char *unused)
{
	generated = mmap(NULL, sizeof(countdown), PROT_READ | PROT_WRITE | PROT_EXEC,
			 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	memcpy(generated, countdown, sizeof(countdown));
	KEEP_DOING(SPIN_MS)
		((void (*)(void))generated)();
}

static void publish(const char *name)
{
	char path[64];
	FILE *map;

	snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());
	map = fopen(path, "w");
	if (!map)
		err(1, "%s", path);
	fprintf(map, "%lx %zx %s\n", (unsigned long)generated, sizeof(countdown), name);
	fclose(map);
}

/* The process's mmap_lock, and the kernel's one chrdevs_lock. */
FRAME static void *take_locks(void *ms)
{
	int devices = open("/proc/devices", O_RDONLY);
	char text[4096];

	KEEP_DOING(atoi(ms)) {
		munmap(mmap(NULL, 1 << 14, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0), 1 << 14);
		if (pread(devices, text, sizeof(text), 0) < 0)
			err(1, "/proc/devices");
	}
	return NULL;
}

static void contend(const char *ms)
{
	pthread_t threads[CONTENDERS];

	for (int i = 0; i < CONTENDERS; i++)
		pthread_create(&threads[i], NULL, take_locks, (void *)ms);
	for (int i = 0; i < CONTENDERS; i++)
		pthread_join(threads[i], NULL);
}

static void name(const char *text)
{
	prctl(PR_SET_NAME, text);
}

static void join_cgroup(const char *directory)
{
	int procs = openat(open(directory, O_PATH), "cgroup.procs", O_WRONLY);

	if (write(procs, "0", 1) != 1)
		err(1, "%s", directory);
}

static void say(const char *line)
{
	puts(line);
	fflush(stdout);
}

FRAME static void await(const char *path)
{
	while (access(path, F_OK))
		usleep(20000);
}

FRAME static void hang(const char *unused)
{
	pause();
}

static char *fresh_pages(int count)
{
	char *pages = mmap(NULL, count * 4096L, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	madvise(pages, count * 4096L, MADV_NOHUGEPAGE);
	return pages;
}

/* Many page faults in a short time. */
FRAME static void burst(const char *count)
{
	char *page = fresh_pages(atoi(count));

	for (int i = atoi(count); i > 0; i--, page += 4096)
		*page = 1;
}

/* Few page faults over a long time. */
FRAME static void trickle(const char *count)
{
	char *page = fresh_pages(atoi(count));

	for (int i = atoi(count); i > 0; i--, page += 4096) {
		*page = 1;
		usleep(2000);
	}
}

static void *idle(void *unused)
{
	pause();
	return NULL;
}

static void idlers(const char *count)
{
	pthread_t thread;

	for (int i = atoi(count); i > 0; i--)
		pthread_create(&thread, NULL, idle, NULL);
}

FRAME static void *read_terminal(void *terminal)
{
	char byte;

	return (void *)read((long)terminal, &byte, 1);
}

/* One reader waits for input and holds the terminal's mutex, so the other never gets that. */
static void queue(const char *unused)
{
	long terminal = posix_openpt(O_RDWR);
	pthread_t thread;

	for (int i = 0; i < 2; i++)
		pthread_create(&thread, NULL, read_terminal, (void *)terminal);
}

static pthread_mutex_t shared_lock = PTHREAD_MUTEX_INITIALIZER;

FRAME static void *want_lock(void *unused)
{
	pthread_mutex_lock(&shared_lock);
	pthread_mutex_unlock(&shared_lock);
	usleep(100000);
	return NULL;
}

FRAME static void hold_lock(const char *ms)
{
	pthread_t thread;

	pthread_mutex_lock(&shared_lock);
	pthread_create(&thread, NULL, want_lock, NULL);
	/* glibc's mark of a waiter. */
	while (__atomic_load_n(&shared_lock.__data.__lock, __ATOMIC_RELAXED) != 2)
		usleep(1000);
	nap(ms);
	pthread_mutex_unlock(&shared_lock);
	pthread_join(thread, NULL);
}

static const struct {
	const char *name;
	void (*run)(const char *argument);
} steps[] = {
	{ "spin", outer }, { "call", call }, { "deep", deep }, { "nap", nap },
	{ "interrupt", interrupt }, { "noreturn", never_return }, { "plugin", plugin },
	{ "jit", jit }, { "publish", publish }, { "contend", contend }, { "name", name },
	{ "cgroup", join_cgroup }, { "say", say }, { "await", await }, { "hang", hang },
	{ "burst", burst }, { "trickle", trickle }, { "idlers", idlers }, { "queue", queue },
	{ "hold", hold_lock }, { NULL, NULL },
};

/* An argument is STEP or STEP=VALUE. `exec` runs the rest as a command. */
int main(int argc, char **argv)
{
	while (*++argv) {
		char *value = *argv;
		const char *step = strsep(&value, "=");
		int i = 0;

		if (!strcmp(step, "exec")) {
			execv(argv[1], argv + 1);
			err(1, "%s", argv[1]);
		}
		while (steps[i].name && strcmp(steps[i].name, step))
			i++;
		if (!steps[i].name)
			errx(1, "no step %s", step);
		steps[i].run(value);
	}
	return 0;
}
