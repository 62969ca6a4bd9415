// SPDX-License-Identifier: GPL-2.0
/* Built twice. The two builds differ only in NAME, so their code is at the same offsets. */
#include "work.h"

FRAME static void NAME(long ms)
{
	spin(ms);
}

void run(long ms)
{
	NAME(ms);
}
