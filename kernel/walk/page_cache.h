/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _UNWIND_PAGE_CACHE_H
#define _UNWIND_PAGE_CACHE_H

#include <linux/pagemap.h>

#include "shim.h"

/* The size is 0 if its bytes cannot be used. */
static __always_inline void describe_folio(struct folio *folio, struct unwind_shim_folio *out)
{
	bool usable = folio_test_uptodate(folio) && !folio_contain_hwpoisoned_page(folio);

	out->folio = folio;
	out->data = folio_address(folio);
	out->offset = folio_pos(folio);
	out->size = usable ? folio_size(folio) : 0;
}

/*
 * One try, under RCU, for a reference to the folio at @offset. filemap_get_entry()
 * would wait for a frozen one, which the code that a walk interrupted may hold.
 */
static __always_inline struct folio *try_get_cached(struct address_space *pages, u64 offset,
						    struct unwind_shim_folio *out)
{
	XA_STATE(xas, &pages->i_pages, offset >> PAGE_SHIFT);
	struct folio *folio = xas_load(&xas);

	if (!folio || xa_is_value(folio) || xa_is_internal(folio) || !folio_try_get(folio))
		return NULL;
	out->size = 0;
	if (folio == xas_reload(&xas))
		describe_folio(folio, out);
	return folio;
}

#endif /* _UNWIND_PAGE_CACHE_H */
