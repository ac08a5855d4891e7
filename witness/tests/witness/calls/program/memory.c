/* Regions, windows, device memory, and buffers that the library allocates. */
#include "calls.h"

#include <sys/mman.h>

static void report_region(struct ibv_mr *region, const void *start)
{
	if (!made(region))
		return;
	FIELD(*region, length), field("own_address", region->addr == start);
	field("own_pd", region->pd == pd), field("dereg", ibv_dereg_mr(region));
}

static void regions(void)
{
	/* A writable page, a read-only one, and one that can't be touched. */
	uint8_t *pages = mmap(NULL, 3 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	MUST(!mprotect(pages + PAGE, PAGE, PROT_READ) && !mprotect(pages + 2 * PAGE, PAGE, PROT_NONE));
	for (int round = 0; round < rounds; round++) {
		long offset = PICK(0, 0, 0, 1, PAGE - 1, PAGE, 2 * PAGE, -1);
		size_t length = PICK(0, 1, 1, 64, 64, PAGE, SIZE_MAX);
		unsigned access = PICK(0, IBV_ACCESS_LOCAL_WRITE, ALL_ACCESS, ALL_ACCESS, IBV_ACCESS_REMOTE_READ,
				       IBV_ACCESS_REMOTE_WRITE, IBV_ACCESS_REMOTE_ATOMIC);
		access |= PICK(0, 0, 0, 0, IBV_ACCESS_MW_BIND, IBV_ACCESS_ZERO_BASED, IBV_ACCESS_ON_DEMAND,
			       IBV_ACCESS_HUGETLB, IBV_ACCESS_RELAXED_ORDERING, 1 << 15, 1 << 25, 1u << 31);
		long iova = PICK(-1, -1, -1, 0, 1, PAGE);
		uint8_t *start = offset < 0 ? NULL : pages + offset;
		probe("reg_mr offset=%ld length=%zd access=%#x iova=%ld", offset, length, access, iova);
		report_region(ibv_reg_mr_iova2(pd, start, length, iova < 0 ? (uintptr_t)start : iova, access), start);
	}
	MUST(!munmap(pages, 3 * PAGE));

	probe("reg_dmabuf_mr fd=none");
	made(ibv_reg_dmabuf_mr(pd, 0, PAGE, 0, -1, 0));
	probe("dealloc_pd in_use=1");
	returned(ibv_dealloc_pd(pd));
}

static void reregistration(void)
{
	struct ibv_pd *other = ibv_alloc_pd(context);
	for (int flags = 0; flags <= 8; flags++)
		EACH(access, 0, IBV_ACCESS_REMOTE_READ, IBV_ACCESS_REMOTE_WRITE)
			EACH(length, 0, 100) {
				struct ibv_mr *region = ibv_reg_mr(pd, buffer, PAGE, ALL_ACCESS);
				probe("rereg_mr flags=%d access=%#llx length=%lld", flags, access, length);
				int status = ibv_rereg_mr(region, flags, other, buffer + PAGE, length, access);
				if (returned(status ? errno : 0))
					FIELD(*region, length), field("moved", region->pd == other);
				field("status", status);
				MUST(!ibv_dereg_mr(region));
			}
	MUST(!ibv_dealloc_pd(other));
}

static void advice(void)
{
	struct ibv_mr *paged = ibv_reg_mr(pd, buffer, PAGE, IBV_ACCESS_ON_DEMAND | IBV_ACCESS_LOCAL_WRITE);
	EACH(advice, 0, 1, 2, 3)
		EACH(flags, IBV_ADVISE_MR_FLAG_FLUSH, 2)
			EACH(count, 0, 1) {
				struct ibv_sge range = { (uintptr_t)buffer, PAGE, (paged ?: mr)->lkey };
				probe("advise_mr advice=%lld flags=%lld count=%lld", advice, flags, count);
				returned(ibv_advise_mr(pd, advice, flags, &range, count));
			}
	MUST(!paged || !ibv_dereg_mr(paged));
}

static void null_region_and_windows(void)
{
	probe("alloc_null_mr");
	struct ibv_mr *null = ibv_alloc_null_mr(pd);
	if (made(null)) {
		FIELD(*null, length), FIELD(*null, lkey), FIELD(*null, rkey), field("addr", (uintptr_t)null->addr);
		field("rereg", ibv_rereg_mr(null, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, 0));
		field("dereg", ibv_dereg_mr(null));
	}
	EACH(type, 0, IBV_MW_TYPE_1, IBV_MW_TYPE_2, 3) {
		probe("alloc_mw type=%lld", type);
		struct ibv_mw *window = ibv_alloc_mw(pd, type);
		if (made(window))
			FIELD(*window, type), field("dealloc", ibv_dealloc_mw(window));
	}
}

static void device_memory(void)
{
	struct ibv_device_attr_ex limits;
	MUST(!ibv_query_device_ex(context, NULL, &limits));
	EACH(length, 0, 1, 64, 100, limits.max_dm_size, limits.max_dm_size + 1)
		EACH(alignment, 0, 6, 12, 40)
			EACH(mask, 0, 1) {
				probe("alloc_dm length=%lld log_align_req=%lld comp_mask=%lld", length, alignment, mask);
				struct ibv_dm *dm = ibv_alloc_dm(context, &(struct ibv_alloc_dm_attr){ length, alignment, mask });
				MUST(!made(dm) || !ibv_free_dm(dm));
			}
	struct ibv_dm *dm = ibv_alloc_dm(context, &(struct ibv_alloc_dm_attr){ 100 });
	if (!dm)
		return;
	EACH(offset, 0, 1, 2, 4, 96, 100, 104)
		EACH(length, 0, 1, 4, 6, 8, 100, 101) {
			memset(buffer, offset + length + 1, 128), memset(buffer + 128, 0, 128);
			probe("memcpy_to_dm offset=%lld length=%lld", offset, length);
			returned(ibv_memcpy_to_dm(dm, offset, buffer, length));
			probe("memcpy_from_dm offset=%lld length=%lld", offset, length);
			returned(ibv_memcpy_from_dm(buffer + 128, dm, offset, length));
			field("first_byte", buffer[128]);
		}
	EACH(offset, 0, 4, 100)
		EACH(length, 0, 64, 200)
			EACH(access, 0, IBV_ACCESS_ZERO_BASED, IBV_ACCESS_ZERO_BASED | ALL_ACCESS,
			     IBV_ACCESS_ZERO_BASED | IBV_ACCESS_ON_DEMAND, IBV_ACCESS_ZERO_BASED | IBV_ACCESS_RELAXED_ORDERING) {
				probe("reg_dm_mr offset=%lld length=%lld access=%#llx", offset, length, access);
				struct ibv_mr *region = ibv_reg_dm_mr(pd, dm, offset, length, access);
				if (region)
					field("free_in_use", ibv_free_dm(dm));
				report_region(region, NULL);
			}
	MUST(!ibv_free_dm(dm));
}

static void library_buffers(void)
{
	struct ibv_buf *buf;
	EACH(size, 0, 1, PAGE + 1, 1LL << 60) {
		probe("alloc_buf size=%lld", size);
		void *start = NEWER(ibv_alloc_buf)(pd, size, &buf);
		if (!made(start))
			continue;
		field("page_offset", (uintptr_t)start % PAGE);
		field("dmabuf", NEWER(ibv_export_buf_dmabuf_fd)(buf)), field("errno", errno);
		NEWER(ibv_free_buf)(buf);
	}

	struct ibv_pd *other = ibv_alloc_pd(context);
	uint8_t *start = NEWER(ibv_alloc_buf)(pd, 2 * PAGE, &buf);
	MUST(start);
	EACH(offset, -1, 0, 100, 2 * PAGE)
		EACH(length, 1, 2 * PAGE, 2 * PAGE + 1, -1)
			EACH(own, true, false) {
				probe("reg_buf_mr offset=%lld length=%lld own_pd=%lld", offset, length, own);
				report_region(NEWER(ibv_reg_buf_mr)(own ? pd : other, buf, start + offset, length, ALL_ACCESS),
					      start + offset);
			}
	for (uint64_t mask = 0; mask <= 2 * IBV_REG_MR_MASK_BUF; mask++) {
		if (mask & IBV_REG_MR_MASK_DMAH)
			continue;
		struct ibv_mr_init_attr attr = { PAGE, ALL_ACCESS, mask, .iova = PAGE, .addr = start, .fd = -1, .buf = buf };
		probe("reg_mr_ex comp_mask=%#lx", mask);
		report_region(NEWER(ibv_reg_mr_ex)(pd, &attr), start);
	}
	NEWER(ibv_free_buf)(buf);
	MUST(!ibv_dealloc_pd(other));
}

void probe_memory(void)
{
	regions();
	reregistration();
	advice();
	null_region_and_windows();
	device_memory();
	if (NEWER(ibv_alloc_buf))
		library_buffers();
}
