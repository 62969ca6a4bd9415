#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# build.sh OUTPUT KERNEL_BUILD
# Builds the runner, the programs that it unwinds and the test tracers into OUTPUT/built.
# What this machine cannot build is noted in OUTPUT/built/missing, which run.sh shows.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
built=$1/built kernel=$2
OUT=$built/programs objects=$1/objects

missing() { echo "unwind_user: $*" | tee -a "$built/missing" >&2; }

# programs/programs.sh describes these two.
program() {
	local file=$OUT/$1
	shift
	"${@/#@OUT@/$file}" || missing "could not build ${file##*/}; the tests that use it fail"
}
c_program() { program "$1" ./cc.sh "${@:2}" -o @OUT@; }

build_modules() {
	if ! grep -qsw unwind_deferred_request "$kernel/Module.symvers"; then
		missing "no test tracers: set KDIR to a kernel built with CONFIG_UNWIND_USER"
		return
	fi
	make -C "$kernel" O="$kernel" M="$here/modules" MO="$objects/modules" modules
	cp "$objects"/modules/*.ko "$built/modules"
}

rm -rf "$built"
mkdir -p "$built"/{bin,modules} "$OUT" "$objects"
if [[ $(uname -m) != x86_64 || ! ${ARCH:-x86} =~ ^x86(_64)?$ ]]; then
	missing "not built: the tests are for x86-64"
elif ! command -v cargo >/dev/null; then
	missing "not built: cargo is not installed"
else
	cd "$here"
	cargo build --locked --release --target-dir "$objects/cargo"
	install "$objects/cargo/release/ustack-selftest" "$built/bin"
	cd programs
	# shellcheck source=/dev/null
	GOCACHE=$objects/go . ./programs.sh
	build_modules
fi
# So that make tries again.
[[ ! -e $built/missing ]] || touch -d @0 "$built"
