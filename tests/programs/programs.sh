# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The selftests' programs. qemu/programs, or build.sh in Linux, runs this list in its folder:
#   program NAME COMMAND...    COMMAND writes the file that its word @OUT@ stands for
#   c_program NAME ARGUMENT... the same with cc.sh
# A leading ./ keeps checkpatch from seeing a repeated word.

frame_pointers=(-fno-omit-frame-pointer -fno-shrink-wrap)

c_program calls ./calls.c
c_program calls-32 calls.c -m32
c_program calls-fp calls.c "${frame_pointers[@]}"
c_program calls-fp-32 calls.c "${frame_pointers[@]}" -m32
c_program calls-gold calls.c -fuse-ld=gold
c_program calls-lld calls.c -fuse-ld=lld
c_program calls-mold calls.c -fuse-ld=mold
c_program calls-no-pie calls.c -fno-pie -no-pie
c_program calls-no-pie-32 calls.c -fno-pie -no-pie -m32
c_program calls-one-segment calls.c -Wl,-z,noseparate-code
c_program calls-far-segment calls.c -Wl,--section-start=far=0x800000
c_program calls-static calls.c -static
c_program calls-static-32 calls.c -static -m32
c_program calls-static-pie calls.c -static-pie
c_program calls-no-header calls.c -Wl,--no-eh-frame-hdr
c_program calls-both-tables calls.c -Wa,--gsframe,--no-warn
compiler=clang c_program calls-clang calls.c
program calls-sframe objcopy -R .eh_frame -R .eh_frame_hdr "$OUT/calls-both-tables" @OUT@

for name in chain-v2 chain-v2-pcrel chain-v3; do
	program "sframe-$name" install "sframe/$name" @OUT@
done

c_program pointers ./pointers.c frames.S
for bits in 64 32; do
	c_program "pointers-bare-$bits" pointers.c frames.S "${frame_pointers[@]}" "-m$bits" \
		-fno-asynchronous-unwind-tables
done

c_program untabled ./untabled.c untabled.S
c_program untabled-fp untabled.c untabled.S "${frame_pointers[@]}"

c_program signals ./signals.c handwritten.S
c_program signals-32 signals.c -m32

c_program step ./step.c
c_program stepped ./stepped.c handwritten.S -Wl,-z,lazy
c_program stepped-fp stepped.c handwritten.S -Wl,-z,lazy "${frame_pointers[@]}"
c_program stepped-ibt stepped.c handwritten.S -Wl,-z,lazy,-z,ibtplt -fcf-protection
c_program stepped-sframe stepped.c handwritten.S -Wl,-z,lazy -Wa,--gsframe,--no-warn
for linker in gold lld mold; do
	c_program "stepped-$linker" stepped.c handwritten.S -Wl,-z,lazy "-fuse-ld=$linker"
done
c_program stepped-static stepped.c handwritten.S -static
c_program stepped-32 stepped.c -Wl,-z,lazy -m32

c_program libraries ./libraries.c
c_program plugin-small.so plugin.S -shared -DFRAME_BYTES=24 -Wl,-e,plugin_call
c_program plugin-large.so plugin.S -shared -DFRAME_BYTES=88 -Wl,-e,plugin_call
c_program plugin-endless.so plugin.S -shared -DFRAME_BYTES=24 -DIDLE_RULES=1000000

for name in absent life task_work probed; do
	c_program "$name" "$name.c" frames.S handwritten.S
	c_program "$name-fp" "$name.c" frames.S handwritten.S "${frame_pointers[@]}"
done
c_program absent-no-header absent.c frames.S handwritten.S -Wl,--no-eh-frame-hdr

for name in pure mixed work; do
	program "go-$name" go build -C go -buildvcs=false -o @OUT@ "./$name"
done

c_program stacks_for_bpf ./stacks_for_bpf.c

program words rustc --edition 2021 -O -Cstrip=debuginfo real/words.rs -o @OUT@
program workload install real/workload @OUT@

c_program library-twice.so library.c -shared -fPIC -DTWICE
c_program library-fp.so library.c -shared -fPIC -fno-omit-frame-pointer
c_program library-fp-endless.so library.c -shared -fPIC -fno-omit-frame-pointer -DENDLESS

c_program crowd ./crowd.c
for count in 4 50 20000; do
	c_program "crowd-$count.so" crowd.S -shared "-DCOUNT=$count"
done
