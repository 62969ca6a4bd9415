# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash

c_program ladder ladder.c -fno-inline -fno-ipa-icf
c_program ladder-static ladder.c -fno-inline -fno-ipa-icf -static
c_program ladder-fp ladder.c -fno-inline -fno-ipa-icf -fno-omit-frame-pointer

# Over 100 MB of debug information, at the price of compiling one unit.
# shellcheck disable=SC2016 # for the inner shell
program templates sh -ec 'g++ -O2 -g -c "$1" -o /tmp/unit.o
	g++ -Wl,--build-id $(yes /tmp/unit.o | head -n 128) -o "$2"' - templates.cc @OUT@
