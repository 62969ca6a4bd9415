# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash

flags=(-g -falign-functions=1)
library=("${flags[@]}" -shared -fPIC)

for name in first other third; do
	c_program $name.so plugin.c "${library[@]}" -DNAME=$name
	c_program $name.no-id.so plugin.c "${library[@]}" -DNAME=$name -Wl,--build-id=none
done
c_program no_defer.so no_defer.c "${library[@]}"
c_program work work.c "${flags[@]}"
c_program work-fp work.c "${flags[@]}" -fno-omit-frame-pointer
c_program work-fixed work.c "${flags[@]}" -no-pie
c_program work-32 work.c "${flags[@]}" -m32
