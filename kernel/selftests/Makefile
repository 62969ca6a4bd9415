# SPDX-License-Identifier: GPL-2.0
TEST_PROGS := run.sh
TEST_GEN_FILES := built
EXTRA_CLEAN = $(OUTPUT)/objects

include ../lib.mk

# The built kernel that the test tracers are for.
KDIR ?= $(or $(KBUILD_OUTPUT),$(O),$(top_srcdir))

$(OUTPUT)/built: $(shell find Cargo.* build.sh guest ktap modules programs -type f) \
		 $(wildcard $(KDIR)/Module.symvers)
	+$(Q)./build.sh $(abspath $(OUTPUT)) $(abspath $(KDIR)) || { rm -rf $@; exit 1; }
