#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
# run.sh [--list] [NAME]...
# Runs the tests whose names start with a NAME, or all. They load modules and change settings of
# the whole machine, so use a virtual one.
built=$(cd "$(dirname "$0")" && pwd)/built
ksft_skip=4

skip() {
	printf 'KTAP version 1\n1..0 # SKIP %s\n' "$1"
	exit $ksft_skip
}

[ ! -e "$built/missing" ] || sed 's/^/# /' "$built/missing"
[ -x "$built/bin/ustack-selftest" ] || skip "the tests were not built; they need cargo and x86-64"
[ "$(id -u)" = 0 ] || skip "the tests need root"
for tool in perf trace-cmd; do
	command -v $tool >/dev/null || skip "$tool is not installed"
done
[ -e /sys/kernel/tracing/instances ] || skip "tracefs is not mounted at /sys/kernel/tracing"

export PATH="$built/bin:$PATH" USTACK_MODULES="$built/modules"
exec ustack-selftest "$@"
