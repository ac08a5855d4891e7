/* Posting and polling through the library. */

#include <dlfcn.h>
#include <infiniband/efadv.h>
#include <stdlib.h>

#include "queues.h"

enum { MAX_QPS = 1000, SPREAD_DEPTH = 16, PORT = 1 };

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_mr *mr;
static int qp_count, next_qp;
static _Alignas(4096) char memory[ROUND][INLINE_BYTES];

struct ibv_cq *cq;
struct ibv_cq_ex *extended_cq;
struct ibv_qp *qps[MAX_QPS];
struct ibv_ah *address;
struct ibv_sge entries[BATCH];
struct ibv_send_wr chain[BATCH];

/* The stand-in for the adapter: writes CQEs for the next requests of a QP. */
static bool (*complete)(uint32_t qp_number, bool sends, uint32_t count);

struct ibv_context *open_device(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	REQUIRE(devices && devices[0]);
	struct ibv_context *opened = ibv_open_device(devices[0]);
	REQUIRE(opened);
	ibv_free_device_list(devices);
	return opened;
}

struct ibv_qp *create_qp(struct ibv_pd *domain, struct ibv_cq *queue, uint32_t depth, enum kind kind)
{
	struct ibv_qp_init_attr_ex wanted = {
		.send_cq = queue,
		.recv_cq = queue,
		.qp_type = kind == DATAGRAM ? IBV_QPT_UD : IBV_QPT_RC,
		.cap = { depth, depth, kind == GATHERING ? 2 : 1, 1, INLINE_BYTES },
		.comp_mask = IBV_QP_INIT_ATTR_PD | (kind == EXTENDED ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.pd = domain,
		.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE,
	};
	struct ibv_qp *qp;

	if (kind == SRD) {
		struct efadv_qp_init_attr srd = { .driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD };

		wanted.qp_type = IBV_QPT_DRIVER;
		wanted.cap.max_inline_data = SRD_INLINE_BYTES;
		wanted.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
		wanted.send_ops_flags = IBV_QP_EX_WITH_SEND;
		qp = efadv_create_qp_ex(domain->context, &wanted, &srd, sizeof(srd));
	} else {
		qp = ibv_create_qp_ex(domain->context, &wanted);
	}
	REQUIRE(qp);
	return qp;
}

static struct ibv_ah_attr path_to_itself(void)
{
	struct ibv_port_attr port;
	struct ibv_ah_attr path = { .port_num = PORT, .is_global = 1, .grh.hop_limit = 1 };

	REQUIRE(!ibv_query_port(context, PORT, &port));
	REQUIRE(!ibv_query_gid(context, PORT, 0, &path.grh.dgid));
	path.dlid = port.lid;
	return path;
}

static void connect_to_itself(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = {
		.port_num = PORT,
		.qkey = QKEY,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = qp->qp_num,
		.ah_attr = path_to_itself(),
	};
	const int connected[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		[IBV_QPS_RTS] = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC,
	};
	const int datagram[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY,
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN,
	};
	const int *steps = qp->qp_type == IBV_QPT_RC ? connected : datagram;

	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		REQUIRE(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | steps[attr.qp_state]));
}

void set_up_queues(int count, enum kind kind)
{
	complete = dlsym(RTLD_DEFAULT, "witness_complete");
	context = open_device();
	REQUIRE(complete && count <= MAX_QPS);
	REQUIRE(pd = ibv_alloc_pd(context));
	REQUIRE(mr = ibv_reg_mr(pd, memory, sizeof(memory), IBV_ACCESS_LOCAL_WRITE));
	if (kind == EXTENDED) {
		REQUIRE(extended_cq = ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){ .cqe = ROUND }));
		cq = ibv_cq_ex_to_cq(extended_cq);
	} else {
		REQUIRE(cq = ibv_create_cq(context, ROUND, NULL, NULL, 0));
	}
	if (kind == DATAGRAM || kind == SRD) {
		struct ibv_ah_attr path = path_to_itself();

		REQUIRE(address = ibv_create_ah(pd, &path));
	}
	for (next_qp = qp_count = 0; qp_count < count; qp_count++) {
		qps[qp_count] = create_qp(pd, cq, count == 1 ? ROUND : SPREAD_DEPTH, kind);
		connect_to_itself(qps[qp_count]);
	}
	for (int i = 0; i < BATCH; i++) {
		entries[i] = (struct ibv_sge){ (uintptr_t)memory[i], MESSAGE_BYTES, mr->lkey };
		chain[i] = (struct ibv_send_wr){
			.next = i + 1 < BATCH ? &chain[i + 1] : NULL,
			.sg_list = &entries[i],
			.num_sge = 1,
			.opcode = IBV_WR_RDMA_WRITE,
			.send_flags = IBV_SEND_SIGNALED,
			.wr.rdma = { REMOTE_ADDRESS, REMOTE_KEY },
		};
	}
}

void tear_down_queues(void)
{
	while (qp_count)
		REQUIRE(!ibv_destroy_qp(qps[--qp_count]));
	REQUIRE(!address || !ibv_destroy_ah(address));
	address = NULL;
	REQUIRE(!ibv_destroy_cq(cq) && !ibv_dereg_mr(mr) && !ibv_dealloc_pd(pd));
	REQUIRE(!ibv_close_device(context));
}

static void post_each(uint32_t length, unsigned flags)
{
	struct ibv_sge entry = { (uintptr_t)memory, length, mr->lkey };
	struct ibv_send_wr request = chain[BATCH - 1], *bad;
	struct ibv_qp *qp = qps[0];

	request.sg_list = &entry;
	request.send_flags |= flags;
	for (request.wr_id = 0; request.wr_id < ROUND; request.wr_id++)
		REQUIRE(!ibv_post_send(qp, &request, &bad));
}

static void post_writes(void)
{
	post_each(MESSAGE_BYTES, 0);
}

static void post_inline(void)
{
	post_each(INLINE_BYTES, IBV_SEND_INLINE);
}

static void post_batches(void)
{
	struct ibv_send_wr *bad;

	for (int i = 0; i < ROUND / BATCH; i++)
		REQUIRE(!ibv_post_send(qps[0], chain, &bad));
}

void post_receives(void)
{
	struct ibv_recv_wr request = { .sg_list = entries, .num_sge = 1 }, *bad;
	struct ibv_qp *qp = qps[0];

	for (; request.wr_id < ROUND; request.wr_id++)
		REQUIRE(!ibv_post_recv(qp, &request, &bad));
}

static inline void poll_in(int step)
{
	struct ibv_wc completions[POLL_BATCH];
	struct ibv_cq *queue = cq;
	uint64_t cookies = 0;

	for (int i = 0; i < ROUND / step; i++) {
		REQUIRE(ibv_poll_cq(queue, step, completions) == step);
		for (int j = 0; j < step; j++) {
			REQUIRE(completions[j].status == IBV_WC_SUCCESS);
			cookies += completions[j].wr_id;
		}
	}
	__asm__ volatile("" : : "r"(cookies));
}

void poll_singly(void)
{
	poll_in(1);
}

void poll_batches(void)
{
	poll_in(POLL_BATCH);
}

void poll_empty(void)
{
	struct ibv_wc completion;
	struct ibv_cq *queue = cq;

	for (int i = 0; i < ROUND; i++)
		REQUIRE(!ibv_poll_cq(queue, 1, &completion));
}

void complete_round(bool sends)
{
	REQUIRE(complete(qps[0]->qp_num, sends, ROUND));
}

void retire_sends(void)
{
	complete_round(true);
	poll_batches();
}

void retire_receives(void)
{
	complete_round(false);
	poll_batches();
}

/* Leaves a round of completions in the CQ, each from the next QP. */
void fill_cq(void)
{
	struct ibv_send_wr *bad;

	for (int i = 0; i < ROUND; i++, next_qp = (next_qp + 1) % qp_count) {
		REQUIRE(!ibv_post_send(qps[next_qp], &chain[BATCH - 1], &bad));
		REQUIRE(complete(qps[next_qp]->qp_num, true, 1));
	}
}

const struct row library_rows[] = {
	{ "write", 1, NULL, post_writes, retire_sends },
	{ "inline", 1, NULL, post_inline, retire_sends },
	{ "batch", 1, NULL, post_batches, retire_sends },
	{ "receive", 1, NULL, post_receives, retire_receives },
	{ "poll-1", 1, fill_cq, poll_singly, NULL },
	{ "poll-16", 1, fill_cq, poll_batches, NULL },
	{ "empty", 1, NULL, poll_empty, NULL },
	{ "qps-100", 100, fill_cq, poll_batches, NULL },
	{ "qps-1000", MAX_QPS, fill_cq, poll_batches, NULL },
	{ 0 },
};
