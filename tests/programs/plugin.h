/* SPDX-License-Identifier: GPL-2.0 */
/* Loads a build of plugin.S. */
#ifndef PLUGIN_H
#define PLUGIN_H

#include <dlfcn.h>
#include <link.h>
#include "mark.h"

struct plugin {
	void *handle;
	void (*call)(void (*function)(void));
	char *base;
	/* The page with .eh_frame_hdr and .eh_frame. */
	char *tables;
	/* From the base to the end of that page. */
	size_t bytes;
};

static inline struct plugin load_plugin(const char *path)
{
	struct plugin plugin = { .handle = dlopen(path, RTLD_NOW) };
	struct dl_find_object object;

	if (!plugin.handle)
		errx(1, "%s", dlerror());
	plugin.call = dlsym(plugin.handle, "plugin_call");
	check(plugin.call && !_dl_find_object(plugin.call, &object), "plugin_call");
	plugin.base = object.dlfo_map_start;
	plugin.tables = page_of(object.dlfo_eh_frame);
	plugin.bytes = plugin.tables + PAGE - plugin.base;
	return plugin;
}

#endif /* PLUGIN_H */
