/* The device, and the ordinary objects that probes build on. */
#include "calls.h"

#include <netinet/in.h>
#include <sched.h>

struct ibv_context *context;
struct ibv_device_attr device;
struct ibv_port_attr port;
struct ibv_pd *pd;
struct ibv_mr *mr;
uint8_t *buffer;
struct ibv_ah_attr path_to_self;
bool is_rxe;

static void find_path_to_self(void)
{
	path_to_self = (struct ibv_ah_attr){ .dlid = port.lid, .port_num = PORT };
	if (port.link_layer != IBV_LINK_LAYER_ETHERNET)
		return;
	struct ibv_gid_entry entry;
	int index = 0;
	while (ibv_query_gid_ex(context, PORT, index, &entry, 0) ||
	       entry.gid_type != IBV_GID_TYPE_ROCE_V2 ||
	       !IN6_IS_ADDR_V4MAPPED((struct in6_addr *)&entry.gid))
		MUST(++index < port.gid_tbl_len);
	path_to_self.is_global = 1;
	path_to_self.grh = (struct ibv_global_route){ entry.gid, .sgid_index = index, .hop_limit = 1 };
}

void open_device(const char *name)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	MUST(devices);
	for (struct ibv_device **each = devices; *each; each++)
		if (!strcmp(ibv_get_device_name(*each), name))
			context = ibv_open_device(*each);
	MUST(context);
	ibv_free_device_list(devices);
	is_rxe = !strncmp(name, "rxe", 3);

	MUST(!ibv_query_device(context, &device) && !ibv_query_port(context, PORT, &port));
	MUST(pd = ibv_alloc_pd(context));
	MUST(buffer = aligned_alloc(BUFFER, BUFFER));
	memset(buffer, 0, BUFFER);
	MUST(mr = ibv_reg_mr(pd, buffer, BUFFER, ALL_ACCESS | (device.max_mw ? IBV_ACCESS_MW_BIND : 0)));
	find_path_to_self();
}

struct ibv_cq *new_cq(void)
{
	struct ibv_cq *cq = ibv_create_cq(context, 255, NULL, NULL, 0);
	MUST(cq);
	return cq;
}

struct ibv_srq *new_srq(void)
{
	struct ibv_srq *srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { 8, 3 } });
	MUST(srq);
	return srq;
}

struct ibv_qp_init_attr_ex qp_request(enum ibv_qp_type type, struct ibv_cq *cq)
{
	return (struct ibv_qp_init_attr_ex){
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { 8, 8, 3, 3, 40 },
		.qp_type = type,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = pd,
	};
}

struct ibv_qp *new_qp(struct ibv_qp_init_attr_ex request, uint64_t send_ops)
{
	request.comp_mask |= send_ops ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0;
	request.send_ops_flags = send_ops;
	struct ibv_qp *qp = ibv_create_qp_ex(context, &request);
	MUST(qp || (send_ops && errno == EOPNOTSUPP));
	return qp;
}

struct ibv_qp_attr usual_attributes(uint32_t peer)
{
	return (struct ibv_qp_attr){
		.port_num = PORT,
		.qkey = QKEY,
		.qp_access_flags = ALL_ACCESS,
		.ah_attr = path_to_self,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = peer,
		.rq_psn = 7,
		.sq_psn = 7,
		.max_dest_rd_atomic = 1,
		.max_rd_atomic = 1,
		.min_rnr_timer = 12,
		.timeout = 22,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};
}

int required_mask(enum ibv_qp_type type, enum ibv_qp_state from, enum ibv_qp_state to)
{
	bool datagram = type == IBV_QPT_UD, reliable = type == IBV_QPT_RC;
	int mask = IBV_QP_STATE;
	if (from == IBV_QPS_RESET && to == IBV_QPS_INIT)
		mask |= IBV_QP_PKEY_INDEX | IBV_QP_PORT | (datagram ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
	if (from == IBV_QPS_INIT && to == IBV_QPS_RTR && !datagram)
		mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
			(reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0);
	if (from == IBV_QPS_RTR && to == IBV_QPS_RTS)
		mask |= IBV_QP_SQ_PSN | (reliable ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
						    IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC : 0);
	return mask;
}

/* Only a failed send leads to the send queue error state. */
static bool fail_a_send(struct ibv_qp *qp)
{
	struct ibv_ah *ah = ibv_create_ah(pd, &path_to_self);
	struct ibv_sge data = piece(0, 8);
	struct ibv_send_wr request = { .sg_list = &data, .num_sge = 1, .opcode = IBV_WR_SEND,
				       .send_flags = IBV_SEND_SIGNALED,
				       .wr.ud = { ah, qp->qp_num, QKEY } }, *bad;
	struct ibv_qp_attr now;
	data.lkey ^= 0xff;
	MUST(ah && !ibv_post_send(qp, &request, &bad) && next_completion(qp->send_cq).status);
	MUST(!ibv_destroy_ah(ah));
	MUST(!ibv_query_qp(qp, &now, IBV_QP_STATE, &(struct ibv_qp_init_attr){}));
	return now.qp_state == IBV_QPS_SQE;
}

bool bring_to(struct ibv_qp *qp, enum ibv_qp_state state, uint32_t peer)
{
	struct ibv_qp_attr attr = usual_attributes(peer);
	while (qp->state < state && qp->state < IBV_QPS_RTS) {
		attr.qp_state = qp->state + 1;
		MUST(!ibv_modify_qp(qp, &attr, required_mask(qp->qp_type, qp->state, attr.qp_state)));
	}
	/* rxe has no such state, and tells of the failure before it leaves RTS. */
	if (state == IBV_QPS_SQE)
		return !is_rxe && fail_a_send(qp);
	attr.qp_state = state;
	return qp->state == state || !ibv_modify_qp(qp, &attr, IBV_QP_STATE);
}

struct ibv_sge piece(size_t offset, uint32_t length)
{
	return (struct ibv_sge){ (uintptr_t)buffer + offset, length, mr->lkey };
}

int post_receive(struct ibv_qp *qp, struct ibv_sge into)
{
	struct ibv_recv_wr request = { .wr_id = 9, .sg_list = &into, .num_sge = 1 }, *bad;
	return qp->srq ? ibv_post_srq_recv(qp->srq, &request, &bad) : ibv_post_recv(qp, &request, &bad);
}

struct ibv_wc next_completion(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	int count;
	memset(&wc, UNSET, sizeof(wc));
	while (!(count = ibv_poll_cq(cq, 1, &wc)))
		sched_yield();
	MUST(count == 1);
	return wc;
}

static void completion_field(const char *side, const char *name, uint64_t value, size_t size,
			     const char *alias)
{
	uint64_t unset = 0;
	memset(&unset, UNSET, size);
	fprintf(report, " %s.%s=", side, name);
	if (value == unset)
		fprintf(report, "unset");
	else if (alias)
		fprintf(report, "%s", alias);
	else
		fprintf(report, "%lu", value);
}

void report_completion(const char *side, struct ibv_wc wc, struct ibv_qp *own, struct ibv_qp *peer)
{
#define SHOW(name, alias) completion_field(side, #name, wc.name, sizeof(wc.name), alias)
#define QP(number) (number == own->qp_num ? "own" : number == peer->qp_num ? "peer" : NULL)
	SHOW(wr_id, NULL);
	SHOW(status, NULL);
	SHOW(opcode, NULL);
	SHOW(vendor_err, NULL);
	SHOW(byte_len, NULL);
	SHOW(imm_data, !wc.status && wc.wc_flags & IBV_WC_WITH_INV ? "key" : NULL);
	SHOW(qp_num, QP(wc.qp_num));
	SHOW(src_qp, QP(wc.src_qp));
	SHOW(wc_flags, NULL);
	SHOW(pkey_index, NULL);
	SHOW(slid, port.lid && wc.slid == port.lid ? "own" : NULL);
	SHOW(sl, NULL);
	SHOW(dlid_path_bits, NULL);
}
