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

# refresh PRODUCT INPUTS COMMAND...: runs COMMAND unless the file or folder PRODUCT was last made
# from the same text INPUTS, in the same build root. Clones share the cache, so INPUTS comes from
# `contents` and never from a time. If COMMAND writes PRODUCT.part, that replaces PRODUCT, which a
# running guest may have mapped.
refresh() (
	local product=$1 stamp=${1%/*}/.${1##*/}.key made_from
	made_from=$(digest <<<"${ROOT##*/} $2")
	is_fresh() { [[ -e $product && -e $stamp && $(<"$stamp") == "$made_from" ]]; }
	! is_fresh || exit 0
	lock "${product##*/}.part"
	! is_fresh || exit 0
	rm -rf "$stamp" "$product.part"
	mkdir -p "${product%/*}"
	"${@:3}"
	# shellcheck disable=SC2181 # as a condition, COMMAND would run without `set -e`
	(($? == 0)) || exit 1
	if [[ -e $product.part ]]; then
		[[ ! -d $product ]] || rm -rf "$product"
		mv -T "$product.part" "$product"
	fi
	echo "$made_from" >"$stamp"
)

# in_root "$@": starts the calling script again in the build root, unless it is there.
in_root() {
	[[ $PROJECT == /src && $CACHE == /cache ]] ||
		exec "$PROJECT/qemu/enter" "$(realpath --relative-to "$PROJECT" "$0")" "$@"
}

# chosen 'PART...' [NAME]...: prints the names, which must be among the parts, or else all parts.
chosen() {
	local known=$1 name
	shift
	for name; do
		[[ " $known " == *" $name "* ]] || die "no part is named '$name': choose from $known"
	done
	echo "${*:-$known}"
}

part() { "part_$1"; }

# run_parts TITLE RUNNER 'PART...' [NAME]...: runs `RUNNER NAME` for each chosen part, says how long
# it took, and fails at the end if any did. The runner `part` calls the function part_NAME.
run_parts() {
	local title=$1 runner=$2 names name start status failures=''
	names=$(chosen "${@:3}")
	for name in $names; do
		say "$title: $name"
		start=$SECONDS
		# Not as a condition, so that `set -e` applies inside the function.
		set +e
		(set -e; "$runner" "$name")
		status=$?
		set -e
		((status == 0)) || failures+=" $name"
		say "$title: $name ended with status $status after $((SECONDS - start)) s"
	done
	[[ -z $failures ]] || die "$title failed:$failures"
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

# "NAME <ADDRESS>" for patches and packages: the caller's git identity, or else the last commit's.
author() {
	local identity
	if ! identity=$(git -C "$PROJECT" -c user.useConfigOnly=true var GIT_AUTHOR_IDENT 2>/dev/null); then
		identity=$(git -C "$PROJECT" log -1 --format='%an <%ae>' 2>/dev/null) ||
			die "an author is needed: set user.name and user.email with git config"
		say "git has no user.name and user.email, so the author is the last commit's: $identity"
	fi
	echo "${identity%>*}>"
}

# USTACK_PACKAGES names another list, and so another root.
packages() { sed -e 's/#.*//' -e '/^\s*$/d' "$PROJECT/${USTACK_PACKAGES:-qemu/packages.txt}"; }

ROOT=$CACHE/root-$({ echo "$SUITE"; packages | LC_ALL=C sort; } | digest)
