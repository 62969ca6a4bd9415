// SPDX-License-Identifier: GPL-2.0

/* The bytes of a mapped file. */

#include <linux/fadvise.h>
#include <linux/pagemap.h>
#include <linux/shmem_fs.h>
#include <linux/swap.h>
#include <linux/uio.h>

#include "page_cache.h"
#include "shim.h"

/* As if the file were open for reading, and had no read_iter(). */
void unwind_shim_describe_inode(struct inode *inode, struct address_space *mapping,
				struct unwind_shim_file *out)
{
	out->pages = mapping;
	out->size = i_size_read(inode);
	out->identity[0] = inode->i_ino;
	out->identity[1] = (u64)inode->i_sb->s_dev << 32 | inode->i_generation;
	out->identity[2] = inode_get_ctime_sec(inode) * NSEC_PER_SEC + inode_get_ctime_nsec(inode);
	out->identity[3] = out->size;
	out->magic = inode->i_sb->s_magic;
	out->readable = S_ISREG(inode->i_mode);
	out->has_read_folio = mapping->a_ops->read_folio;
	out->has_read_iter = false;
	out->shmem = shmem_mapping(mapping);
	out->dax = IS_DAX(inode);
}

void unwind_shim_describe_file(struct file *file, struct unwind_shim_file *out)
{
	unwind_shim_describe_inode(file_inode(file), file->f_mapping, out);
	out->readable &= !!(file->f_mode & FMODE_READ);
	out->has_read_iter = file->f_op->read_iter;
}

/* Finds a folio that is up to date, and tells reclaim that it is in use, as read() does. */
bool unwind_shim_get_folio(struct file *file, u64 offset, struct unwind_shim_folio *out)
{
	struct folio *folio;

	scoped_guard(rcu)
		folio = try_get_cached(file->f_mapping, offset, out);
	if (unlikely(!folio)) {
		folio = filemap_get_folio(file->f_mapping, offset >> PAGE_SHIFT);
		if (IS_ERR(folio))
			return false;
		describe_folio(folio, out);
	}
	if (!out->size) {
		folio_put(folio);
		return false;
	}
	if (!folio_test_active(folio) || !folio_test_referenced(folio))
		folio_mark_accessed(folio);
	return true;
}

void unwind_shim_put_folio(struct folio *folio)
{
	folio_put(folio);
}

bool unwind_shim_await_folio(struct folio *folio, bool sleep)
{
	return sleep ? !folio_wait_locked_killable(folio) : !folio_test_locked(folio);
}

bool unwind_shim_lock_folio(struct folio *folio, bool sleep)
{
	return sleep ? !folio_lock_killable(folio) : folio_trylock(folio);
}

bool unwind_shim_is_folio_read(struct folio *folio)
{
	return folio_test_uptodate(folio);
}

/* Gives the first folio, if there is one. The file's own readahead state is left alone. */
struct folio *unwind_shim_read_ahead(struct file *file, u64 offset, u32 pages)
{
	struct file_ra_state state = {};
	struct folio *folio;

	file_ra_state_init(&state, file->f_mapping);
	page_cache_sync_readahead(file->f_mapping, &state, file, offset >> PAGE_SHIFT, pages);
	folio = filemap_get_folio(file->f_mapping, offset >> PAGE_SHIFT);
	return IS_ERR(folio) ? NULL : folio;
}

void unwind_shim_start_reading(struct file *file, u64 offset, u64 size)
{
	generic_fadvise(file, offset, size, POSIX_FADV_WILLNEED);
	cond_resched();
}

bool unwind_shim_try_lock_pages(struct file *file)
{
	return filemap_invalidate_trylock_shared(file->f_mapping);
}

void unwind_shim_unlock_pages(struct file *file)
{
	filemap_invalidate_unlock_shared(file->f_mapping);
}

/* Finds or adds the folio, unlocked. NULL past the end of the file, or without memory. */
struct folio *unwind_shim_make_folio(struct file *file, u64 offset)
{
	struct address_space *mapping = file->f_mapping;
	gfp_t gfp = mapping_gfp_mask(mapping) | __GFP_NORETRY | __GFP_NOWARN;
	struct folio *folio;

	if (offset >= i_size_read(mapping->host))
		return NULL;
	folio = __filemap_get_folio(mapping, offset >> PAGE_SHIFT, FGP_CREAT | FGP_FOR_MMAP, gfp);
	return IS_ERR(folio) ? NULL : folio;
}

/* 0 if a read has begun, an error, or a positive number if the folio needs none or has gone. */
int unwind_shim_read_and_unlock_folio(struct file *file, struct folio *folio)
{
	if (folio->mapping == file->f_mapping && !folio_test_uptodate(folio))
		return file->f_mapping->a_ops->read_folio(file, folio);
	folio_unlock(folio);
	return 1;
}

/* Not __kernel_read(), which raises fsnotify events. */
bool unwind_shim_read_iter(struct file *file, u64 offset, void *buffer, size_t size, bool wait)
{
	struct kvec vec = { .iov_base = buffer, .iov_len = size };
	struct iov_iter iter;
	struct kiocb kiocb;

	init_sync_kiocb(&kiocb, file);
	kiocb.ki_flags &= ~IOCB_DIRECT;
	if (!wait)
		kiocb.ki_flags |= IOCB_NOWAIT;
	kiocb.ki_pos = offset;
	iov_iter_kvec(&iter, ITER_DEST, &vec, 1, size);
	return file->f_op->read_iter(&kiocb, &iter) == size;
}
