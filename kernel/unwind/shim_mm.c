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
	if (wait)
		return !mmap_read_lock_killable(current->mm);
	return mmap_read_trylock(current->mm);
}

void unwind_shim_unlock_mm(void)
{
	mmap_read_unlock(current->mm);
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

/* Keeps the mmap lock throughout, so the VMA stays the one that was checked. */
bool unwind_shim_fault_in(unsigned long address)
{
	return !fixup_user_fault(current->mm, address, FAULT_FLAG_KILLABLE, NULL);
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
	out->page_cache = S_ISREG(inode->i_mode) && (file->f_mode & FMODE_READ) &&
			  file->f_op->read_iter &&
			  (file->f_mapping->a_ops->read_folio || out->shmem || IS_DAX(inode));
	out->fuse = inode->i_sb->s_magic == FUSE_SUPER_MAGIC;
}

bool unwind_shim_get_folio(struct file *file, u64 offset, struct unwind_shim_folio *out)
{
	struct folio *folio = filemap_get_folio(file->f_mapping, offset >> PAGE_SHIFT);

	if (IS_ERR(folio))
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

/* Not __kernel_read(): the program should see no fsnotify event or I/O count. */
bool unwind_shim_read_file(struct file *file, u64 offset, void *buffer, size_t size)
{
	struct kvec vec = { .iov_base = buffer, .iov_len = size };
	struct iov_iter iter;
	struct kiocb kiocb;

	init_sync_kiocb(&kiocb, file);
	kiocb.ki_flags &= ~IOCB_DIRECT;
	kiocb.ki_pos = offset;
	iov_iter_kvec(&iter, ITER_DEST, &vec, 1, size);
	return file->f_op->read_iter(&kiocb, &iter) == size;
}

const char *unwind_shim_path(struct file *file, char *buffer, int size)
{
	const char *path = d_path(file_user_path(file), buffer, size);

	return IS_ERR(path) ? NULL : path;
}

unsigned int unwind_shim_build_id(struct file *file, unsigned char *id)
{
	/* The form that never waits takes a VMA, but looks only at its file. */
	struct vm_area_struct vma = { .vm_file = file };
	u32 size;

	return build_id_parse_nofault(&vma, id, &size) ? 0 : size;
}
