// SPDX-License-Identifier: GPL-2.0
/* Builds with different FRAME_BYTES have the same layout, and differ only in their unwind rules. */
#include "victim.h"

void library_link(struct chain *chain)
{
	uint8_t frame[FRAME_BYTES];

	pass_on(chain, frame, sizeof(frame));
}
