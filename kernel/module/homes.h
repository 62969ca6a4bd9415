/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _USTACK_HOMES_H
#define _USTACK_HOMES_H

/* Frees every rule cache. No walk may be running, or start. */
void ustack_homes_exit(void);

#endif /* _USTACK_HOMES_H */
