// SPDX-License-Identifier: GPL-2.0
/* Libraries that come, go and change. */
#include <sys/mman.h>
#include "plugin.h"

static struct plugin plugin;

static FRAME void callback(void)
{
	mark();
}

/* Unloads the last library, and loads this one at the same address. */
static void load(const char *path)
{
	char *old_base = plugin.base;

	check(!plugin.handle || !dlclose(plugin.handle), "dlclose");
	plugin = load_plugin(path);
	if (old_base && plugin.base != old_base)
		errx(1, "%s is not where the last library was", path);
}

static void unload(const char *unused)
{
	check(!dlclose(plugin.handle), "dlclose");
	plugin.handle = NULL;
}

/* Loads one more library, wherever it fits. */
static void add(const char *path)
{
	plugin = load_plugin(path);
}

static FRAME void call(const char *unused)
{
	plugin.call(callback);
}

static void shell(const char *command)
{
	check(!system(command), command);
}

/* Changes this process's private copy of the tables into that of the other build. */
static void edit_tables(const char *other_path)
{
	struct plugin other = load_plugin(other_path);

	check(memcmp(plugin.tables, other.tables, PAGE), "the tables are the same");
	check(!mprotect(plugin.tables, PAGE, PROT_READ | PROT_WRITE), "mprotect");
	memcpy(plugin.tables, other.tables, PAGE);
}

/* A child runs the scenarios up to `join`; then this process runs those after it. */
static int in_parent;

static void split(const char *unused)
{
	pid_t child = fork();

	if (child)
		check(!wait_for(child), "the child failed");
	in_parent = child;
}

int main(int argc, char **argv)
{
	static const struct scenario list[] = {
		SCENARIO(load), SCENARIO(unload), SCENARIO(add), SCENARIO(call), SCENARIO(shell),
		SCENARIO(edit_tables), SCENARIO(split), {}
	};

	for (int i = 1; i < argc; i++) {
		char *one[] = { NULL, argv[i], NULL };

		if (strcmp(argv[i], "join") && !in_parent)
			run_scenarios(one, list);
		else if (!in_parent)
			return 0;
		else if (!strcmp(argv[i], "join"))
			in_parent = 0;
	}
	return 0;
}
