/* Which queue pairs can be made, and what they are granted. */
#include "calls.h"

static void report_cap(const char *prefix, struct ibv_qp_cap cap)
{
	fprintf(report, " %smax_send_wr=%u %smax_recv_wr=%u %smax_send_sge=%u %smax_recv_sge=%u %smax_inline_data=%u",
	       prefix, cap.max_send_wr, prefix, cap.max_recv_wr, prefix, cap.max_send_sge, prefix,
	       cap.max_recv_sge, prefix, cap.max_inline_data);
}

static void try(struct ibv_qp_init_attr_ex request)
{
	struct ibv_qp_cap cap = request.cap;
	probe("create_qp type=%d send_wr=%u recv_wr=%u send_sge=%u recv_sge=%u inline=%u srq=%d "
	      "sig_all=%d comp_mask=%#x send_ops=%#lx create_flags=%#x",
	      request.qp_type, cap.max_send_wr, cap.max_recv_wr, cap.max_send_sge, cap.max_recv_sge,
	      cap.max_inline_data, !!request.srq, request.sq_sig_all, request.comp_mask,
	      request.send_ops_flags, request.create_flags);
	struct ibv_qp *qp = ibv_create_qp_ex(context, &request);
	if (!made(qp))
		return;
	struct ibv_qp_attr now;
	struct ibv_qp_init_attr initial;
	report_cap("", request.cap);
	FIELD(*qp, state), FIELD(*qp, qp_type), field("extended", ibv_qp_to_qp_ex(qp) != NULL);
	MUST(!ibv_query_qp(qp, &now, IBV_QP_CAP, &initial));
	report_cap("queried.", initial.cap);
	field("same_caps", !memcmp(&now.cap, &initial.cap, sizeof(now.cap)));
	FIELD(initial, sq_sig_all), field("own_srq", initial.srq == request.srq);
	MUST(!ibv_destroy_qp(qp));
}

static uint64_t some_send_ops(void)
{
	uint64_t ops = PICK(0, IBV_QP_EX_WITH_SEND, IBV_QP_EX_WITH_SEND, IBV_QP_EX_WITH_SEND_WITH_IMM);
	for (int more = draw(3); more > 0; more--)
		ops |= 1 << draw(10);
	return ops;
}

/* One size at a time goes to an edge, so that each limit shows by itself. */
static void sizes(struct ibv_cq *cq, struct ibv_srq *srq)
{
	/* rxe would allocate gigabytes. */
	long deepest = is_rxe ? 2048 : device.max_qp_wr, too_deep = device.max_qp_wr + 1;
	for (int round = 0; round < 3 * rounds; round++) {
		struct ibv_qp_init_attr_ex request = qp_request(PICK(IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD), cq);
		struct ibv_qp_cap *cap = &request.cap;
		cap->max_send_wr = PICK(0, 1, 2, 3, 16, 100);
		cap->max_recv_wr = PICK(0, 1, 2, 3, 16, 100);
		cap->max_send_sge = PICK(0, 1, 1, 2, 5);
		cap->max_recv_sge = PICK(0, 1, 1, 2, 5);
		cap->max_inline_data = PICK(0, 0, 1, 28, 29, 60, 220);
		switch (draw(10)) {
		case 0:
			cap->max_send_wr = PICK(deepest / 4, deepest / 2, deepest, too_deep, UINT32_MAX);
			break;
		case 1:
			cap->max_recv_wr = PICK(deepest, too_deep, UINT32_MAX);
			break;
		case 2:
			cap->max_send_sge = PICK(device.max_sge, device.max_sge + 1, 60, 64, 1 << 20);
			break;
		case 3:
			cap->max_recv_sge = PICK(device.max_sge, device.max_sge + 1, 60, 64, 1 << 20);
			break;
		case 4:
			cap->max_inline_data = PICK(512, 513, 828, 829, 900, 956, 988, 1004, 1005, 1 << 20);
		}
		request.srq = draw(5) ? NULL : srq;
		request.sq_sig_all = PICK(0, 1, 2);
		if (!draw(3)) {
			request.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
			request.send_ops_flags = some_send_ops();
		}
		try(request);
	}
}

static void options(struct ibv_cq *cq)
{
	EACH(type, 0, 1, 5, IBV_QPT_RAW_PACKET, IBV_QPT_DRIVER)
		try(qp_request(type, cq));
	EACH(type, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD) {
		for (int bit = -1; bit < 14; bit++) {
			struct ibv_qp_init_attr_ex request = qp_request(type, cq);
			request.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
			request.send_ops_flags = bit < 0 ? 0 : 1 << bit;
			try(request);
		}
		EACH(flags, 0, IBV_QP_CREATE_BLOCK_SELF_MCAST_LB, IBV_QP_CREATE_SCATTER_FCS,
		     IBV_QP_CREATE_CVLAN_STRIPPING, IBV_QP_CREATE_PCI_WRITE_END_PADDING, 1 << 20) {
			struct ibv_qp_init_attr_ex request = qp_request(type, cq);
			request.comp_mask |= IBV_QP_INIT_ATTR_CREATE_FLAGS;
			request.create_flags = flags;
			try(request);
		}
		EACH(mask, IBV_QP_INIT_ATTR_MAX_TSO_HEADER, 1 << 20) {
			struct ibv_qp_init_attr_ex request = qp_request(type, cq);
			request.comp_mask |= mask;
			try(request);
		}
	}
}

void probe_qp_creation(void)
{
	struct ibv_cq *cq = new_cq();
	struct ibv_srq *srq = new_srq();
	sizes(cq, srq);
	options(cq);
	MUST(!ibv_destroy_srq(srq) && !ibv_destroy_cq(cq));
}
