# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The cache's copy of Linux and its build folders. The source is the build root's package, or
# the tree that KERNEL_SRC names, which is copied and never written.

# shellcheck source=qemu/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/lib.sh"
"$PROJECT/qemu/setup"

if [[ -n ${KERNEL_SRC-} ]]; then
	[[ -f $KERNEL_SRC/Kconfig ]] || die "KERNEL_SRC=$KERNEL_SRC is not a Linux source tree"
	KERNEL_SRC=$(realpath "$KERNEL_SRC")
	LINUX=$CACHE/linux-$(digest <<<"$KERNEL_SRC")
	LINUX_ID=$({
		basename "$ROOT"
		find "$KERNEL_SRC" -name .git -prune -o -type f -printf '%P %s %T@\n' | LC_ALL=C sort
	} | digest)
else
	LINUX=$CACHE/linux-package
	# The versions of all packages, the compilers' included.
	LINUX_ID=$(digest <"$ROOT/var/lib/dpkg/status")
fi

SOURCE=$LINUX/src

# in_linux BUILD COMMAND...: $SOURCE is at /opt and the named build folder at /mnt. As the
# paths are the same for every build, one can start as a copy of another.
in_linux() {
	local build=$LINUX/build-$1
	shift
	mkdir -p "$build" "$SOURCE"
	"$PROJECT/qemu/enter" --bind "$SOURCE" /opt --bind "$build" /mnt "$@"
}

# unpack_source DIR: the packaged source, without our changes.
unpack_source() {
	mkdir -p "$1"
	"$PROJECT/qemu/enter" --bind "$1" /opt sh -c \
		'tar -xf /usr/src/linux-source-*.tar.xz -C /opt --strip-components=1 --no-same-owner'
}

prepare_source() {
	if [[ $(cat "$LINUX/id" 2>/dev/null) != "$LINUX_ID" ]]; then
		rm -f "$LINUX/id"
		if [[ -n ${KERNEL_SRC-} ]]; then
			# Files that differ get a new time stamp, so that make sees them.
			step "copying $KERNEL_SRC" in_linux rust --bind "$KERNEL_SRC" /srv \
				rsync -rlpc --delete --exclude=.git --exclude=/.config \
				--exclude=/include/config --exclude=generated/ --exclude='*.o' /srv/ /opt/
		else
			rm -rf "$LINUX"
			step "unpacking Linux" unpack_source "$LINUX/src"
		fi
		echo "$LINUX_ID" >"$LINUX/id"
	fi
	step "adding ustack to Linux" in_linux rust kernel/apply /opt
}

# seed_build NEW OLD
seed_build() {
	local new=$LINUX/build-$1 old=$LINUX/build-$2
	[[ ! -e $new/.config && -e $old/vmlinux ]] || return 0
	rm -rf "$new" "$new.part"
	cp -a "$old" "$new.part"
	mv "$new.part" "$new"
}
