# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# shellcheck disable=SC2016 # commands for other shells
# Tests of qemu/lib.sh and tests/tally.awk.

# with_lib SCRIPT: in a cache of its own.
with_lib() { USTACK_CACHE=$PWD/cache bash -euc '. "$0/qemu/lib.sh"; eval "$1"' "$PROJECT" "$1"; }

test_lib_refreshes_only_what_is_stale() {
	exits 0 with_lib '
		make() { echo "$1"; mkdir out/it.part; touch "out/it.part/$1"; }
		refresh out/it one make first
		refresh out/it one make fresh
		refresh out/it two make changed
		ls out/it
		rm -r out/it
		refresh out/it two make removed
		refresh out/it three false || refresh out/it two make after-failure
		ROOT=other refresh out/it two make other-root'
	same "$(xargs <stdout)" 'first changed changed removed after-failure other-root'
}

test_lib_stops_a_part_at_its_first_failure() {
	local parts='part_a() { false; echo a; }; part_b() { echo b; }; run_parts demo part "a b"'
	exits 1 with_lib "$parts"
	same "$(<stdout)" b
	has stderr 'demo failed: a'
	exits 0 with_lib "$parts b"
	exits 1 with_lib "$parts b c"
	has stderr "no part is named 'c'"
	[[ ! -s stdout ]]
}

# tally STATUS PART KVM LINE...: after one test that passed.
tally() {
	printf '%s\n' 'one always' 'two nested kvm' >skips
	printf '%s\n' 'ok 1 good' "${@:4}" >output
	exits "$1" awk -v part="$2" -v kvm="$3" -f "$PROJECT/tests/tally.awk" skips output
}

test_tally_expects_skips_by_name() {
	tally 0 one 0 'ok 2 always # SKIP why'
	has stdout 'skipped one: always'
	tally 1 one 0
	has stdout 'always was not skipped'
	tally 1 two 0 'ok 2 always # SKIP why'
	has stdout 'always was skipped'
	tally 0 two 1
	tally 0 two 1 'ok 2 nested # SKIP why'
	tally 1 two 0 'ok 2 nested # SKIP why'
	tally 1 two 0 'test walk::slow ... ignored'
	tally 1 two 0 'not ok 2 bad'
}
