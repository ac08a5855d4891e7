/* Transitions, attributes and options of queue pairs, in every state. */
#include "calls.h"

enum { PEER = 0xabcde, MELLANOX = 0x15b3 };

static void report_attributes(struct ibv_qp *qp)
{
	struct ibv_qp_attr a = {};
	FIELD(*qp, state);
	field("query", ibv_query_qp(qp, &a, (IBV_QP_DEST_QPN << 1) - 1, &(struct ibv_qp_init_attr){}));
#define F(name) FIELD(a, name)
	F(qp_state), F(cur_qp_state), F(path_mtu), F(path_mig_state), F(qkey), F(rq_psn), F(sq_psn);
	F(dest_qp_num), F(qp_access_flags), F(pkey_index), F(alt_pkey_index), F(max_rd_atomic);
	F(max_dest_rd_atomic), F(min_rnr_timer), F(port_num), F(timeout), F(retry_cnt), F(rnr_retry);
	F(alt_port_num), F(alt_timeout), F(rate_limit), F(ah_attr.sl), F(ah_attr.static_rate);
	F(ah_attr.is_global), F(ah_attr.port_num), F(ah_attr.grh.sgid_index), F(ah_attr.grh.hop_limit);
	F(ah_attr.grh.traffic_class), F(ah_attr.grh.flow_label);
	field("own_lid", a.ah_attr.dlid == path_to_self.dlid);
	field("own_gid", !memcmp(&a.ah_attr.grh.dgid, &path_to_self.grh.dgid, sizeof(union ibv_gid)));
}

/* Sets one attribute to a value at or past an edge, and gives its bit of the mask. */
static int edge_attribute(struct ibv_qp_attr *a, char description[64])
{
#define SET(bit, name, ...) \
	return a->name = PICK(__VA_ARGS__), sprintf(description, #name "=%#x", (unsigned)a->name), bit
	switch (draw(22)) {
	case 0: SET(IBV_QP_ACCESS_FLAGS, qp_access_flags, 0, REMOTE_ACCESS, IBV_ACCESS_MW_BIND, 1 << 20);
	case 1: SET(IBV_QP_PKEY_INDEX, pkey_index, 0, port.pkey_tbl_len, UINT16_MAX);
	case 2: SET(IBV_QP_PORT, port_num, 0, PORT, 9);
	case 3: SET(IBV_QP_QKEY, qkey, 0, 0x7fffffff);
	case 4: SET(IBV_QP_PATH_MTU, path_mtu, 0, IBV_MTU_256, IBV_MTU_2048, IBV_MTU_4096, 6, 256 + IBV_MTU_256);
	case 5: SET(IBV_QP_TIMEOUT, timeout, 0, 31, 32, 255);
	case 6: SET(IBV_QP_RETRY_CNT, retry_cnt, 0, 7, 8, 255);
	case 7: SET(IBV_QP_RNR_RETRY, rnr_retry, 0, 7, 8, 255);
	case 8: SET(IBV_QP_RQ_PSN, rq_psn, 0, 0xffffff, 0x1000000, UINT32_MAX);
	case 9: SET(IBV_QP_SQ_PSN, sq_psn, 0, 0xffffff, 0x1000000, UINT32_MAX);
	case 10: SET(IBV_QP_MAX_QP_RD_ATOMIC, max_rd_atomic, 0, 3, device.max_qp_init_rd_atom, 255);
	case 11: SET(IBV_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic, 0, 3, device.max_qp_rd_atom, 255);
	case 12: SET(IBV_QP_MIN_RNR_TIMER, min_rnr_timer, 0, 31, 32, 255);
	case 13: SET(IBV_QP_DEST_QPN, dest_qp_num, 0, 0xffffff, 0x1000000);
	case 14: SET(IBV_QP_CUR_STATE, cur_qp_state, IBV_QPS_RESET, IBV_QPS_RTR, IBV_QPS_RTS, 9);
	case 15: SET(IBV_QP_PATH_MIG_STATE, path_mig_state, IBV_MIG_MIGRATED, IBV_MIG_ARMED);
	case 16: SET(IBV_QP_RATE_LIMIT, rate_limit, 0, 1000000);
	case 17: SET(IBV_QP_AV, ah_attr.sl, 7, 15, 16);
	case 18: SET(IBV_QP_AV, ah_attr.grh.sgid_index, 7, 255);
	case 19: SET(IBV_QP_AV, ah_attr.port_num, 0, 9);
	case 20: SET(IBV_QP_AV, ah_attr.static_rate, 1, IBV_RATE_10_GBPS, 255);
	default: SET(IBV_QP_AV, ah_attr.grh.flow_label, 0xfffff, UINT32_MAX);
	}
}

static void transition(struct ibv_cq *cq, int type, int from, struct ibv_qp_attr attr, int mask,
		       const char *detail)
{
	struct ibv_qp *qp = new_qp(qp_request(type, cq), 0);
	if (bring_to(qp, from, PEER)) {
		probe("modify_qp type=%d from=%d to=%d mask=%#x %s", type, from, attr.qp_state, mask, detail);
		returned(ibv_modify_qp(qp, &attr, mask));
		report_attributes(qp);
	}
	MUST(!ibv_destroy_qp(qp));
}

static void transitions(struct ibv_cq *cq)
{
	EACH(type, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD)
		for (int from = IBV_QPS_RESET; from <= IBV_QPS_ERR; from++)
			for (int to = IBV_QPS_RESET; to <= IBV_QPS_UNKNOWN; to++) {
				struct ibv_qp_attr attr = usual_attributes(PEER);
				attr.qp_state = to;
				transition(cq, type, from, attr, required_mask(type, from, to), "usual");
			}
	for (int round = 0; round < 3 * rounds; round++) {
		int type = PICK(IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD), from = draw(IBV_QPS_ERR + 1);
		struct ibv_qp_attr attr = usual_attributes(PEER);
		char detail[64];
		attr.qp_state = from < IBV_QPS_RTS ? from + 1 : IBV_QPS_RTS;
		attr.qp_state = draw(6) ? attr.qp_state : PICK(from, IBV_QPS_RESET, IBV_QPS_ERR);
		int mask = required_mask(type, from, attr.qp_state), bit = edge_attribute(&attr, detail);
		/* Most draws would name an attribute that the transition doesn't take. */
		for (int again = from < IBV_QPS_RTS ? draw(12) : 0; again > 0 && !(mask & bit); again--) {
			int to = attr.qp_state;
			attr = usual_attributes(PEER), attr.qp_state = to;
			bit = edge_attribute(&attr, detail);
		}
		mask |= bit;
		if (!draw(8))
			mask ^= PICK(IBV_QP_STATE, bit, IBV_QP_CAP, 1 << 22, 1 << 30);
		transition(cq, type, from, attr, mask, detail);
	}
}

static void connection_options(struct ibv_qp *qp, const char *which)
{
	struct ibv_ece ece = {};
	probe("query_ece %s", which);
	if (returned(ibv_query_ece(qp, &ece)))
		FIELD(ece, vendor_id), FIELD(ece, options), FIELD(ece, comp_mask);
	EACH(vendor, 0, 1, MELLANOX)
		EACH(mask, 1, 0) {
			probe("set_ece %s vendor_id=%#llx comp_mask=%lld", which, vendor, mask);
			if (returned(ibv_set_ece(qp, &(struct ibv_ece){ vendor, 0x10000003, mask })))
				MUST(!ibv_query_ece(qp, &ece)), FIELD(ece, options);
		}
	if (qp->state < IBV_QPS_RTS) {
		probe("query_ece %s after=transition", which);
		MUST(bring_to(qp, qp->state + 1, PEER));
		if (returned(ibv_query_ece(qp, &ece)))
			FIELD(ece, options);
	}
}

static void options(struct ibv_qp *qp, const char *which)
{
	EACH(rate, 0, 1000000)
		EACH(burst, 0, 65536)
			EACH(mask, 0, 1) {
				struct ibv_qp_rate_limit_attr limit = { rate, burst, burst ? 1024 : 0, mask };
				probe("modify_qp_rate_limit %s rate=%lld burst=%lld comp_mask=%lld", which, rate, burst, mask);
				returned(ibv_modify_qp_rate_limit(qp, &limit));
			}
	probe("query_qp_data_in_order %s", which);
	field("in_order", ibv_query_qp_data_in_order(qp, IBV_WR_RDMA_WRITE, 0));

	EACH(first_byte, 0xff, 0xfe)
		EACH(lid, 0xc001, 1) {
			const union ibv_gid group = { .raw = { first_byte, 0x12, [15] = 1 } };
			probe("attach_mcast %s first_byte=%#llx lid=%#llx", which, first_byte, lid);
			if (returned(ibv_attach_mcast(qp, &group, lid)))
				field("again", ibv_attach_mcast(qp, &group, lid)), field("destroy", ibv_destroy_qp(qp));
			field("detach", ibv_detach_mcast(qp, &group, lid));
		}
	connection_options(qp, which);
}

void probe_qp_states(void)
{
	struct ibv_cq *cq = new_cq();
	transitions(cq);
	EACH(type, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD)
		for (int state = IBV_QPS_RESET; state <= IBV_QPS_ERR; state++) {
			struct ibv_qp *qp = new_qp(qp_request(type, cq), 0);
			char which[32];
			sprintf(which, "type=%lld state=%d", type, state);
			if (bring_to(qp, state, PEER))
				options(qp, which);
			MUST(!ibv_destroy_qp(qp));
		}
	MUST(!ibv_destroy_cq(cq));
}
