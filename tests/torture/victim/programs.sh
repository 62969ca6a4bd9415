# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash

portable=(main.c chain.c tasks.c memory.c)
forged=(forged.c held.c stalled.c syscall_on.S)
library=(library.c -shared -fPIC)

c_program victim "${portable[@]}" "${forged[@]}"
c_program victim-32 "${portable[@]}" -m32
# The linker warns about dlopen, which this build is never asked to use.
c_program victim-static "${portable[@]}" "${forged[@]}" -static -Wl,--no-warnings
c_program library-24.so "${library[@]}" -DFRAME_BYTES=24
c_program library-88.so "${library[@]}" -DFRAME_BYTES=88
c_program library-sframe.so "${library[@]}" -DFRAME_BYTES=40 -Wa,--gsframe
c_program library-unindexed.so "${library[@]}" -DFRAME_BYTES=40 -nostartfiles -Wl,--no-eh-frame-hdr
