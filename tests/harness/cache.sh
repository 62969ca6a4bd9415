# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# shellcheck disable=SC2016 # commands for other shells
# Tests of the cache's names.

# root_name PROJECT
root_name() { bash -c '. "$1/qemu/lib.sh"; echo "${ROOT##*/}"' - "$1"; }

test_cache_names_the_root_by_its_packages() {
	copy_project copy
	echo '# a comment' >>copy/qemu/packages.txt
	same "$(root_name copy)" "${ROOT##*/}"
	echo strace >>copy/qemu/packages.txt
	differ "$(root_name copy)" "${ROOT##*/}"
}

# image_name PROJECT: in an empty cache, where the copy builds nothing.
image_name() {
	mkdir -p cache
	ln -sfn "$ROOT" "cache/${ROOT##*/}"
	echo 'refresh() { mkdir -p "$1"; }' >>"$1/qemu/lib.sh"
	USTACK_CACHE=$PWD/cache USTACK_NO_BUILD='' "$1/qemu/kernel" rust | grep -xE 'rust-[0-9a-f]{16}'
}

test_cache_names_a_kernel_by_its_content() {
	local first second file
	copy_project one
	mkdir -p elsewhere
	cp -r one 'elsewhere/another clone'
	find elsewhere -exec touch -d 2001-01-01 {} +
	first=$(image_name one)
	second=$(image_name 'elsewhere/another clone')
	same "$first" "$second"
	for file in kernel/core/mod.rs qemu/config/guest.config tests/modules/Kbuild; do
		echo >>"one/$file"
		second=$(image_name one)
		differ "$first" "$second"
		first=$second
	done
}
