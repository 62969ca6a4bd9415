// SPDX-License-Identifier: GPL-2.0
/* Libraries that come, go and change. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include "plugin.h"

#define MAX_ADDED 200

static struct plugin plugin, added[MAX_ADDED];
static int count, entered;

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
	check(count < MAX_ADDED, "too many libraries");
	added[count++] = plugin = load_plugin(path);
}

static FRAME void enter_next(void)
{
	entered < count ? added[entered++].call(enter_next) : callback();
}

/* One stack through every added library. */
static FRAME void call_all(const char *unused)
{
	entered = 0;
	enter_next();
}

static FRAME void call(const char *unused)
{
	plugin.call(callback);
}

static void shell(const char *command)
{
	check(!system(command), command);
}

/*
 * Writes the second file over the first and changes no mapping. A stale rule
 * may then last for a second.
 */
static void rewrite(const char *paths)
{
	static char bytes[1 << 16], to[256];
	const char *from = strchr(paths, ',') + 1;
	ssize_t size = read(open(from, O_RDONLY), bytes, sizeof(bytes));

	snprintf(to, sizeof(to), "%.*s", (int)(from - paths - 1), paths);
	check(size > 0 && write(open(to, O_WRONLY), bytes, size) == size, paths);
	usleep(1100 * 1000);
}

/* Changes this process's private copy of the tables into that of the other build. */
static void edit_tables(const char *other_path)
{
	struct plugin other = load_plugin(other_path);

	check(memcmp(plugin.tables, other.tables, PAGE), "the tables are the same");
	check(!mprotect(plugin.tables, PAGE, PROT_READ | PROT_WRITE), "mprotect");
	memcpy(plugin.tables, other.tables, PAGE);
}

/* A child runs the remaining scenarios. After it, this process calls its plugin and ends. */
static FRAME void split(const char *unused)
{
	pid_t child = fork();

	if (!child)
		return;
	check(!wait_for(child), "the child failed");
	plugin.call(callback);
	exit(0);
}

int main(int argc, char **argv)
{
	static const struct scenario list[] = {
		SCENARIO(load), SCENARIO(unload), SCENARIO(add), SCENARIO(call), SCENARIO(shell),
		SCENARIO(call_all), SCENARIO(edit_tables), SCENARIO(split),
		SCENARIO(rewrite), {}
	};

	return run_scenarios(argv, list);
}
