/* SPDX-License-Identifier: GPL-2.0 */
/* Never defined, so that each call needs a PLT entry. */
void first(void *data);
void second(void *data);
void third(void *data);
