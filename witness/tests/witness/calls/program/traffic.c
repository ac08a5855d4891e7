/* One seeded request between two new queue pairs: its completions, and the bytes that it moves. */
#include "calls.h"

#include <sched.h>

enum { SOURCE = 0, TARGET = 2 * PAGE, INBOX = 4 * PAGE, AREA = 2 * PAGE };
enum fault { NONE, LOCAL_KEY, REMOTE_KEY, UNALIGNED, SHORT_RECEIVE, EMPTY_ENTRY, NULL_SOURCE, NULL_SINK };

struct plan {
	int type, opcode, entries;
	unsigned flags, length;
	enum fault fault;
	bool shared, in_pieces, extended_cq;
};

static bool is_atomic(int opcode)
{
	return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

static bool is_send(int opcode)
{
	return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
}

static bool is_valid(int type, int opcode)
{
	return is_send(opcode) || (type == IBV_QPT_UC && opcode <= IBV_WR_RDMA_WRITE_WITH_IMM) ||
	       (type == IBV_QPT_RC && opcode <= IBV_WR_ATOMIC_FETCH_AND_ADD);
}

static struct plan draw_plan(void)
{
	struct plan plan = { .type = PICK(IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD) };
	/* rxe's kernel side trusts the opcode. */
	bool any_opcode = !draw(10) && !is_rxe;
	do
		plan.opcode = PICK(0, 1, 2, 3, 4, 5, 6, 99);
	while (!any_opcode && !is_valid(plan.type, plan.opcode));
	plan.entries = PICK(0, 1, 1, 1, 2, 3);
	plan.length = PICK(1, 8, 13, 32, 300, 1024, 2500);
	if (is_atomic(plan.opcode) && draw(3))
		plan.entries = 1, plan.length = 8;
	plan.flags = PICK(0, 0, 0, IBV_SEND_INLINE, IBV_SEND_INLINE, IBV_SEND_FENCE, IBV_SEND_SOLICITED,
			  IBV_SEND_IP_CSUM, 1 << 10);
	plan.fault = draw(3) ? NONE : draw(NULL_SINK + 1);
	/* The unreliable services would drop the message without a word. */
	if (plan.type != IBV_QPT_RC && plan.fault >= REMOTE_KEY && plan.fault <= SHORT_RECEIVE)
		plan.fault = NONE;
	plan.shared = !draw(4) && plan.type != IBV_QPT_UC;
	plan.in_pieces = !draw(3) && is_valid(plan.type, plan.opcode);
	plan.extended_cq = !draw(4);
	return plan;
}

static int post_in_pieces(struct ibv_qp_ex *qp, struct ibv_send_wr *wr)
{
	struct ibv_data_buf pieces[3];
	ibv_wr_start(qp);
	qp->wr_id = wr->wr_id, qp->wr_flags = wr->send_flags;
	switch (wr->opcode) {
	case IBV_WR_SEND: ibv_wr_send(qp); break;
	case IBV_WR_SEND_WITH_IMM: ibv_wr_send_imm(qp, wr->imm_data); break;
	case IBV_WR_RDMA_READ: ibv_wr_rdma_read(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr); break;
	case IBV_WR_RDMA_WRITE: ibv_wr_rdma_write(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr); break;
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		ibv_wr_rdma_write_imm(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr, wr->imm_data);
		break;
	case IBV_WR_ATOMIC_CMP_AND_SWP:
		ibv_wr_atomic_cmp_swp(qp, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr, wr->wr.atomic.compare_add,
				      wr->wr.atomic.swap);
		break;
	default:
		ibv_wr_atomic_fetch_add(qp, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr, wr->wr.atomic.compare_add);
	}
	if (qp->qp_base.qp_type == IBV_QPT_UD)
		ibv_wr_set_ud_addr(qp, wr->wr.ud.ah, wr->wr.ud.remote_qpn, wr->wr.ud.remote_qkey);
	for (int i = 0; i < wr->num_sge; i++)
		pieces[i] = (struct ibv_data_buf){ (void *)wr->sg_list[i].addr, wr->sg_list[i].length };
	if (wr->send_flags & IBV_SEND_INLINE)
		ibv_wr_set_inline_data_list(qp, wr->num_sge, pieces);
	else
		ibv_wr_set_sge_list(qp, wr->num_sge, wr->sg_list);
	return ibv_wr_complete(qp);
}

/* Reads the fields that are defined for this completion. */
static struct ibv_wc next_extended_completion(struct ibv_cq_ex *cq)
{
	struct ibv_wc wc;
	int status;
	memset(&wc, UNSET, sizeof(wc));
	while ((status = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){})) == ENOENT)
		sched_yield();
	MUST(!status);
	wc.wr_id = cq->wr_id, wc.status = cq->status, wc.qp_num = ibv_wc_read_qp_num(cq);
	if (wc.status) {
		wc.vendor_err = ibv_wc_read_vendor_err(cq);
	} else {
		wc.opcode = ibv_wc_read_opcode(cq), wc.wc_flags = ibv_wc_read_wc_flags(cq);
		wc.byte_len = ibv_wc_read_byte_len(cq), wc.src_qp = ibv_wc_read_src_qp(cq);
		wc.slid = ibv_wc_read_slid(cq), wc.sl = ibv_wc_read_sl(cq);
		wc.dlid_path_bits = ibv_wc_read_dlid_path_bits(cq);
		if (wc.wc_flags & IBV_WC_WITH_IMM)
			wc.imm_data = ibv_wc_read_imm_data(cq);
	}
	ibv_end_poll(cq);
	return wc;
}

static void report_bytes(const char *name, size_t offset)
{
	uint32_t hash = 0;
	for (size_t i = offset; i < offset + AREA; i++)
		hash = 31 * hash + buffer[i];
	field(name, hash);
}

static void exchange(struct plan plan, struct ibv_qp *from, struct ibv_qp *to, struct ibv_ah *ah, uint32_t null_key)
{
	struct ibv_sge entries[3], inbox = piece(INBOX, plan.fault == SHORT_RECEIVE ? 4 : AREA);
	for (int i = 0; i < 3; i++)
		entries[i] = piece(SOURCE + i * 2600, plan.length);
	entries[0].lkey = plan.fault == NULL_SOURCE ? null_key : entries[0].lkey ^ (plan.fault == LOCAL_KEY ? 0xff : 0);
	entries[0].length = plan.fault == EMPTY_ENTRY ? 0 : plan.length;
	inbox.lkey = plan.fault == NULL_SINK ? null_key : inbox.lkey;
	uint32_t rkey = mr->rkey ^ (plan.fault == REMOTE_KEY ? 0xff : 0), total = 0;
	uint64_t target = (uintptr_t)buffer + TARGET + (plan.fault == UNALIGNED);
	for (int i = 0; i < plan.entries; i++)
		total += entries[i].length;
	for (size_t i = 0; i < INBOX + AREA; i++)
		buffer[i] = i < TARGET ? i % 251 : i < INBOX ? i % 241 : 0;

	struct ibv_send_wr wr = { .wr_id = 7, .sg_list = entries, .num_sge = plan.entries, .opcode = plan.opcode,
				  .send_flags = plan.flags | IBV_SEND_SIGNALED, .imm_data = 0x11223344 }, *bad;
	if (plan.type == IBV_QPT_UD)
		wr.wr.ud.ah = ah, wr.wr.ud.remote_qpn = to->qp_num, wr.wr.ud.remote_qkey = QKEY;
	else if (is_atomic(plan.opcode))
		wr.wr.atomic.remote_addr = target, wr.wr.atomic.rkey = rkey, wr.wr.atomic.compare_add = 5;
	else
		wr.wr.rdma.remote_addr = target, wr.wr.rdma.rkey = rkey;
	MUST(!post_receive(to, inbox));
	if (!returned(plan.in_pieces ? post_in_pieces(ibv_qp_to_qp_ex(from), &wr) : ibv_post_send(from, &wr, &bad)))
		return;

	struct ibv_wc sent = next_completion(from->send_cq);
	report_completion("send", sent, from, to);
	bool consumes = is_send(plan.opcode) || plan.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
	bool fits = plan.type != IBV_QPT_UD || total <= 128u << port.active_mtu;
	if (sent.status || !fits || !(consumes || plan.type == IBV_QPT_RC))
		return;
	if (consumes)
		report_completion("recv", plan.extended_cq ? next_extended_completion((struct ibv_cq_ex *)to->recv_cq) :
							     next_completion(to->recv_cq), to, from);
	report_bytes("source", SOURCE), report_bytes("target", TARGET);
	/* A datagram's route header holds addresses. */
	report_bytes("inbox", INBOX + (plan.type == IBV_QPT_UD ? GRH : 0));
}

static void try(struct plan plan, struct ibv_ah *ah, struct ibv_mr *null)
{
	struct ibv_cq_init_attr_ex extended = { .cqe = 8, .wc_flags = IBV_WC_STANDARD_FLAGS };
	struct ibv_qp_init_attr_ex sender = qp_request(plan.type, new_cq()), receiver = sender;
	receiver.recv_cq = plan.extended_cq ? ibv_cq_ex_to_cq(ibv_create_cq_ex(context, &extended)) : new_cq();
	receiver.srq = plan.shared ? new_srq() : NULL;
	/* An opcode's number is also its bit among the operations. */
	struct ibv_qp *from = new_qp(sender, plan.in_pieces ? 1 << plan.opcode : 0);
	if (from && receiver.recv_cq && (null || plan.fault < NULL_SOURCE)) {
		struct ibv_qp *to = new_qp(receiver, 0);
		MUST(bring_to(from, IBV_QPS_RTS, to->qp_num) && bring_to(to, IBV_QPS_RTS, from->qp_num));
		probe("traffic type=%d opcode=%d entries=%d length=%u flags=%#x fault=%d srq=%d wr=%d cq_ex=%d",
		      plan.type, plan.opcode, plan.entries, plan.length, plan.flags, plan.fault, plan.shared,
		      plan.in_pieces, plan.extended_cq);
		exchange(plan, from, to, ah, null ? null->lkey : 0);
		MUST(!ibv_destroy_qp(to));
	}
	MUST(!from || !ibv_destroy_qp(from));
	MUST(!receiver.srq || !ibv_destroy_srq(receiver.srq));
	MUST(!receiver.recv_cq || !ibv_destroy_cq(receiver.recv_cq));
	MUST(!ibv_destroy_cq(sender.send_cq));
}

void probe_traffic(void)
{
	struct ibv_ah *ah = ibv_create_ah(pd, &path_to_self);
	struct ibv_mr *null = ibv_alloc_null_mr(pd);
	MUST(ah);
	for (int round = 0; round < 4 * rounds; round++)
		try(draw_plan(), ah, null);
	MUST(!ibv_destroy_ah(ah) && (!null || !ibv_dereg_mr(null)));
}
