// SPDX-License-Identifier: GPL-2.0

// C without frame pointers, called from Go. It runs on another stack than its caller.
package main

/*
#cgo CFLAGS: -O2 -fomit-frame-pointer
#include "../../mark.h"

static FRAME void c_leaf(void) { mark(); }
static FRAME int c_middle(void) { c_leaf(); return 0; }
*/
import "C"

//go:noinline
func middle() {
	C.c_middle()
}

func main() {
	middle()
}
