/* ibv_wr_*, the extended CQ, and thread domains. */
#include "common.h"

#include <sched.h>

enum { TARGET = 4096, SLOT = 128 };

static struct pair connect_extended(struct rig *rig, enum ibv_qp_type type, struct ibv_cq *sent,
				    struct ibv_cq_ex *received)
{
	struct ibv_qp_init_attr_ex attr = qp_attributes(rig, type, sent, ibv_cq_ex_to_cq(received));
	attr.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	attr.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
	struct pair pair = connect_pair(rig, attr);
	memset(rig->buffer + TARGET, 0, 4 * SLOT);
	for (int i = 0; i < 4; i++)
		post_receive(pair.to, i, piece(rig, TARGET + i * SLOT, SLOT));
	return pair;
}

/* Sends "abcdefgh" in each of the four ways. A datagram's address comes before or after. */
static void send_four(struct rig *rig, struct pair pair, struct ibv_ah *ah)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(pair.from);
	memcpy(rig->buffer, "abcdefgh", 8);
	ibv_wr_start(qp);
	for (int i = 0; i < 4; i++) {
		char text[] = "abcdefgh";
		struct ibv_data_buf texts[] = { { text, 3 }, { text + 3, 5 } };
		struct ibv_sge pieces[] = { piece(rig, 0, 3), piece(rig, 3, 5) };
		qp->wr_id = i;
		qp->wr_flags = i == 3 ? IBV_SEND_SIGNALED : 0;
		ibv_wr_send_imm(qp, htobe32(i));
		if (ah && i == 0)
			ibv_wr_set_ud_addr(qp, ah, pair.to->qp_num, QKEY);
		if (i == 0)
			ibv_wr_set_sge(qp, rig->mr->lkey, (uintptr_t)rig->buffer, 8);
		else if (i == 1)
			ibv_wr_set_sge_list(qp, 2, pieces);
		else if (i == 2)
			ibv_wr_set_inline_data(qp, text, 8);
		else
			ibv_wr_set_inline_data_list(qp, 2, texts);
		explicit_bzero(text, sizeof(text));
		explicit_bzero(pieces, sizeof(pieces));
		if (ah && i > 0)
			ibv_wr_set_ud_addr(qp, ah, pair.to->qp_num, QKEY);
	}
	CHECK(!ibv_wr_complete(qp));
	expect(pair.from->send_cq, 3, IBV_WC_SEND);
}

static void receive_four(struct rig *rig, struct pair pair, struct ibv_cq_ex *cq, uint32_t header)
{
	struct ibv_poll_cq_attr attr = {};
	for (uint32_t i = 0; i < 4; sched_yield()) {
		int status = ibv_start_poll(cq, &attr);
		if (status == ENOENT)
			continue;
		for (; !status; status = ibv_next_poll(cq), i++) {
			CHECK(cq->status == IBV_WC_SUCCESS && cq->wr_id == i);
			CHECK(ibv_wc_read_opcode(cq) == IBV_WC_RECV);
			CHECK(ibv_wc_read_byte_len(cq) == header + 8);
			CHECK(ibv_wc_read_wc_flags(cq) & IBV_WC_WITH_IMM);
			CHECK(be32toh(ibv_wc_read_imm_data(cq)) == i);
			CHECK(ibv_wc_read_qp_num(cq) == pair.to->qp_num);
			CHECK(!header || ibv_wc_read_src_qp(cq) == pair.from->qp_num);
			CHECK(!memcmp(rig->buffer + TARGET + i * SLOT + header, "abcdefgh", 8));
		}
		CHECK(status == ENOENT);
		CHECK(!ibv_req_notify_cq(ibv_cq_ex_to_cq(cq), 0));
		ibv_end_poll(cq);
	}
	CHECK(ibv_start_poll(cq, &attr) == ENOENT);
}

/* Neither of these batches may take a receive, or complete. */
static void abort_and_fail(struct rig *rig, struct pair pair)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(pair.from);
	qp->wr_id = 99;
	qp->wr_flags = IBV_SEND_SIGNALED;
	for (int failing = 0; failing < 2; failing++) {
		ibv_wr_start(qp);
		ibv_wr_send(qp);
		ibv_wr_set_inline_data(qp, "no", 2);
		if (failing) {
			ibv_wr_send(qp);
			ibv_wr_set_inline_data(qp, rig->buffer, BUFFER);
			CHECK(ibv_wr_complete(qp));
		} else {
			ibv_wr_abort(qp);
		}
	}
}

static void exchange(struct rig *rig, uint32_t cq_flags)
{
	struct ibv_cq_init_attr_ex attr = {
		.cqe = DEPTH,
		.wc_flags = IBV_WC_STANDARD_FLAGS,
		.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
		.flags = cq_flags,
	};
	struct ibv_cq *sent = create_cq(rig);
	struct ibv_cq_ex *received = ibv_create_cq_ex(rig->context, &attr);
	struct ibv_ah *ah = ibv_create_ah(rig->pd, &rig->path);
	CHECK(received && ah);

	struct pair pair = connect_extended(rig, IBV_QPT_RC, sent, received);
	abort_and_fail(rig, pair);
	send_four(rig, pair, NULL);
	receive_four(rig, pair, received, 0);
	destroy_pair(pair);

	pair = connect_extended(rig, IBV_QPT_UD, sent, received);
	send_four(rig, pair, ah);
	receive_four(rig, pair, received, GRH);
	destroy_pair(pair);

	CHECK(!ibv_destroy_ah(ah) && !ibv_destroy_cq(sent));
	CHECK(!ibv_destroy_cq(ibv_cq_ex_to_cq(received)));
}

void test_extended(void)
{
	struct rig rig = open_rig();
	exchange(&rig, 0);

	struct ibv_parent_domain_init_attr parent = { .pd = rig.pd };
	CHECK(parent.td = ibv_alloc_td(rig.context, &(struct ibv_td_init_attr){}));
	CHECK(rig.pd = ibv_alloc_parent_domain(rig.context, &parent));
	exchange(&rig, IBV_CREATE_CQ_ATTR_SINGLE_THREADED);
	CHECK(ibv_dealloc_td(parent.td) == EBUSY);
	CHECK(!ibv_dealloc_pd(rig.pd) && !ibv_dealloc_td(parent.td));
	rig.pd = parent.pd;
	close_rig(&rig);
}
