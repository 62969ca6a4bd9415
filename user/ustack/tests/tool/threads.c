// SPDX-License-Identifier: MIT
/* Puts threads in the states that its argument names, and waits for input. */
#define _GNU_SOURCE
#include <alloca.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <unistd.h>

#define FRAME __attribute__((__noipa__))

static pthread_mutex_t held = PTHREAD_MUTEX_INITIALIZER;

FRAME static void *contend(void *unused)
{
	pthread_mutex_lock(&held);
	return NULL;
}

/* Any stop makes this call fail, which ends the process. */
FRAME static void *poll_once(void *unused)
{
	struct epoll_event event;

	epoll_wait(epoll_create1(0), &event, 1, -1);
	_exit(1);
}

FRAME static void *spin(void *unused)
{
	for (;;)
		asm("");
}

/* The parent waits in state D for as long as the child lives. */
FRAME static void *start_child(void *unused)
{
	if (!vfork()) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		pause();
	}
	_exit(1);
}

/* Only the frame pointer tells where this frame ends. */
FRAME static void *grow(void *size)
{
	read(0, alloca((long)size), 1);
	_exit(1);
}

int main(int argc, char **argv)
{
	static const char kinds[] = "cpsdg";
	void *(*const starts[])(void *) = { contend, poll_once, spin, start_child, grow };
	pthread_t thread;

	pthread_mutex_lock(&held);
	for (const char *kind = argv[1]; *kind; kind++)
		pthread_create(&thread, NULL, starts[strchr(kinds, *kind) - kinds], (void *)99);
	if (argc > 2)
		pthread_exit(NULL);
	return getchar();
}
