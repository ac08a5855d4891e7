/* What each verb costs on the lab's ConnectX: it prints the device's counts, and marks the verb's
 * system calls for strace. */
#include "common.h"

#include <fcntl.h>
#include <unistd.h>

enum { ROUNDS = 3, COUNTERS_OFFSET = 0xe0, MANY = 64 };

struct counters {
	uint32_t commands, refused, doorbells, stores, pushed_wqes, page_faults, uars;
};

static int config_space;

static struct counters counters(void)
{
	struct counters now;
	CHECK(pread(config_space, &now, sizeof(now), COUNTERS_OFFSET) == sizeof(now));
	return now;
}

#define MEASURE(name, ...)                                                     \
	do {                                                                   \
		struct counters before = counters();                           \
		access("mark:" name, F_OK);                                    \
		__VA_ARGS__;                                                   \
		access("mark:between", F_OK);                                  \
		struct counters after = counters();                            \
		printf("%s: %u %u\n", name, after.commands - before.commands,  \
		       after.stores - before.stores);                          \
	} while (0)

static void queries(struct rig *rig)
{
	struct ibv_context *context;
	struct ibv_port_attr port;
	union ibv_gid gid;
	__be16 pkey;

	MEASURE("open_device", CHECK(context = ibv_open_device(rig->context->device)));
	MEASURE("close_device", CHECK(!ibv_close_device(context)));
	MEASURE("query_device", CHECK(!ibv_query_device(rig->context, &rig->device)));
	MEASURE("query_port", CHECK(!ibv_query_port(rig->context, PORT, &port)));
	MEASURE("query_gid", CHECK(!ibv_query_gid(rig->context, PORT, 0, &gid)));
	MEASURE("query_pkey", CHECK(!ibv_query_pkey(rig->context, PORT, 0, &pkey)));
}

static void objects(struct rig *rig)
{
	struct ibv_srq_init_attr depth = { .attr = { DEPTH, 1 } };
	struct ibv_pd *pd;
	struct ibv_mr *mr;
	struct ibv_srq *srq;

	MEASURE("alloc_pd", CHECK(pd = ibv_alloc_pd(rig->context)));
	MEASURE("reg_mr", CHECK(mr = ibv_reg_mr(pd, rig->buffer, BUFFER, ALL_ACCESS)));
	MEASURE("dereg_mr", CHECK(!ibv_dereg_mr(mr)));
	MEASURE("create_srq", CHECK(srq = ibv_create_srq(pd, &depth)));
	MEASURE("destroy_srq", CHECK(!ibv_destroy_srq(srq)));
	MEASURE("dealloc_pd", CHECK(!ibv_dealloc_pd(pd)));
}

static void connection(struct rig *rig)
{
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_sge data = piece(rig, 0, 8);
	struct ibv_send_wr list[8], *bad, write = {
		.opcode = IBV_WR_RDMA_WRITE,
		.wr.rdma = { (uintptr_t)rig->buffer + 4096, rig->mr->rkey },
	};

	MEASURE("create_cq", cq = create_cq(rig));
	struct ibv_qp_init_attr_ex attributes = qp_attributes(rig, IBV_QPT_RC, cq, cq);
	attributes.cap.max_inline_data = 128;
	CHECK(!ibv_poll_cq(cq, 1, &(struct ibv_wc){}));
	MEASURE("create_qp", CHECK(qp = ibv_create_qp_ex(rig->context, &attributes)));
	MEASURE("modify_qp, from RESET to RTS", connect_qp(rig, qp, qp->qp_num));
	MEASURE("post_recv", post_receive(qp, 0, data));
	MEASURE("post_send", post(qp, write, data));
	MEASURE("poll_cq", expect(cq, 0, IBV_WC_RDMA_WRITE));
	write.send_flags = IBV_SEND_INLINE;
	MEASURE("post_send, 128 bytes inline", post(qp, write, piece(rig, 0, 128)));
	expect(cq, 0, IBV_WC_RDMA_WRITE);
	for (size_t i = 0; i < COUNT(list); i++) {
		bool is_last = i + 1 == COUNT(list);
		list[i] = write;
		list[i].send_flags = is_last ? IBV_SEND_SIGNALED : 0;
		list[i].next = is_last ? NULL : &list[i + 1];
	}
	MEASURE("post_send, a list of 8", CHECK(!ibv_post_send(qp, list, &bad)));
	expect(cq, 0, IBV_WC_RDMA_WRITE);
	MEASURE("req_notify_cq", CHECK(!ibv_req_notify_cq(cq, 0)));
	MEASURE("destroy_qp", CHECK(!ibv_destroy_qp(qp)));
	MEASURE("destroy_cq", CHECK(!ibv_destroy_cq(cq)));
}

static void datagrams(struct rig *rig)
{
	struct ibv_cq *sent = create_cq(rig), *received = create_cq(rig);
	struct pair pair = connect_pair(rig, qp_attributes(rig, IBV_QPT_UD, sent, received));
	struct ibv_ah *there, *back;

	MEASURE("create_ah", CHECK(there = ibv_create_ah(rig->pd, &rig->path)));
	post_receive(pair.to, 0, piece(rig, 0, 256));
	post(pair.from,
	     (struct ibv_send_wr){ .opcode = IBV_WR_SEND, .wr.ud = { there, pair.to->qp_num, QKEY } },
	     piece(rig, 4096, 8));
	expect(sent, 0, IBV_WC_SEND);
	struct ibv_wc wc = expect(received, 0, IBV_WC_RECV);
	MEASURE("create_ah_from_wc",
		CHECK(back = ibv_create_ah_from_wc(rig->pd, &wc, (void *)rig->buffer, PORT)));
	MEASURE("destroy_ah", CHECK(!ibv_destroy_ah(there)));
	destroy_pair(pair);
	CHECK(!ibv_destroy_ah(back) && !ibv_destroy_cq(sent) && !ibv_destroy_cq(received));
}

/* The UAR pages of a context with many QPs. */
static void registers(void)
{
	uint32_t before = counters().uars;
	struct rig rig = open_rig();
	struct ibv_cq *cq = create_cq(&rig);
	struct ibv_qp *qps[MANY];

	for (size_t i = 0; i < MANY; i++) {
		struct ibv_qp_init_attr_ex attributes = qp_attributes(&rig, IBV_QPT_RC, cq, cq);
		CHECK(qps[i] = ibv_create_qp_ex(rig.context, &attributes));
	}
	printf("%u UAR pages\n", counters().uars - before);
	for (size_t i = 0; i < MANY; i++)
		CHECK(!ibv_destroy_qp(qps[i]));
	CHECK(!ibv_destroy_cq(cq));
	close_rig(&rig);
}

void test_costs(void)
{
	CHECK((config_space = open("/sys/class/infiniband/mlx5_0/device/config", O_RDONLY)) >= 0);
	struct rig rig = open_rig();
	for (int round = 0; round < ROUNDS; round++) {
		queries(&rig);
		objects(&rig);
		connection(&rig);
		datagrams(&rig);
	}
	access("mark:end", F_OK);
	close_rig(&rig);
}

void test_registers(void)
{
	CHECK((config_space = open("/sys/class/infiniband/mlx5_0/device/config", O_RDONLY)) >= 0);
	registers();
}
