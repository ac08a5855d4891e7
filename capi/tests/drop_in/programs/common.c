/* Set-up, posting and waiting, for all the tests. */
#include "common.h"

#include <netinet/in.h>
#include <sched.h>

void fail(const char *file, int line, const char *condition)
{
	fprintf(stderr, "%s:%d: failed: %s (errno: %m)\n", file, line, condition);
	exit(1);
}

static struct ibv_ah_attr path_to_self(struct ibv_context *context)
{
	struct ibv_port_attr port;
	CHECK(!ibv_query_port(context, PORT, &port));
	struct ibv_ah_attr path = { .dlid = port.lid, .port_num = PORT };
	if (port.link_layer != IBV_LINK_LAYER_ETHERNET)
		return path;

	struct ibv_gid_entry entries[16];
	ssize_t count = ibv_query_gid_table(context, entries, COUNT(entries), 0);
	for (ssize_t i = 0; i < count; i++) {
		if (entries[i].gid_type != IBV_GID_TYPE_ROCE_V2 ||
		    !IN6_IS_ADDR_V4MAPPED((struct in6_addr *)&entries[i].gid))
			continue;
		path.is_global = 1;
		path.grh.dgid = entries[i].gid;
		path.grh.sgid_index = entries[i].gid_index;
		path.grh.hop_limit = 1;
	}
	CHECK(path.is_global);
	return path;
}

struct rig open_rig(void)
{
	struct rig rig;
	struct ibv_device **devices = ibv_get_device_list(NULL);
	CHECK(devices && devices[0]);
	CHECK(rig.context = ibv_open_device(devices[0]));
	ibv_free_device_list(devices);
	CHECK(*ibv_get_device_name(rig.context->device));

	CHECK(!ibv_query_device(rig.context, &rig.device));
	CHECK(rig.device.node_guid == ibv_get_device_guid(rig.context->device));
	CHECK(rig.pd = ibv_alloc_pd(rig.context));
	CHECK(rig.buffer = aligned_alloc(BUFFER, BUFFER));
	memset(rig.buffer, 0, BUFFER);
	CHECK(rig.mr = ibv_reg_mr(rig.pd, rig.buffer, BUFFER, ALL_ACCESS));
	rig.path = path_to_self(rig.context);
	return rig;
}

void close_rig(struct rig *rig)
{
	CHECK(!ibv_dereg_mr(rig->mr));
	CHECK(!ibv_dealloc_pd(rig->pd));
	CHECK(!ibv_close_device(rig->context));
	free(rig->buffer);
}

struct ibv_cq *create_cq(struct rig *rig)
{
	struct ibv_cq *cq = ibv_create_cq(rig->context, 8 * DEPTH, NULL, NULL, 0);
	CHECK(cq && cq->cqe >= 8 * DEPTH);
	return cq;
}

struct ibv_qp_init_attr_ex qp_attributes(struct rig *rig, enum ibv_qp_type type,
					 struct ibv_cq *send_cq, struct ibv_cq *recv_cq)
{
	return (struct ibv_qp_init_attr_ex){
		.send_cq = send_cq,
		.recv_cq = recv_cq,
		.cap = { DEPTH, DEPTH, 2, 2, INLINE },
		.qp_type = type,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = rig->pd,
	};
}

void connect_qp_with(struct rig *rig, struct ibv_qp *qp, uint32_t peer, __typeof__(ibv_modify_qp) modify)
{
	struct ibv_qp_attr attr = {
		.port_num = PORT,
		.qkey = QKEY,
		.qp_access_flags = ALL_ACCESS,
		.ah_attr = rig->path,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = peer,
		.max_dest_rd_atomic = 1,
		.max_rd_atomic = 1,
		.min_rnr_timer = 12,
		.timeout = 20,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};
	int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT,
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN,
	};
	if (qp->qp_type == IBV_QPT_UD) {
		masks[IBV_QPS_INIT] |= IBV_QP_QKEY;
	} else {
		masks[IBV_QPS_INIT] |= IBV_QP_ACCESS_FLAGS;
		masks[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	}
	if (qp->qp_type != IBV_QPT_UD && qp->qp_type != IBV_QPT_UC) {
		masks[IBV_QPS_RTR] |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
		masks[IBV_QPS_RTS] |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				      IBV_QP_MAX_QP_RD_ATOMIC;
	}
	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++) {
		CHECK(!modify(qp, &attr, IBV_QP_STATE | masks[attr.qp_state]));
		CHECK(qp->state == attr.qp_state);
	}
}

void connect_qp(struct rig *rig, struct ibv_qp *qp, uint32_t peer)
{
	connect_qp_with(rig, qp, peer, ibv_modify_qp);
}

struct pair connect_pair(struct rig *rig, struct ibv_qp_init_attr_ex attributes)
{
	struct pair pair;
	struct ibv_qp_init_attr_ex copy = attributes;
	CHECK(pair.from = ibv_create_qp_ex(rig->context, &attributes));
	CHECK(pair.to = ibv_create_qp_ex(rig->context, &copy));
	connect_qp(rig, pair.from, pair.to->qp_num);
	connect_qp(rig, pair.to, pair.from->qp_num);
	return pair;
}

void destroy_pair(struct pair pair)
{
	CHECK(!ibv_destroy_qp(pair.from));
	CHECK(!ibv_destroy_qp(pair.to));
}

struct ibv_sge piece(struct rig *rig, size_t offset, uint32_t length)
{
	return (struct ibv_sge){ (uintptr_t)rig->buffer + offset, length, rig->mr->lkey };
}

void post_receive(struct ibv_qp *qp, uint64_t id, struct ibv_sge into)
{
	struct ibv_recv_wr request = { .wr_id = id, .sg_list = &into, .num_sge = 1 }, *bad;
	CHECK(!(qp->srq ? ibv_post_srq_recv(qp->srq, &request, &bad) :
			  ibv_post_recv(qp, &request, &bad)));
}

void post(struct ibv_qp *qp, struct ibv_send_wr request, struct ibv_sge data)
{
	struct ibv_send_wr *bad;
	request.sg_list = &data;
	request.num_sge = data.length > 0;
	request.send_flags |= IBV_SEND_SIGNALED;
	CHECK(!(errno = ibv_post_send(qp, &request, &bad)));
}

struct ibv_wc expect(struct ibv_cq *cq, uint64_t id, enum ibv_wc_opcode opcode)
{
	struct ibv_wc wc;
	int count;
	while (!(count = ibv_poll_cq(cq, 1, &wc)))
		sched_yield();
	CHECK(count == 1);
	if (wc.status || wc.wr_id != id || wc.opcode != opcode) {
		fprintf(stderr, "expected %lu (opcode %d), got %lu (opcode %d): %s\n", id, opcode,
			wc.wr_id, wc.opcode, ibv_wc_status_str(wc.status));
		exit(1);
	}
	return wc;
}
