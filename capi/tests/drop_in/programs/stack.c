/* How much stack each verb takes. Programs call verbs from user-level threads with small stacks. */
#define _GNU_SOURCE
#include "common.h"

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>

enum { ROOM = 1 << 20, PAINTED = 1 << 17, PAINT = 0x5a, LONG_MESSAGE = 8192 };

static inline __attribute__((always_inline)) volatile uint8_t *stack_top(void)
{
	return __builtin_frame_address(0);
}

/* These two are leaves with small frames, which the margin spares. */
enum { MARGIN = 256 };

static __attribute__((noinline)) void paint(void)
{
	volatile uint64_t *top = (volatile uint64_t *)stack_top();
	for (size_t i = MARGIN / 8; i <= PAINTED / 8; i++)
		top[-i] = PAINT * 0x0101010101010101;
}

static __attribute__((noinline)) size_t deepest(void)
{
	volatile uint64_t *top = (volatile uint64_t *)stack_top();
	size_t words = PAINTED / 8;
	while (words > MARGIN / 8 && top[-words] == PAINT * 0x0101010101010101)
		words--;
	return 8 * words;
}

/* Prints the bytes of stack that `call` took, and gives its value. */
#define MEASURED(call)                                \
	({                                            \
		paint();                              \
		__auto_type value_ = call;            \
		size_t used_ = deepest();             \
		printf("%zu %s\n", used_, #call);     \
		value_;                               \
	})

static void queries(struct rig *rig)
{
	struct ibv_device_attr_ex device;
	struct ibv_port_attr port;
	struct ibv_gid_entry gids[16];
	uint8_t mac[ETHERNET_LL_SIZE];
	__be16 pkey;
	CHECK(!MEASURED(ibv_query_device_ex(rig->context, NULL, &device)));
	CHECK(!MEASURED(ibv_query_port(rig->context, PORT, &port)));
	CHECK(!MEASURED(ibv_query_gid(rig->context, PORT, 0, &gids->gid)));
	CHECK(MEASURED(ibv_query_gid_table(rig->context, gids, COUNT(gids), 0)) > 0);
	CHECK(!MEASURED(ibv_query_pkey(rig->context, PORT, 0, &pkey)));
	MEASURED(ibv_resolve_eth_l2_from_gid(rig->context, &rig->path, mac, NULL));
	MEASURED(ibv_query_rt_values_ex(rig->context, &(struct ibv_values_ex){ IBV_VALUES_MASK_RAW_CLOCK }));
}

static void memory(struct rig *rig)
{
	struct ibv_pd *pd = MEASURED(ibv_alloc_pd(rig->context));
	struct ibv_mr *mr = MEASURED(ibv_reg_mr(pd, rig->buffer, BUFFER, ALL_ACCESS));
	CHECK(mr && !MEASURED(ibv_reg_mr(pd, NULL, BUFFER, ALL_ACCESS)));
	MEASURED(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, 0));
	struct ibv_mw *mw = MEASURED(ibv_alloc_mw(pd, IBV_MW_TYPE_2));
	CHECK(!mw || !MEASURED(ibv_dealloc_mw(mw)));
	struct ibv_dm *dm = MEASURED(ibv_alloc_dm(rig->context, &(struct ibv_alloc_dm_attr){ 64 }));
	CHECK(!dm || !MEASURED(ibv_free_dm(dm)));
	CHECK(!MEASURED(ibv_dereg_mr(mr)) && !MEASURED(ibv_dealloc_pd(pd)));
}

static void await(struct ibv_cq *cq, int count)
{
	struct ibv_wc wc;
	while (count)
		if (MEASURED(ibv_poll_cq(cq, 1, &wc)))
			count--;
		else
			sched_yield();
}

static void traffic(struct rig *rig, struct pair pair, struct ibv_ah *ah)
{
	bool datagram = pair.from->qp_type == IBV_QPT_UD;
	struct ibv_sge from = piece(rig, 0, datagram ? 500 : LONG_MESSAGE), to = piece(rig, BUFFER / 2, LONG_MESSAGE);
	struct ibv_recv_wr receive = { .sg_list = &to, .num_sge = 1 }, *bad_receive;
	struct ibv_send_wr send = { .sg_list = &from, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED,
				    .wr.ud = { ah, pair.to->qp_num, QKEY } }, *bad;
	for (int i = 0; i < 2; i++)
		CHECK(!(pair.to->srq ? MEASURED(ibv_post_srq_recv(pair.to->srq, &receive, &bad_receive)) :
				       MEASURED(ibv_post_recv(pair.to, &receive, &bad_receive))));
	CHECK(!MEASURED(ibv_post_send(pair.from, &send, &bad)));
	await(pair.from->send_cq, 2);

	struct ibv_qp_ex *extended = ibv_qp_to_qp_ex(pair.from);
	ibv_wr_start(extended);
	extended->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_send(extended);
	if (datagram)
		ibv_wr_set_ud_addr(extended, ah, pair.to->qp_num, QKEY);
	MEASURED((ibv_wr_set_sge(extended, from.lkey, from.addr, from.length), 0));
	CHECK(!MEASURED(ibv_wr_complete(extended)));
	await(pair.from->send_cq, 2);
	if (pair.from->qp_type != IBV_QPT_RC)
		return;

	send.wr.rdma.remote_addr = to.addr, send.wr.rdma.rkey = rig->mr->rkey;
	for (int opcode = IBV_WR_RDMA_WRITE; opcode <= IBV_WR_RDMA_READ; opcode += IBV_WR_RDMA_READ) {
		send.opcode = opcode;
		CHECK(!MEASURED(ibv_post_send(pair.from, &send, &bad)));
		await(pair.from->send_cq, 1);
	}
	send.wr.rdma.rkey ^= 0xff;
	CHECK(!MEASURED(ibv_post_send(pair.from, &send, &bad)));
	await(pair.from->send_cq, 1);
}

static int measured_modify(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	return MEASURED(ibv_modify_qp(qp, attr, mask));
}

static void queue_pairs(struct rig *rig, struct ibv_qp_init_attr_ex attr, struct ibv_ah *ah)
{
	attr.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	attr.send_ops_flags = IBV_QP_EX_WITH_SEND;
	struct pair pair = { MEASURED(ibv_create_qp_ex(rig->context, &attr)),
			     MEASURED(ibv_create_qp(rig->pd, (struct ibv_qp_init_attr *)&attr)) };
	CHECK(pair.from && pair.to);
	connect_qp_with(rig, pair.from, pair.to->qp_num, measured_modify);
	connect_qp_with(rig, pair.to, pair.from->qp_num, measured_modify);
	traffic(rig, pair, ah);

	struct ibv_qp_attr now;
	CHECK(!MEASURED(ibv_query_qp(pair.to, &now, IBV_QP_STATE, (struct ibv_qp_init_attr *)&attr)));
	CHECK(measured_modify(pair.to, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_INIT }, IBV_QP_STATE));
	CHECK(!measured_modify(pair.to, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE));
	CHECK(!measured_modify(pair.to, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET }, IBV_QP_STATE));
	CHECK(!MEASURED(ibv_destroy_qp(pair.from)) && !MEASURED(ibv_destroy_qp(pair.to)));
}

static void queues(struct rig *rig)
{
	struct ibv_comp_channel *channel = MEASURED(ibv_create_comp_channel(rig->context));
	struct ibv_cq *cq = MEASURED(ibv_create_cq(rig->context, DEPTH, NULL, channel, 0)), *woken;
	struct ibv_srq *srq = MEASURED(ibv_create_srq(rig->pd, &(struct ibv_srq_init_attr){ .attr = { DEPTH, 1 } }));
	struct ibv_ah *ah = MEASURED(ibv_create_ah(rig->pd, &rig->path));
	void *cq_context;
	CHECK(cq && srq && ah && !MEASURED(ibv_resize_cq(cq, 4 * DEPTH)) && !MEASURED(ibv_req_notify_cq(cq, 0)));
	for (int type = IBV_QPT_RC; type <= IBV_QPT_UD; type++) {
		struct ibv_qp_init_attr_ex attr = qp_attributes(rig, type, cq, cq);
		attr.srq = type == IBV_QPT_UD ? srq : NULL;
		queue_pairs(rig, attr, ah);
	}
	CHECK(!MEASURED(ibv_get_cq_event(channel, &woken, &cq_context)));
	ibv_ack_cq_events(cq, 1);
	CHECK(!fcntl(rig->context->async_fd, F_SETFL, O_NONBLOCK));
	for (struct ibv_async_event event; !MEASURED(ibv_get_async_event(rig->context, &event));)
		ibv_ack_async_event(&event);
	CHECK(!MEASURED(ibv_query_srq(srq, &(struct ibv_srq_attr){})));
	CHECK(!MEASURED(ibv_destroy_ah(ah)) && !MEASURED(ibv_destroy_srq(srq)));
	CHECK(!MEASURED(ibv_destroy_cq(cq)) && !MEASURED(ibv_destroy_comp_channel(channel)));
}

static void *measure_everything(void *unused)
{
	CHECK(!MEASURED(ibv_fork_init()));
	struct ibv_device **devices = MEASURED(ibv_get_device_list(NULL));
	CHECK(devices && devices[0]);
	struct ibv_context *context = MEASURED(ibv_open_device(devices[0]));
	CHECK(context && !MEASURED(ibv_close_device(context)));
	ibv_free_device_list(devices);

	struct rig rig = open_rig();
	queries(&rig);
	memory(&rig);
	queues(&rig);
	/* Closing also frees what was left. */
	struct ibv_cq *cq = create_cq(&rig);
	connect_pair(&rig, qp_attributes(&rig, IBV_QPT_RC, cq, cq));
	CHECK(!MEASURED(ibv_close_device(rig.context)));
	free(rig.buffer);
	return NULL;
}

void test_stack(void)
{
	pthread_attr_t attributes;
	pthread_t thread;
	CHECK(!pthread_attr_init(&attributes) && !pthread_attr_setstacksize(&attributes, ROOM));
	CHECK(!pthread_create(&thread, &attributes, measure_everything, NULL) && !pthread_join(thread, NULL));
}
