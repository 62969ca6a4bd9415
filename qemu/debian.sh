# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# For qemu/kernel: makes an image of Debian's own kernel package, and adds ustack.ko to an image.

# add_ustack_ko IMAGE RELEASE MAKE...: MAKE runs the kernel's build system in the build root.
add_ustack_ko() {
	local image=$1 release=$2 folder=${1#"$CACHE"/}/build source
	source=$("$PROJECT/kernel/module/source")
	cp -r "$CACHE/$source" "$CACHE/$folder"
	step "building ustack.ko for $release" "${@:3}" -j"$(nproc)" M="/cache/$folder" modules
	! grep ': warning' "$CACHE/logs/building-ustack-ko-for-${release//[^a-zA-Z0-9]/-}.log" ||
		die "ustack.ko did not build cleanly"
	install -D -t "$image/lib/modules/$release/updates" "$CACHE/$folder/ustack.ko"
	rm -rf "${CACHE:?}/$folder"
	"$PROJECT/qemu/enter" depmod -b "/cache/${image#"$CACHE"/}" "$release" 2>/dev/null
	# Where qemu/run shows them to the guest.
	mkdir -p "$ROOT/usr/lib/modules"
}

# In the build root: the root file system is on 9p, which is a module.
write_initramfs() {
	local module
	cd "$(mktemp -d)" && mkdir -p bin modules root && cp /usr/bin/busybox bin || return
	printf '#!/bin/busybox sh\n' >init
	for module in $(modprobe -d "$1" -S "$2" -a --show-depends 9pnet_virtio 9p | awk '!seen[$2]++ { print $2 }'); do
		[[ $module != *.xz ]] || xz -dc "$module" >"modules/${module##*/}"
		[[ $module != *.xz ]] || echo "busybox insmod /modules/${module##*/}" >>init
	done
	cat >>init <<-'END'
		busybox mount -t 9p -o ro,trans=virtio,cache=loose,msize=512000 root /root
		busybox mount -t devtmpfs devtmpfs /root/dev
		exec busybox switch_root /root /src/qemu/init
	END
	chmod +x init
	find . | cpio --quiet -o -H newc >"$1/initrd"
}

# build_debian IMAGE PACKAGES
build_debian() {
	local image=$1 inside=/cache/${1#"$CACHE"/} release modules make
	release=$(ls "$CACHE/$2/usr/lib/modules")
	modules=$CACHE/$2/usr/lib/modules/$release
	mkdir -p "$image"/{modules,"lib/modules/$release"}
	cp "$(find "$CACHE/$2" -type f -name 'vmlinuz*' -print -quit)" "$image/bzImage"
	cp "$CACHE/$2/usr/src/linux-headers-$release/.config" "$image"
	cp "$modules"/modules.* "$image/lib/modules/$release"
	# depmod would spend a minute on the drivers of hardware that the guest does not have.
	(cd "$modules" && cp -al --parents kernel/{arch,crypto,fs,lib,net/9p,virt} \
		kernel/drivers/{block,crypto/ccp,dax,nvdimm} "$image/lib/modules/$release")
	echo virtio_blk brd nd_e820 nd_pmem >"$image/lib/modules/at-boot"

	# BTF would need pahole, and changes no code.
	make=("$PROJECT/qemu/enter" make -C "/cache/$2/usr/src/linux-headers-${release%-*}-common"
		O="/cache/$2/usr/src/linux-headers-$release" CONFIG_DEBUG_INFO_BTF_MODULES=)
	add_ustack_ko "$image" "$release" "${make[@]}"
	"$PROJECT/qemu/enter" bash -ec "$(declare -f write_initramfs); write_initramfs $inside $release"

	# The other test modules are tracers, and Linux exports no API for those.
	mkdir "$image/build"
	cp "$PROJECT/tests/modules/ustack_disk.c" "$image/build"
	echo 'obj-m := ustack_disk.o' >"$image/build/Kbuild"
	step "building the test modules" "${make[@]}" M="$inside/build" modules
	mv "$image/build/ustack_disk.ko" "$image/modules"
	rm -rf "$image/build"
}
