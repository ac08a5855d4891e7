/* What resetting and destroying a QP leave of its SRQ's slots. */
#include "common.h"

#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

/* More than rxe sends without an acknowledgement. */
enum { LONG = 1 << 20 };

static struct ibv_srq *create_srq(struct rig *rig)
{
	struct ibv_srq_init_attr attr = { .attr = { 3, 1 } };
	struct ibv_srq *srq = ibv_create_srq(rig->pd, &attr);
	CHECK(srq);
	return srq;
}

static struct pair served_pair(struct rig *rig, struct ibv_srq *srq, struct ibv_cq *sent,
			       struct ibv_cq *received)
{
	struct ibv_qp_init_attr_ex attributes = qp_attributes(rig, IBV_QPT_RC, sent, received);
	attributes.srq = srq;
	return connect_pair(rig, attributes);
}

/* Posts receives until the SRQ is full, and counts them. */
static int fill(struct ibv_srq *srq, struct ibv_sge into)
{
	struct ibv_recv_wr request = { .sg_list = &into, .num_sge = 1 }, *bad;
	int count = 0;
	while (!ibv_post_srq_recv(srq, &request, &bad))
		CHECK(++count < 1000);
	return count;
}

static void reset(struct ibv_qp *qp)
{
	CHECK(!ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET }, IBV_QP_STATE));
}

static uint32_t expected_psn(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr initial;
	CHECK(!ibv_query_qp(qp, &attr, IBV_QP_RQ_PSN, &initial));
	return attr.rq_psn;
}

void test_endings(void)
{
	alarm(120);
	struct rig rig = open_rig();
	char *memory = mmap(NULL, 2 * LONG, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_mr *mr = ibv_reg_mr(rig.pd, memory, 2 * LONG, IBV_ACCESS_LOCAL_WRITE);
	CHECK(mr);
	/* The emulator pins nothing, so its sender fails here. */
	CHECK(!mprotect(memory + LONG / 2, LONG / 2, PROT_NONE));
	struct ibv_sge from = { (uintptr_t)memory, LONG, mr->lkey };
	struct ibv_sge into = { from.addr + LONG, LONG, mr->lkey };
	struct ibv_srq *srq = create_srq(&rig);
	struct ibv_cq *sent = create_cq(&rig), *received = create_cq(&rig);
	fill(srq, into);

	for (int round = 0; round < 8; round++) {
		struct pair pair = served_pair(&rig, srq, sent, received);
		struct ibv_qp *client = pair.from;
		if (round % 2) {
			post(client, (struct ibv_send_wr){ .opcode = IBV_WR_SEND }, piece(&rig, 0, 8));
			expect(sent, 0, IBV_WC_SEND);
		} else {
			/* The acknowledgements go to `pair.from`, so rxe stops half-way too. */
			struct ibv_qp_init_attr_ex own = qp_attributes(&rig, IBV_QPT_RC, sent, sent);
			CHECK(client = ibv_create_qp_ex(rig.context, &own));
			reset(pair.from);
			connect_qp(&rig, client, pair.to->qp_num);
			post(client, (struct ibv_send_wr){ .opcode = IBV_WR_SEND }, from);
			while (!expected_psn(pair.to))
				usleep(1000);
			CHECK(!ibv_destroy_qp(client));
		}
		if (round & 2)
			reset(pair.to);
		destroy_pair(pair);
		CHECK(fill(srq, into) == 1);
		CHECK(!ibv_poll_cq(received, 1, &(struct ibv_wc){}));
		CHECK(!poll(&(struct pollfd){ rig.context->async_fd, POLLIN }, 1, 0));
	}
	CHECK(!ibv_destroy_srq(srq) && !ibv_destroy_cq(sent) && !ibv_destroy_cq(received));
	CHECK(!ibv_dereg_mr(mr));
	CHECK(!munmap(memory, 2 * LONG));
	close_rig(&rig);
}

/* rxe has room for a receive as soon as it has fetched one, whether that is polled or not. */
void test_fetched_receives(void)
{
	alarm(120);
	struct rig rig = open_rig();
	struct ibv_srq *srq = create_srq(&rig);
	struct ibv_cq *sent = create_cq(&rig), *received = create_cq(&rig);
	struct pair pair = served_pair(&rig, srq, sent, received);
	fill(srq, piece(&rig, 64, 8));
	for (int message = 0; message < 20; message++) {
		post(pair.from, (struct ibv_send_wr){ .opcode = IBV_WR_SEND }, piece(&rig, 0, 8));
		expect(sent, 0, IBV_WC_SEND);
		CHECK(fill(srq, piece(&rig, 64, 8)) == 1);
	}
	for (int message = 0; message < 20; message++)
		expect(received, 0, IBV_WC_RECV);
	destroy_pair(pair);
	CHECK(!ibv_destroy_srq(srq) && !ibv_destroy_cq(sent) && !ibv_destroy_cq(received));
	close_rig(&rig);
}
