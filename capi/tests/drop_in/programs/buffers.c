/* Memory that the library allocates, that discards, and that the program lends for rings. */
#define _GNU_SOURCE
#include "common.h"

#include <dlfcn.h>
#include <infiniband/mlx5dv.h>

/* Release 65's, which older headers lack. */
struct ibv_buf;
typedef uint8_t *alloc_buf_fn(struct ibv_pd *, size_t, struct ibv_buf **);
typedef struct ibv_mr *reg_buf_mr_fn(struct ibv_pd *, struct ibv_buf *, void *, size_t, int);
typedef void free_buf_fn(struct ibv_buf *);

static void send_between(struct pair pair, struct ibv_sge from, struct ibv_sge into)
{
	post_receive(pair.to, 1, into);
	post(pair.from, (struct ibv_send_wr){ .wr_id = 2, .opcode = IBV_WR_SEND }, from);
	CHECK(expect(pair.to->recv_cq, 1, IBV_WC_RECV).byte_len == from.length);
	expect(pair.from->send_cq, 2, IBV_WC_SEND);
}

void test_buffers(void)
{
	alloc_buf_fn *alloc_buf = dlsym(RTLD_DEFAULT, "ibv_alloc_buf");
	reg_buf_mr_fn *reg_buf_mr = dlsym(RTLD_DEFAULT, "ibv_reg_buf_mr");
	free_buf_fn *free_buf = dlsym(RTLD_DEFAULT, "ibv_free_buf");
	struct rig rig = open_rig();
	struct pair pair = connect_pair(&rig, qp_attributes(&rig, IBV_QPT_RC, create_cq(&rig), create_cq(&rig)));
	struct ibv_buf *buf;
	uint8_t *start = alloc_buf(rig.pd, 5000, &buf);
	struct ibv_mr *mr = start ? reg_buf_mr(rig.pd, buf, start + 1000, 4000, ALL_ACCESS) : NULL;
	CHECK(mr && !reg_buf_mr(rig.pd, buf, start + 1000, 1 << 20, ALL_ACCESS) && errno == EINVAL);
	memset(rig.buffer, 7, 4000);
	send_between(pair, piece(&rig, 0, 4000), (struct ibv_sge){ (uintptr_t)start + 1000, 4000, mr->lkey });
	CHECK(!memcmp(start + 1000, rig.buffer, 4000) && !ibv_dereg_mr(mr));

	/* The buffer is the program's until it frees it. */
	CHECK(!ibv_close_device(rig.context));
	CHECK(start[4999] == 7);
	free_buf(buf);
	free(rig.buffer);
}

void test_null_mr(void)
{
	struct rig rig = open_rig();
	struct pair pair = connect_pair(&rig, qp_attributes(&rig, IBV_QPT_RC, create_cq(&rig), create_cq(&rig)));
	struct ibv_mr *null = ibv_alloc_null_mr(rig.pd);
	CHECK(null && null->length == SIZE_MAX);
	memset(rig.buffer, 7, 3000), memset(rig.buffer + 4096, 9, 3000);
	send_between(pair, piece(&rig, 0, 3000), (struct ibv_sge){ (uintptr_t)rig.buffer + 4096, 3000, null->lkey });
	CHECK(rig.buffer[4096] == 9 && rig.buffer[4096 + 2999] == 9);
	send_between(pair, (struct ibv_sge){ 0, 3000, null->lkey }, piece(&rig, 4096, 3000));
	CHECK(rig.buffer[4096] == 0 && rig.buffer[4096 + 2999] == 0);
	CHECK(!ibv_dereg_mr(null) && !ibv_close_device(rig.context));
	free(rig.buffer);
}

/* Hands out pieces of one block, full of rubbish, so that the rings can be seen to lie in it. */
static struct {
	_Alignas(4096) uint8_t bytes[1 << 20];
	size_t used;
	int outstanding;
	uint8_t *qp_ring;
	size_t qp_ring_size;
} arena;

static void *allocate(struct ibv_pd *pd, void *context, size_t size, size_t alignment, uint64_t type)
{
	CHECK(context == &arena);
	uintptr_t start = ((uintptr_t)arena.bytes + arena.used + alignment - 1) / alignment * alignment;
	arena.used = start + size - (uintptr_t)arena.bytes;
	CHECK(arena.used <= sizeof(arena.bytes));
	arena.outstanding++;
	if (type == MLX5DV_RES_TYPE_QP && !arena.qp_ring)
		arena.qp_ring = (uint8_t *)start, arena.qp_ring_size = size;
	return memset((void *)start, 0xcc, size);
}

static void release(struct ibv_pd *pd, void *context, void *memory, uint64_t type)
{
	CHECK(context == &arena && (uint8_t *)memory - arena.bytes < arena.used);
	arena.outstanding--;
}

void test_allocators(void)
{
	struct rig rig = open_rig();
	struct ibv_pd *parent = ibv_alloc_parent_domain(rig.context, &(struct ibv_parent_domain_init_attr){
		.pd = rig.pd, .alloc = allocate, .free = release, .pd_context = &arena,
		.comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT });
	CHECK(parent);
	struct ibv_cq *cqs[2];
	for (int i = 0; i < 2; i++)
		CHECK(cqs[i] = ibv_cq_ex_to_cq(ibv_create_cq_ex(rig.context, &(struct ibv_cq_init_attr_ex){
			.cqe = 3, .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD, .parent_domain = parent })));
	struct ibv_qp_init_attr_ex attr = qp_attributes(&rig, IBV_QPT_RC, cqs[0], cqs[1]);
	attr.pd = parent;
	CHECK(attr.srq = ibv_create_srq(parent, &(struct ibv_srq_init_attr){ .attr = { 3, 1 } }));
	struct pair pair = connect_pair(&rig, attr);
	/* A ring and a doorbell record for each. */
	CHECK(arena.outstanding == 2 * 5);

	for (int lap = 0; lap < 20; lap++) {
		memset(rig.buffer, lap, 100);
		send_between(pair, piece(&rig, 0, 100), piece(&rig, 4096, 100));
		CHECK(rig.buffer[4096 + 99] == lap);
		CHECK(lap != 10 || !ibv_resize_cq(cqs[1], DEPTH));
	}
	uint32_t lkey = htobe32(rig.mr->lkey);
	CHECK(memmem(arena.qp_ring, arena.qp_ring_size, &lkey, sizeof(lkey)));

	destroy_pair(pair);
	CHECK(!ibv_destroy_srq(attr.srq) && !ibv_destroy_cq(cqs[0]) && !ibv_destroy_cq(cqs[1]));
	CHECK(arena.outstanding == 0 && !ibv_dealloc_pd(parent));
	close_rig(&rig);
}
