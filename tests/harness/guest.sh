# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# shellcheck disable=SC2016 # commands for other shells
# Tests of qemu/run, and of `make profile`.

# guest OPTION...: with a limit, so that a hang is a failure. A later --timeout replaces it.
guest() { USTACK_NO_BUILD=1 "$PROJECT/qemu/run" --timeout 300 "$@"; }

test_run_passes_on_output_and_status() {
	exits 37 guest -- sh -c 'seq 100000; printf "\0\r\377"; echo problem >&2; sleep 999 & exit 37'
	{ seq 100000; printf '\0\r\377'; } | cmp - stdout
	echo problem | cmp - stderr
}

test_run_keeps_arguments_as_they_are() {
	local words=('two  words' '' '$HOME' '$(id)' '*' "it's" '"' \\ $'new\nline' --cpus é)
	exits 0 guest -- printf '[%s]' "${words[@]}"
	printf '[%s]' "${words[@]}" | cmp - stdout
}

test_run_shares_a_folder() {
	mkdir 'a, folder'
	echo host >'a, folder/in'
	exits 0 guest --cpus 3 --share 'a, folder' -- sh -c '{ cat in; pwd; nproc; id -u; } >out'
	same "$(<'a, folder/out')" $'host\n/share\n3\n0'
}

test_run_reports_an_unknown_command() {
	exits 127 guest -- no-such-command
	has stderr 'no-such-command: not found'
}

test_run_rejects_bad_options() {
	local message options
	while IFS='|' read -r options message; do
		# shellcheck disable=SC2086 # split into words
		exits 1 guest $options
		has stderr "$message"
		[[ ! -s stdout ]]
	done <<-'END'
		--fast -- true|unknown option --fast
		--cpus|--cpus needs a value
		--cpus 0 -- true|--cpus takes a number from 1 to 128
		--cpus two -- true|--cpus takes a number from 1 to 128
		--icount --cpus 2 -- true|--icount runs on one CPU
		--timeout 1.5 -- true|--timeout takes whole seconds
		--share absent -- true|absent is not a directory
		--kernel go -- true|no kernel named 'go'
	END
}

test_run_fails_on_a_kernel_report() {
	exits 125 guest -- sh -c 'echo "<3>WARNING: made by the test" >/dev/kmsg'
	has stderr 'WARNING: made by the test'
	has stderr 'the kernel reported a fault'
}

# Debian's kernels put the time before each line.
test_run_starts_again_after_a_stale_breakpoint() {
	local oops='echo >>boots; [ "$(wc -l <boots)" = 2 ] ||
		for line in "Oops: int3: 0000" "Code: 00 $0 <1f> 44"; do echo "<3>[ 5.07] $line" >/dev/kmsg; done'
	USTACK_RETRY=1 exits 0 guest --share . -- sh -c "$oops" 0f
	has stderr 'starting again'
	rm boots
	USTACK_RETRY=1 exits 125 guest --share . -- sh -c "$oops" cc
	same "$(wc -l <boots)" 1
}

test_run_fails_if_the_guest_stops() {
	exits 125 guest -- sh -c 'echo b >/proc/sysrq-trigger'
	has stderr 'the guest stopped before the command ended'
}

# The limit grows until the machine is fast enough to boot within it.
test_run_times_out() {
	local seconds
	for seconds in 8 24 72 216; do
		exits 124 guest --timeout "$seconds" -- sh -c 'echo "<3>last words" >/dev/kmsg; echo up; sleep 999'
		has stderr "timed out after $seconds seconds"
		[[ ! -s stdout ]] || break
	done
	has stderr 'last words'
}

# Here, as only a shared folder can be mounted without a cache, and so without readahead.
test_run_walks_on_an_uncached_share() {
	mkdir folder
	cp "$ROOT/usr/bin/sleep" folder/nap
	exits 0 guest --share folder -- sh -ec '
		cd /sys/kernel/tracing
		umount /share
		mount -t 9p -o trans=virtio,cache=none share /share
		echo 1 >options/userstacktrace_delay
		echo 1 >events/syscalls/sys_enter_clock_nanosleep/enable
		/share/nap 0.01
		cat trace'
	has stdout '=> /share/nap+0x'
	has stdout end=outermost
}

test_profile_prints_whole_paths() {
	exits 0 make -s -C "$PROJECT" profile OUT="$PWD/out" CMD='perl -e "\$x += \$_ for 1 .. 2e6"'
	has stdout Perl_runops_standard
	has stdout _start
	has out/flamegraph.svg perl_run
	[[ -s out/perf.data ]]
}
