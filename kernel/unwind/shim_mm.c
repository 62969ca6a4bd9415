// SPDX-License-Identifier: GPL-2.0

/* The mappings of the current task and their files, for the Rust unwinder. */

#include <linux/dcache.h>
#include <linux/file.h>
#include <linux/magic.h>
#include <linux/mm.h>
#include <linux/pagemap.h>
#include <linux/shmem_fs.h>
#include <linux/uio.h>
#include <linux/userfaultfd_k.h>
#include <asm/vdso.h>

#include "shim.h"

bool unwind_shim_layout_version(unsigned int *version)
{
#ifdef CONFIG_PER_VMA_LOCK
	/* Odd, while a writer is at work, is a version like any other. */
	*version = raw_read_seqcount(&current->mm->mm_lock_seq);
	return true;
#else
	return false;
#endif
}

bool unwind_shim_lock_mm(bool wait)
{
	if (wait && unwind_shim_may_wait())
		return !mmap_read_lock_killable(current->mm);
	return mmap_read_trylock(current->mm);
}

void unwind_shim_unlock_mm(void)
{
	mmap_read_unlock(current->mm);
}

static bool is_probe_trampoline(struct vm_area_struct *vma)
{
	const char *name;

	if (vma->vm_file || !vma->vm_ops || !vma->vm_ops->name)
		return false;
	name = vma->vm_ops->name(vma);
	return name && !strcmp(name, "[uprobes-trampoline]");
}

static void describe_vma(struct vm_area_struct *vma, struct unwind_shim_vma *out)
{
	const struct vdso_image *image = vma->vm_mm->context.vdso_image;
	bool vdso = image && !vma->vm_file && !vma_is_anonymous(vma) &&
		    vma->vm_start == (unsigned long)vma->vm_mm->context.vdso;

	*out = (struct unwind_shim_vma){
		.start = vma->vm_start,
		.end = vma->vm_end,
		.offset = vma->vm_file ? (u64)vma->vm_pgoff << PAGE_SHIFT : 0,
		.file = vma->vm_file ? get_file(vma->vm_file) : NULL,
		.vdso = vdso ? image->data : NULL,
		.vdso_size = vdso ? image->size : 0,
		.executable = vma->vm_flags & VM_EXEC,
		.anonymous = vma_is_anonymous(vma),
		.device = vma->vm_flags & (VM_IO | VM_PFNMAP),
		.userfault = userfaultfd_armed(vma),
		.probe_trampoline = is_probe_trampoline(vma),
	};
}

bool unwind_shim_vma_locked(unsigned long address, struct unwind_shim_vma *out)
{
	struct vm_area_struct *vma = vma_lookup(current->mm, address);

	if (vma)
		describe_vma(vma, out);
	return vma;
}

/* Can fail for a VMA that exists. */
bool unwind_shim_vma_unlocked(unsigned long address, struct unwind_shim_vma *out)
{
	struct vm_area_struct *vma = lock_vma_under_rcu(current->mm, address);

	if (!vma)
		return false;
	describe_vma(vma, out);
	vma_end_read(vma);
	return true;
}

/*
 * Pages in an address of an anonymous or shmem VMA, and drops the mmap lock. The
 * first try drops it to wait, and fails. The caller then checks the VMA again.
 */
bool unwind_shim_fault_in_and_unlock(unsigned long address, bool tried)
{
	unsigned int flags = FAULT_FLAG_KILLABLE | FAULT_FLAG_ALLOW_RETRY |
			     (tried ? FAULT_FLAG_TRIED : 0);
	struct vm_area_struct *vma = vma_lookup(current->mm, address);
	vm_fault_t result = VM_FAULT_SIGSEGV;

	/* To read a hole in a shmem file would fill it. */
	if (vma && (vma->vm_flags & VM_READ) &&
	    (!vma->vm_file ||
	     xa_load(&vma->vm_file->f_mapping->i_pages, linear_page_index(vma, address))))
		result = handle_mm_fault(vma, address, flags, NULL);

	if (!(result & (VM_FAULT_RETRY | VM_FAULT_COMPLETED)))
		mmap_read_unlock(current->mm);
	return !(result & (VM_FAULT_RETRY | VM_FAULT_ERROR));
}

void unwind_shim_describe_file(struct file *file, struct unwind_shim_file *out)
{
	struct inode *inode = file_inode(file);

	out->size = i_size_read(inode);
	out->identity[0] = inode->i_ino;
	out->identity[1] = (u64)inode->i_sb->s_dev << 32 | inode->i_generation;
	out->identity[2] = inode_get_ctime_sec(inode) * NSEC_PER_SEC + inode_get_ctime_nsec(inode);
	out->identity[3] = out->size;
	out->shmem = shmem_mapping(file->f_mapping);
	out->readahead = !IS_DAX(inode) && file->f_mapping->a_ops->read_folio;
	out->ordinary = S_ISREG(inode->i_mode) && (file->f_mode & FMODE_READ) &&
			file->f_op->read_iter && (out->readahead || out->shmem || IS_DAX(inode));
	out->fuse = inode->i_sb->s_magic == FUSE_SUPER_MAGIC;
}

bool unwind_shim_get_folio(struct file *file, u64 offset, struct unwind_shim_folio *out)
{
	struct folio *folio = filemap_get_entry(file->f_mapping, offset >> PAGE_SHIFT);

	if (!folio || xa_is_value(folio))
		return false;
	if (!folio_test_uptodate(folio) || folio_contain_hwpoisoned_page(folio)) {
		folio_put(folio);
		return false;
	}
	out->folio = folio;
	out->data = folio_address(folio);
	out->offset = folio_pos(folio);
	out->size = folio_size(folio);
	return true;
}

void unwind_shim_put_folio(struct folio *folio)
{
	folio_put(folio);
}

/* Some file systems have no readahead, and it skips a folio that a failed read left. */
static void read_alone(struct file *file, u64 offset)
{
	struct address_space *mapping = file->f_mapping;
	gfp_t gfp = mapping_gfp_mask(mapping) | __GFP_NORETRY | __GFP_NOWARN;
	struct folio *folio;

	if (!filemap_invalidate_trylock_shared(mapping))
		return;
	if (offset >= i_size_read(mapping->host))
		goto unlock;
	folio = __filemap_get_folio(mapping, offset >> PAGE_SHIFT, FGP_CREAT | FGP_FOR_MMAP, gfp);
	if (IS_ERR(folio))
		goto unlock;
	if (!folio_lock_killable(folio)) {
		if (folio->mapping != mapping || folio_test_uptodate(folio))
			folio_unlock(folio);
		else if (!mapping->a_ops->read_folio(file, folio))
			folio_wait_locked_killable(folio);
	}
	folio_put(folio);
unlock:
	filemap_invalidate_unlock_shared(mapping);
}

/*
 * Brings a page in as a fault would. ->read_iter() could wait, unkillably, for
 * an inode lock, and would touch the atime and the program's readahead state.
 */
void unwind_shim_read_ahead(struct file *file, u64 offset)
{
	struct file_ra_state state = {};
	struct folio *folio;
	bool done = false;

	file_ra_state_init(&state, file->f_mapping);
	page_cache_sync_readahead(file->f_mapping, &state, file, offset >> PAGE_SHIFT, 4);
	folio = filemap_get_folio(file->f_mapping, offset >> PAGE_SHIFT);
	if (!IS_ERR(folio)) {
		done = folio_wait_locked_killable(folio) || folio_test_uptodate(folio);
		folio_put(folio);
	}
	if (!done)
		read_alone(file, offset);
}

/* For shmem and DAX. Not __kernel_read(), which raises fsnotify events. */
bool unwind_shim_read_file(struct file *file, u64 offset, void *buffer, size_t size)
{
	struct kvec vec = { .iov_base = buffer, .iov_len = size };
	struct iov_iter iter;
	struct kiocb kiocb;

	init_sync_kiocb(&kiocb, file);
	kiocb.ki_flags &= ~IOCB_DIRECT;
	/* DAX would wait for the inode lock. */
	if (IS_DAX(file_inode(file)))
		kiocb.ki_flags |= IOCB_NOWAIT;
	kiocb.ki_pos = offset;
	iov_iter_kvec(&iter, ITER_DEST, &vec, 1, size);
	return file->f_op->read_iter(&kiocb, &iter) == size;
}

const char *unwind_shim_path(struct file *file, char *buffer, int size)
{
	const char *path = d_path(file_user_path(file), buffer, size);

	return IS_ERR(path) ? NULL : path;
}
