# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Tests of kernel/apply.

# skeleton DIR: as much of a clean Linux tree as kernel/apply looks at.
skeleton() {
	local pristine
	pristine=$CACHE/$("$PROJECT/tests/upstream/pristine")
	mkdir "$1"
	cp -r "$pristine"/{Kconfig,Makefile,arch,fs,include,kernel,mm,rust} "$1"
}

# Names, time stamps and contents.
snapshot() { (cd "$1" && find . -printf '%p %T@\n' -type f -exec sha256sum {} + | sort); }

# refused TREE REASON
refused() {
	snapshot "$1" >before
	exits 1 "$PROJECT/kernel/apply" "$1"
	has stderr "$2"
	has stderr 'nothing was changed'
	snapshot "$1" | diff before -
}

test_apply_is_repeatable() {
	skeleton 'a tree'
	exits 0 "$PROJECT/kernel/apply" 'a tree'
	has 'a tree/arch/Kconfig' kernel/unwind/rust/Kconfig
	cmp "$PROJECT/kernel/core/mod.rs" 'a tree/kernel/unwind/rust/core/mod.rs'
	snapshot 'a tree' >before
	exits 0 "$PROJECT/kernel/apply" 'a tree'
	has stdout ' 0 files written'
	snapshot 'a tree' | diff before -
}

test_apply_updates_an_earlier_version() {
	copy_project earlier
	echo '// earlier' >>earlier/kernel/core/mod.rs
	echo '// since removed' >earlier/kernel/core/removed.rs
	sed -i 's/^+.*#ifdef CONFIG_UNWIND_USER$/& \/* earlier *\//' earlier/kernel/patches/*.patch
	skeleton updated
	skeleton fresh
	exits 0 earlier/kernel/apply updated
	has updated/kernel/fork.c '/* earlier */'
	exits 0 "$PROJECT/kernel/apply" updated
	exits 0 "$PROJECT/kernel/apply" fresh
	diff -r fresh updated
}

test_apply_keeps_unrelated_edits() {
	skeleton tree
	exits 0 "$PROJECT/kernel/apply" tree
	sed -i '1a /* mine */' tree/kernel/fork.c
	cp tree/kernel/fork.c mine
	exits 0 "$PROJECT/kernel/apply" tree
	cmp mine tree/kernel/fork.c
}

test_apply_refuses_what_is_not_linux() {
	mkdir tree
	echo 'all:' >tree/Makefile
	refused tree 'not a Linux source tree'
	exits 1 "$PROJECT/kernel/apply" absent
	[[ ! -e absent ]]
}

test_apply_refuses_another_version() {
	skeleton tree
	sed -i 's/^VERSION = .*/VERSION = 6/; s/^PATCHLEVEL = .*/PATCHLEVEL = 12/' tree/Makefile
	refused tree 'Linux 6.12 is not supported'
}

test_apply_refuses_a_missing_file() {
	skeleton tree
	rm tree/kernel/exit.c
	refused tree 'kernel/exit.c is missing'
}

# In a late patch, so that the earlier ones have already fitted.
test_apply_refuses_a_conflict() {
	skeleton tree
	echo 'obj-y += other.o' >tree/kernel/unwind/Makefile
	refused tree 'the patches do not fit'
	has stderr kernel/unwind/Makefile
}

test_apply_refuses_edited_hunks() {
	skeleton tree
	exits 0 "$PROJECT/kernel/apply" tree
	sed -i 's/unwind_deferred_flush/my_flush/' tree/fs/exec.c
	refused tree 'the earlier ustack changes were edited'
	has stderr fs/exec.c
}
