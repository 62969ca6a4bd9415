// SPDX-License-Identifier: GPL-2.0

// Go has frame pointers and no .eh_frame.
package main

// In mark_amd64.s, because the runtime's system call stub has no frame.
func mark()

//go:noinline
func middle() {
	mark()
}

func main() {
	middle()
}
