# SPDX-License-Identifier: GPL-2.0
# The loadable test tracers: make -C KERNEL_BUILD M=$PWD MO=OUTPUT modules
obj-m += tests/modules/
