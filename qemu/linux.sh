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
# paths are the same for every build, one can start as a copy of another. Files under the build's
# upstream/ stand in for those of the source.
in_linux() {
	local build=$LINUX/build-$1 binds=() file
	shift
	mkdir -p "$build/upstream" "$SOURCE"
	while read -r file; do
		binds+=(--bind "$build/upstream/$file" "/opt/$file")
	done < <(find "$build/upstream" -type f -printf '%P\n')
	"$PROJECT/qemu/enter" --bind "$SOURCE" /opt --bind "$build" /mnt "${binds[@]}" "$@"
}

patched_c_files() { sed -n 's|^--- a/\(.*\.c\)$|\1|p' "$PROJECT"/kernel/patches/*.patch | sort -u; }

# use_upstream BUILD: that build gets Linux's own version of every C file that the patches change.
# The headers stay patched, which adds only unused fields and lets it share most objects.
use_upstream() {
	local files stage
	mapfile -t files < <(patched_c_files)
	stage=$(mktemp -d)
	(cd "$SOURCE" && cp --parents "${files[@]}" "$stage")
	git -C "$stage" apply --reverse --include='*.c' "$SOURCE/kernel/unwind/rust/.applied.patch"
	in_linux "$1" --bind "$stage" /srv rsync -rc --inplace /srv/ /mnt/upstream/
	rm -rf "$stage"
}

# unpack_source DIR: the packaged source, without our changes.
unpack_source() {
	mkdir -p "$1"
	"$PROJECT/qemu/enter" --bind "$1" /opt sh -c \
		'tar -xf /usr/src/linux-source-*.tar.xz -C /opt --strip-components=1 --no-same-owner'
}

copy_source() {
	if [[ -n ${KERNEL_SRC-} ]]; then
		# Files that differ get a new time stamp, so that make sees them.
		step "copying $KERNEL_SRC" in_linux rust --bind "$KERNEL_SRC" /srv \
			rsync -rlpc --delete --exclude=.git --exclude=/.config \
			--exclude=/include/config --exclude=generated/ --exclude='*.o' /srv/ /opt/
	else
		rm -rf "$LINUX"
		step "unpacking Linux" unpack_source "$SOURCE"
	fi
}

prepare_source() {
	refresh "$SOURCE" "$LINUX_ID" copy_source
	step "adding ustack to Linux" in_linux rust kernel/apply /opt
}

# seed_build NEW OLD
seed_build() {
	local new=$LINUX/build-$1 old=$LINUX/build-$2
	[[ ! -e $new/.config && -e $old/vmlinux ]] || return 0
	rm -rf "$new" "$new.part"
	cp -a "$old" "$new.part"
	# The two may differ in these, which make cannot tell from their time stamps.
	rm -rf "$new.part/upstream"
	patched_c_files | sed 's/c$/o/' | (cd "$new.part" && xargs rm -f)
	mv "$new.part" "$new"
}
