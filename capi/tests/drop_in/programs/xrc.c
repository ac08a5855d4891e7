/* XRC: domains, their queues and targets, and both ways to post. */
#define _GNU_SOURCE
#include "common.h"

#include <fcntl.h>
#include <sys/mman.h>

enum { SOURCE = 0, ROOM = 8192, WORD = 16384, LENGTH = 3000 };

static struct ibv_xrcd *open_domain(struct rig *rig, int fd, int oflags)
{
	struct ibv_xrcd_init_attr attr = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, fd,
					   oflags };
	return ibv_open_xrcd(rig->context, &attr);
}

/* A shared receive queue with a CQ of its own. */
struct inbox {
	struct ibv_srq *srq;
	struct ibv_cq *cq;
	uint32_t number;
};

static struct inbox create_inbox(struct rig *rig, struct ibv_xrcd *xrcd)
{
	struct inbox inbox = { .cq = create_cq(rig) };
	struct ibv_srq_init_attr_ex attr = {
		.attr = { .max_wr = 4, .max_sge = 1 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
			     IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
		.srq_type = IBV_SRQT_XRC,
		.pd = rig->pd,
		.xrcd = xrcd,
		.cq = inbox.cq,
	};
	CHECK(inbox.srq = ibv_create_srq_ex(rig->context, &attr));
	CHECK(attr.attr.max_wr >= 4 && !ibv_get_srq_num(inbox.srq, &inbox.number));
	return inbox;
}

static void offer(struct rig *rig, struct inbox *inbox, uint64_t id)
{
	struct ibv_sge room = piece(rig, ROOM, LENGTH);
	struct ibv_recv_wr request = { .wr_id = id, .sg_list = &room, .num_sge = 1 }, *bad;
	memset(rig->buffer + ROOM, 0, LENGTH);
	CHECK(!ibv_post_srq_recv(inbox->srq, &request, &bad));
}

/* Round by round: ibv_post_send and ibv_wr_*, gathered and inline, the number first and last. */
static void send_one(struct rig *rig, struct ibv_qp *qp, int round, uint32_t srq, uint32_t length)
{
	struct ibv_sge data = piece(rig, SOURCE, length);
	bool is_inline = length <= INLINE;
	if (round % 3 == 0) {
		struct ibv_send_wr request = { .wr_id = round,
					       .opcode = IBV_WR_SEND,
					       .send_flags = is_inline ? IBV_SEND_INLINE : 0,
					       .qp_type.xrc.remote_srqn = srq };
		return post(qp, request, data);
	}
	struct ibv_qp_ex *ex = ibv_qp_to_qp_ex(qp);
	ibv_wr_start(ex);
	ex->wr_id = round;
	ex->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_send(ex);
	if (round % 3 == 1)
		ibv_wr_set_xrc_srqn(ex, srq);
	if (is_inline)
		ibv_wr_set_inline_data(ex, rig->buffer + SOURCE, length);
	else
		ibv_wr_set_sge(ex, data.lkey, data.addr, length);
	if (round % 3 == 2)
		ibv_wr_set_xrc_srqn(ex, srq);
	CHECK(!ibv_wr_complete(ex));
}

static void exchange(struct rig *rig, struct pair pair, struct inbox inboxes[2])
{
	for (int round = 0; round < 120; round++) {
		struct inbox *inbox = &inboxes[round % 5 == 0];
		uint32_t length = round % 2 ? LENGTH : 20;
		memset(rig->buffer + SOURCE, round + 1, length);
		offer(rig, inbox, round);
		send_one(rig, pair.from, round, inbox->number, length);
		struct ibv_wc wc = expect(inbox->cq, round, IBV_WC_RECV);
		CHECK(wc.qp_num == pair.to->qp_num && wc.byte_len == length);
		CHECK(!memcmp(rig->buffer + ROOM, rig->buffer + SOURCE, length));
		expect(pair.from->send_cq, round, IBV_WC_SEND);
	}
}

static void write_and_read_back(struct rig *rig, struct ibv_qp *qp, uint32_t srq)
{
	struct ibv_send_wr request = { .opcode = IBV_WR_RDMA_WRITE,
				       .wr.rdma = { (uintptr_t)rig->buffer + WORD, rig->mr->rkey },
				       .qp_type.xrc.remote_srqn = srq };
	memcpy(rig->buffer + SOURCE, "one side", 8);
	post(qp, request, piece(rig, SOURCE, 8));
	expect(qp->send_cq, 0, IBV_WC_RDMA_WRITE);
	request.opcode = IBV_WR_RDMA_READ;
	post(qp, request, piece(rig, ROOM, 8));
	expect(qp->send_cq, 0, IBV_WC_RDMA_READ);
	CHECK(!memcmp(rig->buffer + ROOM, "one side", 8));
}

static struct ibv_qp *open_target(struct rig *rig, struct ibv_xrcd *xrcd, uint32_t number)
{
	struct ibv_qp_open_attr attr = {
		.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
		.qp_num = number,
		.xrcd = xrcd,
		.qp_type = IBV_QPT_XRC_RECV,
	};
	return ibv_open_qp(rig->context, &attr);
}

static void use_xrc(bool reopens)
{
	struct rig rig = open_rig();
	CHECK(rig.device.device_cap_flags & IBV_DEVICE_XRC);
	FILE *file = fdopen(memfd_create("xrcd", 0), "w");
	CHECK(file);
	CHECK(!open_domain(&rig, fileno(file), 0) && errno == EAGAIN);
	struct ibv_xrcd *xrcd = open_domain(&rig, fileno(file), O_CREAT | O_EXCL);
	CHECK(xrcd && xrcd->context == rig.context);
	CHECK(!open_domain(&rig, fileno(file), O_CREAT | O_EXCL) && errno == EINVAL);
	struct ibv_xrcd *same = open_domain(&rig, fileno(file), 0);
	CHECK(same);
	fclose(file);
	struct inbox inboxes[] = { create_inbox(&rig, xrcd), create_inbox(&rig, same) };

	struct ibv_cq *cq = create_cq(&rig);
	struct ibv_qp_init_attr_ex sending = qp_attributes(&rig, IBV_QPT_XRC_SEND, cq, NULL);
	/* libmlx5 would lay out a receive queue, which the kernel doesn't expect. */
	sending.cap.max_recv_wr = sending.cap.max_recv_sge = 0;
	sending.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	sending.send_ops_flags =
		IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ;
	struct ibv_qp_init_attr_ex receiving = { .qp_type = IBV_QPT_XRC_RECV,
						 .comp_mask = IBV_QP_INIT_ATTR_XRCD,
						 .xrcd = xrcd };
	struct pair pair = { ibv_create_qp_ex(rig.context, &sending),
			     ibv_create_qp_ex(rig.context, &receiving) };
	CHECK(pair.from && pair.to && pair.to->qp_type == IBV_QPT_XRC_RECV);
	connect_qp(&rig, pair.from, pair.to->qp_num);
	connect_qp(&rig, pair.to, pair.from->qp_num);
	exchange(&rig, pair, inboxes);

	uint32_t number = pair.to->qp_num;
	if (reopens) {
		/* A second handle keeps the target alive. */
		struct ibv_qp *opened = open_target(&rig, same, number);
		CHECK(opened && opened->qp_num == number && opened->state == IBV_QPS_UNKNOWN);
		CHECK(!ibv_destroy_qp(pair.to));
		pair.to = opened;
	}
	write_and_read_back(&rig, pair.from, inboxes[0].number);

	CHECK(ibv_close_xrcd(xrcd) == EBUSY && ibv_destroy_cq(inboxes[0].cq) == EBUSY);
	destroy_pair(pair);
	CHECK(!open_target(&rig, same, number) && errno == EINVAL);
	for (size_t i = 0; i < COUNT(inboxes); i++)
		CHECK(!ibv_destroy_srq(inboxes[i].srq) && !ibv_destroy_cq(inboxes[i].cq));
	CHECK(!ibv_close_xrcd(xrcd) && !ibv_close_xrcd(same) && !ibv_destroy_cq(cq));
	close_rig(&rig);
}

void test_xrc(void)
{
	use_xrc(false);
}

/* libmlx5 crashes when it destroys what ibv_open_qp gave. */
void test_xrc_reopened(void)
{
	use_xrc(true);
}

void test_no_xrc(void)
{
	struct rig rig = open_rig();
	CHECK(!(rig.device.device_cap_flags & IBV_DEVICE_XRC));
	CHECK(!open_domain(&rig, -1, O_CREAT) && errno == EOPNOTSUPP);
	close_rig(&rig);
}
