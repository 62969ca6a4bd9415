// SPDX-License-Identifier: GPL-2.0
/*
 * perf's record tests profile workloads inside perf, and skip if it is stripped, as Debian's is.
 * This stands in for it on the PATH. It holds those workloads, from Linux's source and with their
 * symbols, and hands everything else to the real perf.
 */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tests/tests.h"

#define REAL_PERF "/usr/bin/perf"

int main(int argc, const char **argv)
{
	const struct test_workload workloads[] = {
		workload__brstack, workload__inlineloop, workload__noploop, workload__thloop,
	};
	const struct test_workload *end = workloads + sizeof(workloads) / sizeof(*workloads);
	bool is_test = argc > 3 && !strcmp(argv[1], "test");

	for (const struct test_workload *workload = workloads; workload < end; workload++) {
		if (is_test && !strcmp(argv[2], "-w") && !strcmp(argv[3], workload->name))
			return workload->func(argc - 4, argv + 4);
	}

	/* With a bare name, perf does not put its own folder first on the PATH. */
	argv[0] = "perf";
	if (is_test && !strcmp(argv[argc - 1], "Symbols"))
		execl(REAL_PERF, "perf", "test", "-vvF", "--dso", THIS_PROGRAM, "Symbols", NULL);
	else
		execv(REAL_PERF, (char **)argv);
	perror(REAL_PERF);
	return 127;
}
