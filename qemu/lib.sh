# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Paths and helpers that the harness scripts share. Source it; do not run it.

PROJECT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
CACHE=${USTACK_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/ustack}
SUITE=trixie

say() { printf 'ustack: %s\n' "$*" >&2; }
die() { say "$*"; exit 1; }

# A short hash of standard input.
digest() { sha256sum | cut -c1-16; }

# Names and contents of the files under the given project paths, to feed digest.
contents() {
	(cd "$PROJECT" && find "$@" -type f ! -path '*/target/*' -print0 |
		LC_ALL=C sort -z | xargs -0 -r sha256sum)
}

# Holds the named lock until the calling (sub)shell ends.
lock() {
	local fd
	mkdir -p "$CACHE/locks"
	exec {fd}>"$CACHE/locks/$1"
	flock -n "$fd" || { say "waiting for another build of $1"; flock "$fd"; }
}

# step TITLE COMMAND...: runs COMMAND with its output in a log, shows that it is alive,
# and shows the end of the log if it fails.
step() {
	local title=$1 log ticker status=0
	shift
	mkdir -p "$CACHE/logs"
	log=$CACHE/logs/${title//[^a-zA-Z0-9]/-}.log
	say "$title"
	: >"$log"
	(
		for ((seconds = 1; ; seconds++)); do
			sleep 1
			kill -0 $$ 2>/dev/null || exit
			((seconds % 30)) || say "  ${seconds}s: $(tail -n 1 "$log" | cut -c1-70)"
		done
	) >/dev/null &
	ticker=$!
	"$@" >"$log" 2>&1 </dev/null || status=$?
	kill "$ticker" 2>/dev/null || true
	wait "$ticker" 2>/dev/null || true
	if ((status)); then
		tail -n 80 "$log" >&2
		die "failed: $title (full log: $log)"
	fi
}

packages() { sed -e 's/#.*//' -e '/^\s*$/d' "$PROJECT/qemu/packages.txt"; }

# shellcheck disable=SC2034 # for the scripts that source this
ROOT=$CACHE/root-$({ echo "$SUITE"; packages | LC_ALL=C sort; } | digest)
