/* One batch of random requests, and a check of every byte and completion, in whatever order. */

#include <arpa/inet.h>
#include <string.h>

#include "efa.h"

enum { MAX_PIECES = 3, GAP = 8, RECEIVE = 1 << 16, CAPACITY = GRH_SIZE + MAX_MESSAGE };

static struct request {
	struct ibv_send_wr wr;
	struct ibv_sge pieces[MAX_PIECES];
	uint8_t bytes[MAX_MESSAGE];
	uint32_t length, rkey;
	bool awaited; /* It takes a receive, which hasn't been seen yet. */
	struct ibv_wc wc;
} requests[MAX_DEPTH];

static struct receive {
	struct ibv_recv_wr wr;
	struct ibv_sge pieces[MAX_PIECES];
	struct ibv_wc wc;
} receives[MAX_DEPTH];

/* Lays `count` pieces of `length` bytes in all into `slot`, with gaps. Any may be empty. */
static void cut(const struct efa_pair *pair, struct ibv_sge *pieces, int count, uint8_t *slot, uint32_t length)
{
	for (int i = 0; i < count; i++) {
		uint32_t part = i + 1 == count ? length : between(0, length);
		pieces[i] = (struct ibv_sge){ (uintptr_t)slot, part, pair->device->mr->lkey };
		slot += part + GAP;
		length -= part;
	}
}

static void copy(const struct ibv_sge *pieces, int count, uint8_t *whole, bool gathering)
{
	for (int i = 0; i < count; whole += pieces[i++].length) {
		void *piece = (void *)pieces[i].addr;
		memcpy(gathering ? whole : piece, gathering ? piece : whole, pieces[i].length);
	}
}

static bool is_send(const struct request *request)
{
	return request->wr.opcode == IBV_WR_SEND || request->wr.opcode == IBV_WR_SEND_WITH_IMM;
}

static bool has_immediate(const struct request *request)
{
	return request->wr.opcode == IBV_WR_SEND_WITH_IMM || request->wr.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

static void invent(const struct efa_pair *pair, uint32_t index, bool building)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM,
	};
	struct request *request = &requests[index];
	struct ibv_send_wr *wr = &request->wr;
	struct arena *arena = pair->device->arena;

	*wr = (struct ibv_send_wr){ .wr_id = index, .sg_list = request->pieces, .num_sge = 1 };
	wr->opcode = opcodes[between(0, !building || !pair->reliable ? 1 : pair->writes ? 4 : 2)];
	wr->send_flags = pair->signal_all && one_in(2) ? 0 : IBV_SEND_SIGNALED;
	wr->imm_data = any();
	wr->wr.ud.ah = pair->address;
	wr->wr.ud.remote_qpn = pair->receiver->qp_num;
	wr->wr.ud.remote_qkey = pair->reliable && one_in(100) ? QKEY + 1 : QKEY;
	request->length = mostly_small(1, MAX_MESSAGE);
	request->rkey = pair->device->mr->rkey ^ one_in(100);
	if (is_send(request)) {
		wr->num_sge = between(0, pair->cap.max_send_sge);
		if (one_in(3)) {
			wr->send_flags |= IBV_SEND_INLINE;
			wr->num_sge = between(1, MAX_PIECES);
			request->length = between(0, pair->cap.max_inline_data);
		}
		request->length *= wr->num_sge > 0;
	}
	cut(pair, request->pieces, wr->num_sge, arena->local[index], request->length);
	for (uint32_t i = 0; i < request->length; i++)
		request->bytes[i] = any();
	if (wr->opcode == IBV_WR_RDMA_READ)
		memcpy(arena->remote[index], request->bytes, request->length);
	else
		copy(request->pieces, wr->num_sge, request->bytes, false);
}

static enum ibv_wc_status foreseen(const struct request *request)
{
	if (request->wr.wr.ud.remote_qkey != QKEY)
		return IBV_WC_REM_INV_RD_REQ_ERR;
	bool is_refused = !is_send(request) && request->rkey != request->pieces[0].lkey;
	return is_refused ? IBV_WC_REM_ACCESS_ERR : IBV_WC_SUCCESS;
}

static void set_data(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr)
{
	const struct ibv_sge *first = wr->sg_list;
	bool alone = wr->num_sge == 1 && one_in(2);
	struct ibv_data_buf list[MAX_PIECES];

	for (int i = 0; i < wr->num_sge; i++)
		list[i] = (struct ibv_data_buf){ (void *)first[i].addr, first[i].length };
	if (wr->send_flags & IBV_SEND_INLINE)
		alone ? ibv_wr_set_inline_data(qp, list->addr, list->length) :
			ibv_wr_set_inline_data_list(qp, wr->num_sge, list);
	else
		alone ? ibv_wr_set_sge(qp, first->lkey, first->addr, first->length) :
			ibv_wr_set_sge_list(qp, wr->num_sge, first);
}

static void build_all(const struct efa_pair *pair, uint32_t count)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(pair->sender);

	ibv_wr_start(qp);
	for (uint32_t i = 0; i < count; i++) {
		const struct ibv_send_wr *wr = &requests[i].wr;
		uint64_t remote = (uintptr_t)pair->device->arena->remote[i];
		bool data_first = one_in(2);

		qp->wr_id = wr->wr_id;
		qp->wr_flags = wr->send_flags & IBV_SEND_SIGNALED;
		if (wr->opcode == IBV_WR_SEND)
			ibv_wr_send(qp);
		else if (wr->opcode == IBV_WR_SEND_WITH_IMM)
			ibv_wr_send_imm(qp, wr->imm_data);
		else if (wr->opcode == IBV_WR_RDMA_READ)
			ibv_wr_rdma_read(qp, requests[i].rkey, remote);
		else if (wr->opcode == IBV_WR_RDMA_WRITE)
			ibv_wr_rdma_write(qp, requests[i].rkey, remote);
		else
			ibv_wr_rdma_write_imm(qp, requests[i].rkey, remote, wr->imm_data);
		if (data_first)
			set_data(qp, wr);
		ibv_wr_set_ud_addr(qp, wr->wr.ud.ah, wr->wr.ud.remote_qpn, wr->wr.ud.remote_qkey);
		if (!data_first)
			set_data(qp, wr);
	}
}

static void post_all(const struct efa_pair *pair, uint32_t count, bool building)
{
	struct ibv_send_wr *bad;

	if (building && one_in(8)) {
		build_all(pair, between(1, count));
		ibv_wr_abort(ibv_qp_to_qp_ex(pair->sender));
		look();
	}
	if (building) {
		build_all(pair, count);
		require(ibv_wr_complete(ibv_qp_to_qp_ex(pair->sender)) == 0);
	}
	for (uint32_t first = 0, i = 0; !building && i < count; i++) {
		requests[i].wr.next = i + 1 == count || one_in(20) ? NULL : &requests[i + 1].wr;
		if (!requests[i].wr.next) {
			require(ibv_post_send(pair->sender, &requests[first].wr, &bad) == 0);
			first = i + 1;
		}
	}
	look();
}

static void offer(const struct efa_pair *pair, uint32_t count)
{
	struct ibv_recv_wr *bad;

	for (uint32_t first = 0, i = 0; i < count; i++) {
		struct ibv_recv_wr *wr = &receives[i].wr;
		*wr = (struct ibv_recv_wr){ .wr_id = RECEIVE + i, .sg_list = receives[i].pieces };
		wr->num_sge = between(1, pair->cap.max_recv_sge);
		cut(pair, wr->sg_list, wr->num_sge, pair->device->arena->inbox[i], CAPACITY);
		wr->next = i + 1 == count || one_in(10) ? NULL : &receives[i + 1].wr;
		if (!wr->next) {
			require(ibv_post_recv(pair->receiver, &receives[first].wr, &bad) == 0);
			first = i + 1;
		}
	}
}

static void collect(struct ibv_cq *cq, int count)
{
	struct ibv_wc found[32];
	int step = between(1, 32);

	while (count > 0) {
		int got = ibv_poll_cq(cq, step, found);
		require(got >= 0 && got <= count);
		for (count -= got; got-- > 0;) {
			uint64_t id = found[got].wr_id;
			require(id % RECEIVE < MAX_DEPTH);
			struct ibv_wc *kept = id >= RECEIVE ? &receives[id - RECEIVE].wc : &requests[id].wc;
			require(kept->qp_num == 0);
			*kept = found[got];
		}
	}
}

static void check_request(const struct efa_pair *pair, uint32_t index)
{
	struct request *request = &requests[index];
	const struct ibv_wc *wc = &request->wc;
	uint8_t moved[MAX_MESSAGE];

	note("request %u: status %d (%u), opcode %d, flags %#x", index, wc->status, wc->vendor_err,
	     wc->opcode, wc->wc_flags);
	/* Version 44 has no status of its own for a refused access. */
	bool is_vague = wc->status == IBV_WC_GENERAL_ERR && foreseen(request) == IBV_WC_REM_ACCESS_ERR;
	require(wc->qp_num == pair->sender->qp_num && (wc->status == foreseen(request) || is_vague));
	if (!is_send(request) && wc->status == IBV_WC_SUCCESS) {
		copy(request->pieces, 1, moved, true);
		require(!memcmp(moved, request->bytes, request->length));
		require(!memcmp(pair->device->arena->remote[index], request->bytes, request->length));
	}
	request->wc.qp_num = 0;
}

/* Finds the request that a receive is of, by all that it brought. */
static void check_receive(const struct efa_pair *pair, struct receive *receive, uint32_t count)
{
	const struct ibv_wc *wc = &receive->wc;
	uint32_t header = pair->reliable ? 0 : GRH_SIZE;
	bool with_immediate = wc->wc_flags & IBV_WC_WITH_IMM;
	uint8_t came[CAPACITY];

	note("receive: opcode %d, flags %#x, %u bytes from %u", wc->opcode, wc->wc_flags, wc->byte_len, wc->slid);
	require(wc->status == IBV_WC_SUCCESS && wc->qp_num == pair->receiver->qp_num);
	require(wc->src_qp == pair->sender->qp_num);
	copy(receive->pieces, receive->wr.num_sge, came, true);
	struct request *request = requests;
	for (;; request++) {
		require(request < requests + count);
		if (request->awaited && wc->byte_len == header + request->length &&
		    with_immediate == has_immediate(request) &&
		    (!with_immediate || wc->imm_data == request->wr.imm_data) &&
		    wc->opcode == (is_send(request) ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM) &&
		    (!is_send(request) || !memcmp(came + header, request->bytes, request->length)))
			break;
	}
	request->awaited = false;
	receive->wc.qp_num = 0;
}

uint32_t efa_exchange(const struct efa_pair *pair, unsigned long *one_sided)
{
	const struct ibv_qp_cap *cap = &pair->cap;
	uint32_t deepest = cap->max_send_wr < cap->max_recv_wr ? cap->max_send_wr : cap->max_recv_wr;
	uint32_t count = mostly_small(1, deepest), arrivals = 0;
	bool building = pair->builds && !one_in(4), armed = pair->has_events && one_in(4);

	for (uint32_t i = 0; i < count; i++) {
		struct request *request = &requests[i];
		invent(pair, i, building);
		request->awaited = foreseen(request) == IBV_WC_SUCCESS && (is_send(request) || has_immediate(request));
		arrivals += request->awaited;
		*one_sided += !is_send(request);
	}
	offer(pair, arrivals);
	require(!armed || ibv_req_notify_cq(pair->send_cq, 0) == 0);
	post_all(pair, count, building);
	if (armed) {
		struct ibv_cq *woken;
		void *context;
		require(ibv_get_cq_event(pair->device->channel, &woken, &context) == 0 && woken == pair->send_cq);
		ibv_ack_cq_events(woken, 1);
	}

	bool one_cq = pair->send_cq == pair->recv_cq;
	collect(pair->send_cq, one_cq ? count + arrivals : count);
	collect(pair->recv_cq, one_cq ? 0 : arrivals);
	for (uint32_t i = 0; i < count; i++)
		check_request(pair, i);
	for (uint32_t i = 0; i < arrivals; i++)
		check_receive(pair, &receives[i], count);
	return count;
}

void efa_flush(const struct efa_pair *pair)
{
	uint32_t count = mostly_small(0, pair->cap.max_recv_wr);

	offer(pair, count);
	look();
	require(ibv_modify_qp(pair->receiver, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE) == 0);
	collect(pair->recv_cq, count);
	for (uint32_t i = 0; i < count; i++) {
		require(receives[i].wc.status == IBV_WC_WR_FLUSH_ERR);
		receives[i].wc.qp_num = 0;
	}
}
