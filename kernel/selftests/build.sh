#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# build.sh OUTPUT KERNEL_BUILD
# Builds the runner, the programs that it unwinds and the test tracers into OUTPUT/built.
# What this machine cannot build is noted in OUTPUT/built/missing, which run.sh shows.
set -euo pipefail
shopt -s nullglob
here=$(cd "$(dirname "$0")" && pwd)
built=$1/built kernel=$2
# programs.sh uses these two.
OUT=$built/programs STATE=$1/objects

missing() { echo "unwind_user: $*" | tee -a "$built/missing" >&2; }

# program NAME SOURCE... -- COMMAND...
# COMMAND makes the program from the sources; its word @OUT@ stands for the file to write.
program() {
	local file=$OUT/$1 stale=''
	shift
	while [[ $1 != -- ]]; do
		[[ $file -nt $1 && $file -nt programs.sh ]] || stale=1
		shift
	done
	shift
	[[ -n $stale ]] || return 0
	rm -f "$file"
	"${@/#@OUT@/$file}" || missing "$1 could not build ${file##*/}; the tests that use it fail"
}

build_runner() {
	local binary
	cargo build --locked --release --bins --manifest-path "$here/Cargo.toml" \
		--target-dir "$STATE/cargo"
	for binary in "$STATE"/cargo/release/*; do
		[[ ! -f $binary || ! -x $binary ]] || install "$binary" "$built/bin"
	done
}

build_programs() {
	local list
	# shellcheck source=/dev/null
	. "$here/c_program.sh"
	for list in "$here"/programs/{,*/}programs.sh; do
		cd "${list%/*}"
		# shellcheck source=/dev/null
		. "$list"
	done
}

build_modules() {
	if ! grep -qsw unwind_deferred_request "$kernel/Module.symvers"; then
		missing "no test tracers: set KDIR to a kernel built with CONFIG_UNWIND_USER"
		return
	fi
	make -C "$kernel" O="$kernel" M="$here/modules" MO="$STATE/modules" modules
	cp "$STATE"/modules/*.ko "$built/modules"
}

mkdir -p "$built"/{bin,modules} "$OUT" "$STATE"
rm -f "$built/missing"
if [[ $(uname -m) != x86_64 || ! ${ARCH:-x86} =~ ^x86(_64)?$ ]]; then
	missing "not built: the tests are for x86-64"
elif ! command -v cargo >/dev/null; then
	missing "not built: cargo is not installed"
else
	build_runner
	build_programs
	build_modules
fi
