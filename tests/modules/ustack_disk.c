// SPDX-License-Identifier: GPL-2.0

/* /dev/ustack_disk: a small RAM disk whose reads can be held up, or fail at one sector. */

#include <linux/blkdev.h>
#include <linux/module.h>
#include <linux/sizes.h>
#include <linux/vmalloc.h>

#define DISK_BYTES SZ_4M

static struct gendisk *disk;
static char *contents;

static DEFINE_SPINLOCK(held_lock);
static struct bio_list held;
static bool stall;
static unsigned int held_reads;
module_param(held_reads, uint, 0444);

static bool failing;
module_param(failing, bool, 0644);
static unsigned long bad_sector;
module_param(bad_sector, ulong, 0644);
static unsigned int failed_reads;
module_param(failed_reads, uint, 0444);

static bool synchronous;
module_param(synchronous, bool, 0444);
MODULE_PARM_DESC(synchronous, "Swap bypasses its cache, as on zram");

static void serve(struct bio *bio)
{
	struct bvec_iter iter;
	struct bio_vec part;

	bio_for_each_segment(part, bio, iter) {
		char *at = contents + (iter.bi_sector << SECTOR_SHIFT);

		if (op_is_write(bio_op(bio)))
			memcpy_from_bvec(at, &part);
		else
			memcpy_to_bvec(&part, at);
	}
	bio_endio(bio);
}

static bool hold(struct bio *bio)
{
	guard(spinlock)(&held_lock);
	if (!stall || op_is_write(bio_op(bio)))
		return false;
	bio_list_add(&held, bio);
	held_reads++;
	return true;
}

static bool fails(struct bio *bio)
{
	guard(spinlock)(&held_lock);
	if (!failing || op_is_write(bio_op(bio)) ||
	    !in_range(bad_sector, bio->bi_iter.bi_sector, bio_sectors(bio)))
		return false;
	failed_reads++;
	return true;
}

static void submit(struct bio *bio)
{
	if (fails(bio))
		bio_io_error(bio);
	else if (!hold(bio))
		serve(bio);
}

static int set_stall(const char *value, const struct kernel_param *parameter)
{
	struct bio_list released = BIO_EMPTY_LIST;
	struct bio *bio;
	int error;

	scoped_guard(spinlock, &held_lock) {
		error = param_set_bool(value, parameter);
		if (!stall)
			bio_list_merge_init(&released, &held);
	}
	while ((bio = bio_list_pop(&released)))
		serve(bio);
	return error;
}

static const struct kernel_param_ops stall_ops = { .set = set_stall, .get = param_get_bool };
module_param_cb(stall, &stall_ops, &stall, 0644);

static const struct block_device_operations disk_ops = {
	.owner = THIS_MODULE,
	.submit_bio = submit,
};

static int __init disk_init(void)
{
	struct queue_limits limits = { .features = synchronous ? BLK_FEAT_SYNCHRONOUS : 0 };
	int error;

	contents = vzalloc(DISK_BYTES);
	if (!contents)
		return -ENOMEM;
	disk = blk_alloc_disk(&limits, NUMA_NO_NODE);
	error = PTR_ERR_OR_ZERO(disk);
	if (error)
		goto free_contents;

	disk->fops = &disk_ops;
	strscpy(disk->disk_name, KBUILD_MODNAME);
	set_capacity(disk, DISK_BYTES >> SECTOR_SHIFT);
	error = add_disk(disk);
	if (!error)
		return 0;

	put_disk(disk);
free_contents:
	vfree(contents);
	return error;
}

static void __exit disk_exit(void)
{
	del_gendisk(disk);
	put_disk(disk);
	vfree(contents);
}

module_init(disk_init);
module_exit(disk_exit);
MODULE_DESCRIPTION("A disk that stalls or fails, for the unwinder's selftests");
MODULE_LICENSE("GPL");
