/* Eight threads post to the same QPs and poll the same CQs. Each completion must come once. */
#include "common.h"

#include <sched.h>
#include <stdatomic.h>

enum { THREADS = 8, PAIRS = 2, EACH = 500, TOTAL = THREADS * EACH };

static struct rig rig;
static struct pair pairs[PAIRS];
static struct ibv_cq *sent;
static struct ibv_cq_ex *received;
static atomic_uchar times_sent[TOTAL], times_received[TOTAL];
static atomic_int completions;

static void poll_sends(void)
{
	struct ibv_wc wc[4];
	int count = ibv_poll_cq(sent, COUNT(wc), wc);
	CHECK(count >= 0);
	for (int i = 0; i < count; i++) {
		CHECK(wc[i].status == IBV_WC_SUCCESS && wc[i].wr_id < TOTAL);
		CHECK(wc[i].qp_num == pairs[wc[i].wr_id % PAIRS].from->qp_num);
		times_sent[wc[i].wr_id]++;
	}
	completions += count;
}

static void poll_receive(void)
{
	int status = ibv_start_poll(received, &(struct ibv_poll_cq_attr){});
	if (status == ENOENT) {
		sched_yield();
		return;
	}
	CHECK(!status && received->status == IBV_WC_SUCCESS);
	uint32_t id = be32toh(ibv_wc_read_imm_data(received));
	CHECK(id < TOTAL && received->wr_id == id % PAIRS);
	ibv_end_poll(received);
	times_received[id]++;
	post_receive(pairs[id % PAIRS].to, id % PAIRS, piece(&rig, 64, 8));
	completions++;
}

/* Half of the requests go through each posting interface. */
static int try_send(uint32_t id)
{
	struct ibv_qp *qp = pairs[id % PAIRS].from;
	struct ibv_sge data = piece(&rig, 0, 8);
	if (id / PAIRS % 2) {
		struct ibv_qp_ex *extended = ibv_qp_to_qp_ex(qp);
		ibv_wr_start(extended);
		extended->wr_id = id;
		extended->wr_flags = IBV_SEND_SIGNALED;
		ibv_wr_send_imm(extended, htobe32(id));
		ibv_wr_set_sge_list(extended, 1, &data);
		return ibv_wr_complete(extended);
	}
	struct ibv_send_wr *bad, send = {
		.wr_id = id,
		.sg_list = &data,
		.num_sge = 1,
		.opcode = IBV_WR_SEND_WITH_IMM,
		.send_flags = IBV_SEND_SIGNALED,
		.imm_data = htobe32(id),
	};
	return ibv_post_send(qp, &send, &bad);
}

static void *work(void *thread)
{
	uint32_t next = (uintptr_t)thread * EACH, end = next + EACH;
	while (completions < 2 * TOTAL) {
		if (next < end) {
			int status = try_send(next);
			CHECK(!status || status == ENOMEM);
			next += !status;
		}
		poll_sends();
		poll_receive();
	}
	return NULL;
}

void test_threads(void)
{
	rig = open_rig();
	sent = create_cq(&rig);
	struct ibv_cq_init_attr_ex cq = { .cqe = 8 * DEPTH, .wc_flags = IBV_WC_EX_WITH_IMM };
	CHECK(received = ibv_create_cq_ex(rig.context, &cq));
	struct ibv_qp_init_attr_ex qp =
		qp_attributes(&rig, IBV_QPT_RC, sent, ibv_cq_ex_to_cq(received));
	qp.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	qp.send_ops_flags = IBV_QP_EX_WITH_SEND_WITH_IMM;
	for (int i = 0; i < PAIRS; i++) {
		pairs[i] = connect_pair(&rig, qp);
		for (int slot = 0; slot < DEPTH; slot++)
			post_receive(pairs[i].to, i, piece(&rig, 64, 8));
	}

	pthread_t threads[THREADS];
	for (uintptr_t i = 0; i < THREADS; i++)
		CHECK(!pthread_create(&threads[i], NULL, work, (void *)i));
	for (int i = 0; i < THREADS; i++)
		CHECK(!pthread_join(threads[i], NULL));
	for (int id = 0; id < TOTAL; id++)
		CHECK(times_sent[id] == 1 && times_received[id] == 1);

	for (int i = 0; i < PAIRS; i++)
		destroy_pair(pairs[i]);
	CHECK(!ibv_destroy_cq(sent) && !ibv_destroy_cq(ibv_cq_ex_to_cq(received)));
	close_rig(&rig);
}
