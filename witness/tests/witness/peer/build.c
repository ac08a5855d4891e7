/* Posts a list of requests through ibv_wr_*. */
#include "peer.h"

enum { MAX_PIECES = 64 };

static void begin(struct ibv_qp_ex *qp, const struct ibv_send_wr *send)
{
	uint64_t address = send->wr.rdma.remote_addr;
	uint32_t rkey = send->wr.rdma.rkey;
	qp->wr_id = send->wr_id;
	qp->wr_flags = send->send_flags & ~IBV_SEND_INLINE;
	switch (send->opcode) {
	case IBV_WR_SEND:
		return ibv_wr_send(qp);
	case IBV_WR_SEND_WITH_IMM:
		return ibv_wr_send_imm(qp, send->imm_data);
	case IBV_WR_RDMA_WRITE:
		return ibv_wr_rdma_write(qp, rkey, address);
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		return ibv_wr_rdma_write_imm(qp, rkey, address, send->imm_data);
	case IBV_WR_RDMA_READ:
		return ibv_wr_rdma_read(qp, rkey, address);
	case IBV_WR_ATOMIC_CMP_AND_SWP:
		return ibv_wr_atomic_cmp_swp(qp, send->wr.atomic.rkey, send->wr.atomic.remote_addr,
					     send->wr.atomic.compare_add, send->wr.atomic.swap);
	default:
		require(send->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD);
		return ibv_wr_atomic_fetch_add(qp, send->wr.atomic.rkey, send->wr.atomic.remote_addr,
					       send->wr.atomic.compare_add);
	}
}

static void set_data(struct ibv_qp_ex *qp, const struct ibv_send_wr *send)
{
	const struct ibv_sge *list = send->sg_list;
	struct ibv_data_buf pieces[MAX_PIECES];
	bool as_list = send->num_sge != 1 || one_in(4);
	require(send->num_sge <= MAX_PIECES);
	for (int i = 0; i < send->num_sge; i++)
		pieces[i] = (struct ibv_data_buf){ (void *)list[i].addr, list[i].length };

	if (send->send_flags & IBV_SEND_INLINE && as_list)
		ibv_wr_set_inline_data_list(qp, send->num_sge, pieces);
	else if (send->send_flags & IBV_SEND_INLINE)
		ibv_wr_set_inline_data(qp, pieces->addr, pieces->length);
	else if (as_list)
		ibv_wr_set_sge_list(qp, send->num_sge, list);
	else
		ibv_wr_set_sge(qp, list->lkey, list->addr, list->length);
}

static void add(struct ibv_qp_ex *qp, const struct ibv_send_wr *send)
{
	bool is_datagram = qp->qp_base.qp_type == IBV_QPT_UD, data_first = one_in(2);
	begin(qp, send);
	if (data_first)
		set_data(qp, send);
	if (is_datagram)
		ibv_wr_set_ud_addr(qp, send->wr.ud.ah, send->wr.ud.remote_qpn, send->wr.ud.remote_qkey);
	if (!data_first)
		set_data(qp, send);
}

void build(struct ibv_qp *plain, const struct ibv_send_wr *list)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(plain);
	require(qp);
	if (one_in(8)) {
		ibv_wr_start(qp);
		add(qp, list);
		ibv_wr_abort(qp);
	}
	ibv_wr_start(qp);
	for (; list; list = list->next)
		add(qp, list);
	require(ibv_wr_complete(qp) == 0);
}
