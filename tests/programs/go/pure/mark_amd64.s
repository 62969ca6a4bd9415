/* SPDX-License-Identifier: GPL-2.0 */

TEXT ·mark(SB), 0, $8-0
	MOVQ	$4242, AX
	SYSCALL
	RET
