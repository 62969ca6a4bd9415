#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
# [compiler=CC] cc.sh ARGUMENT...
# Compiles a test program: optimised and without frame pointers, but every call in the source stays
# a call, and every function stays in one piece. The arguments can undo any of that.
[ "${compiler:=gcc}" != gcc ] || set -- -fno-reorder-blocks-and-partition "$@"
exec "$compiler" -O2 -Wall -Werror -D_GNU_SOURCE -fomit-frame-pointer -fno-optimize-sibling-calls \
	-Wl,--build-id "$@"
