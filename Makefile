# SPDX-License-Identifier: GPL-2.0
# Every target does its own set-up. Builds are cached outside the checkout: see docs/harness.md.

OUT ?= out
KERNEL ?= rust
export KERNEL_SRC MIRROR
# Taken as typed, so that the shell in the guest sees its dollars and quotes.
export USTACK_COMMAND := $(value CMD)
unexport CMD

.NOTPARALLEL:
.PHONY: all setup profile test lint bench fuzz torture matrix upstream-tests apply patches deb install-test help

all: ## build the kernels, the tool and the tests
	@qemu/kernel rust >/dev/null
	@qemu/kernel c >/dev/null
	@qemu/programs tool selftests tool-tests

setup: ## make the build root only
	@qemu/setup

profile: ## profile CMD='...' (default: Debian's python3) on KERNEL=rust or debian
	@mkdir -p '$(OUT)'
	@qemu/run --kernel '$(KERNEL)' --share '$(OUT)' -- /src/qemu/profile "$$USTACK_COMMAND" </dev/null
	@echo 'ustack: wrote $(OUT)/flamegraph.svg and $(OUT)/perf.data' >&2

test: ## host tests and guest selftests
	@tests/run

lint: ## formatters, linters and the no-unsafe, no-panic checks
	@tests/lint

bench: ## benchmarks; SECTIONS='...' picks some
	@tests/bench/run $(SECTIONS)

fuzz: ## fuzz the parsers: a quick seeded run, or SECONDS=N or CPU_SECONDS=N each
	@tests/fuzz/run $(if $(CPU_SECONDS),--cpu $(CPU_SECONDS),$(SECONDS))

torture: ## stress the debug kernel; ARGS='--short', '--worst', '--module', '--immediate', '--seed S' or '--seconds N'
	@tests/torture/run $(ARGS)

matrix: ## build with other configurations, and boot Linux 7.2
	@tests/matrix $(SECTIONS)

upstream-tests: ## perf's and ftrace's own tests, on both kernels
	@tests/upstream/run

apply: ## add the unwinder to the Linux tree KERNEL_SRC=DIR
	@test -n "$$KERNEL_SRC" || { echo 'usage: make apply KERNEL_SRC=DIR' >&2; exit 2; }
	@kernel/apply "$$KERNEL_SRC"

patches: ## write the patch series to out/patches
	@kernel/series '$(OUT)/patches'

deb: ## write the Debian packages ustack and ustack-dkms to out/
	@packaging/build '$(OUT)'

install-test: ## install, use and remove those packages in a guest
	@tests/install/run

help: ## this list
	@sed -n 's/^\([a-z-]*\):.* ## /\1\t/p' Makefile | expand -t 16
