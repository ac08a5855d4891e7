/* Batches of random requests: posted, completed, and checked. */
#include <endian.h>
#include <string.h>

#include "peer.h"

enum { MAX_LIST = 64, MAX_POLL = 16, RECEIVE_ID = 1 << 16 };

/* Request i has the id i, and its receive, if it takes one, RECEIVE_ID + i. */
struct request {
	struct ibv_send_wr send;
	struct ibv_recv_wr recv;
	struct ibv_sge gather[MAX_LIST], scatter[MAX_LIST];
	uint32_t length;
	uint64_t old_word; /* What an atomic finds. */
	bool takes_receive;
	bool sent, received; /* A completion has come. */
};

static struct request requests[MAX_DEPTH];

static uint32_t least(uint32_t a, uint32_t b)
{
	return a < b ? a : b;
}

static void fill(uint8_t *bytes, uint32_t length)
{
	for (uint32_t done = 0; done < length; done += sizeof(uint64_t))
		memcpy(bytes + done, &(uint64_t){ any() }, sizeof(uint64_t));
}

/* Cuts a buffer into at most `most` entries, none of them empty. */
static int cut(struct ibv_sge *list, uint32_t most, uint8_t *buffer, uint32_t length, uint32_t lkey)
{
	uint32_t count = least(mostly_small(1, least(most, MAX_LIST)), length);
	for (uint32_t i = 0; i < count; i++) {
		uint32_t left = count - i, piece = left == 1 ? length : between(1, length / left);
		list[i] = (struct ibv_sge){ (uintptr_t)buffer, piece, lkey };
		buffer += piece;
		length -= piece;
	}
	return count;
}

static enum ibv_wr_opcode any_opcode(enum ibv_qp_type type)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM,
		IBV_WR_RDMA_READ, IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WR_ATOMIC_FETCH_AND_ADD,
	};
	return opcodes[between(0, type == IBV_QPT_UD ? 1 : type == IBV_QPT_UC ? 3 : 6)];
}

static bool is_atomic(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

static bool is_send(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
}

static bool has_immediate(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

static uint32_t header_size(const struct pair *pair)
{
	return pair->type == IBV_QPT_UD ? GRH_SIZE : 0;
}

static void aim(const struct pair *pair, struct request *request, uint8_t *remote)
{
	struct ibv_send_wr *send = &request->send;
	if (pair->type == IBV_QPT_UD) {
		send->wr.ud.ah = pair->addresses[between(0, pair->address_count - 1)];
		send->wr.ud.remote_qpn = pair->receiver->qp_num;
		send->wr.ud.remote_qkey = QKEY;
	} else if (is_atomic(send->opcode)) {
		memcpy(&request->old_word, remote, sizeof(uint64_t));
		send->wr.atomic.remote_addr = (uintptr_t)remote;
		send->wr.atomic.rkey = pair->device->mr->rkey;
		send->wr.atomic.compare_add = one_in(2) ? request->old_word : any();
		send->wr.atomic.swap = any();
	} else {
		send->wr.rdma.remote_addr = (uintptr_t)remote;
		send->wr.rdma.rkey = pair->device->mr->rkey;
	}
}

static void prepare(const struct pair *pair, uint32_t i, bool signalled)
{
	struct arena *arena = pair->device->arena;
	uint32_t lkey = pair->device->mr->lkey;
	struct request *request = &requests[i];
	struct ibv_send_wr *send = &request->send;
	enum ibv_wr_opcode opcode = any_opcode(pair->type);
	bool fetches = opcode == IBV_WR_RDMA_READ || is_atomic(opcode);
	bool inlined = !fetches && one_in(3);

	*send = (struct ibv_send_wr){ .wr_id = i, .opcode = opcode, .sg_list = request->gather };
	send->imm_data = has_immediate(opcode) ? htobe32(any()) : 0;
	send->send_flags |= signalled || one_in(2) ? IBV_SEND_SIGNALED : 0;
	send->send_flags |= pair->type == IBV_QPT_RC && one_in(8) ? IBV_SEND_FENCE : 0;
	send->send_flags |= !fetches && one_in(8) ? IBV_SEND_SOLICITED : 0;
	send->send_flags |= inlined ? IBV_SEND_INLINE : 0;

	uint32_t longest = inlined ? least(pair->cap.max_inline_data, MAX_MESSAGE) : MAX_MESSAGE;
	uint32_t length = is_atomic(opcode) ? sizeof(uint64_t) : mostly_small(0, longest);
	fill(arena->local[i], length);
	fill(arena->remote[i], length);
	uint32_t entries = is_atomic(opcode) ? 1 : pair->cap.max_send_sge;
	send->num_sge = cut(request->gather, entries, arena->local[i], length, lkey);
	aim(pair, request, arena->remote[i]);

	request->length = length;
	request->sent = request->received = false;
	request->takes_receive = is_send(opcode) || has_immediate(opcode);
	uint32_t room = header_size(pair) + (is_send(opcode) ? length : 0) + mostly_small(0, 64);
	request->recv = (struct ibv_recv_wr){ .wr_id = RECEIVE_ID + i, .sg_list = request->scatter };
	request->recv.num_sge = cut(request->scatter, pair->cap.max_recv_sge, arena->inbox[i], room, lkey);
}

/* Returns the size of the batch, which may be all that the queues hold. */
static uint32_t prepare_batch(const struct pair *pair)
{
	uint32_t depth = least(pair->cap.max_send_wr, pair->cap.max_recv_wr);
	uint32_t count = mostly_small(1, least(least(depth, pair->send_cq->cqe / 2), MAX_DEPTH));
	note("batch of %u", count);
	for (uint32_t i = 0; i < count; i++)
		prepare(pair, i, i == count - 1);
	return count;
}

static void post_receives(const struct pair *pair, uint32_t count)
{
	struct ibv_recv_wr *first = NULL, **link = &first, *bad;
	for (uint32_t i = 0; i < count; i++) {
		if (requests[i].takes_receive) {
			*link = &requests[i].recv;
			link = &requests[i].recv.next;
		}
	}
	if (first && pair->srq)
		require(ibv_post_srq_recv(pair->srq, first, &bad) == 0);
	else if (first)
		require(ibv_post_recv(pair->receiver, first, &bad) == 0);
	look();
}

/* In one call, or in several. */
static void post_sends(const struct pair *pair, uint32_t count)
{
	bool whole = one_in(2);
	for (uint32_t first = 0, end; first < count; first = end) {
		struct ibv_send_wr *bad;
		end = whole ? count : between(first + 1, count);
		for (uint32_t i = first; i + 1 < end; i++)
			requests[i].send.next = &requests[i + 1].send;
		if (pair->builds && !one_in(4))
			build(pair->sender, &requests[first].send);
		else
			require(ibv_post_send(pair->sender, &requests[first].send, &bad) == 0);
	}
	look();
}

/* Notes the fields that the verbs define for a completion of this kind, and checks them. */
static void take(const struct pair *pair, const struct ibv_wc *wc, bool may_fail)
{
	bool is_receive = wc->wr_id >= RECEIVE_ID;
	require(wc->wr_id % RECEIVE_ID < MAX_DEPTH);
	struct request *request = &requests[wc->wr_id % RECEIVE_ID];
	enum ibv_wr_opcode opcode = request->send.opcode;
	bool *done = is_receive ? &request->received : &request->sent;
	require(!*done && wc->qp_num == (is_receive ? pair->receiver : pair->sender)->qp_num);
	*done = true;

	if (wc->status != IBV_WC_SUCCESS) {
		note("failure of %lu: status %d, vendor %#x", wc->wr_id, wc->status, wc->vendor_err);
		require(may_fail);
		return;
	}
	bool has_length = is_receive || opcode == IBV_WR_RDMA_READ || is_atomic(opcode);
	unsigned flags = wc->wc_flags & ~(pair->type == IBV_QPT_UD ? 0 : IBV_WC_GRH);
	note("completion of %lu: opcode %d, flags %#x, length %u", wc->wr_id, wc->opcode, flags,
	     has_length ? wc->byte_len : 0);
	require(!has_length || wc->byte_len == header_size(pair) + request->length);
	if (is_receive) {
		require(has_immediate(opcode) == !!(wc->wc_flags & IBV_WC_WITH_IMM));
		require(!has_immediate(opcode) || wc->imm_data == request->send.imm_data);
	}
	if (is_receive && pair->type == IBV_QPT_UD)
		note("from qp %#x, lid %#x, level %u, path bits %#x", wc->src_qp, wc->slid, wc->sl,
		     wc->dlid_path_bits);
}

static void drain(const struct pair *pair, bool may_fail)
{
	struct ibv_cq *cqs[] = { pair->send_cq, pair->recv_cq };
	for (int i = 0; i < 2; i++) {
		struct ibv_wc wc[MAX_POLL];
		for (int count; (count = ibv_poll_cq(cqs[i], between(1, MAX_POLL), wc));) {
			require(count > 0);
			for (int j = 0; j < count; j++)
				take(pair, &wc[j], may_fail);
		}
	}
	look();
}

static void check_data(const struct pair *pair, uint32_t i)
{
	const struct arena *arena = pair->device->arena;
	const struct request *request = &requests[i];
	const struct ibv_send_wr *send = &request->send;
	require(request->sent == (pair->signal_all || send->send_flags & IBV_SEND_SIGNALED));
	require(request->received == request->takes_receive);
	if (is_atomic(send->opcode)) {
		uint64_t old = request->old_word, operand = send->wr.atomic.compare_add;
		uint64_t swapped = old == operand ? send->wr.atomic.swap : old;
		uint64_t new = send->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? old + operand : swapped;
		require(memcmp(arena->local[i], &old, sizeof old) == 0);
		require(memcmp(arena->remote[i], &new, sizeof new) == 0);
	} else {
		const uint8_t *far = is_send(send->opcode) ? arena->inbox[i] + header_size(pair) : arena->remote[i];
		require(memcmp(arena->local[i], far, request->length) == 0);
	}
}

/* Arms the send CQ in both ways. The batch's last request is signalled, so it must fire. */
static void post_armed(const struct pair *pair, uint32_t count)
{
	struct ibv_cq *cq;
	void *context;
	require(ibv_req_notify_cq(pair->send_cq, true) == 0);
	require(ibv_req_notify_cq(pair->send_cq, false) == 0);
	post_sends(pair, count);
	require(ibv_get_cq_event(pair->device->channel, &cq, &context) == 0 && cq == pair->send_cq);
	ibv_ack_cq_events(cq, 1);
}

/* To a size that still holds the batch's completions. */
static void resize(struct ibv_cq *cq, uint32_t count)
{
	uint32_t entries = mostly_small(2 * count, 2 * MAX_DEPTH);
	require(ibv_resize_cq(cq, entries) == 0);
	note("cq resized to %u has %d", entries, cq->cqe);
}

uint32_t exchange(struct pair *pair)
{
	uint32_t count = prepare_batch(pair);
	post_receives(pair, count);
	if (one_in(6))
		post_armed(pair, count);
	else
		post_sends(pair, count);
	if (one_in(12))
		resize(pair->send_cq, count);
	drain(pair, false);
	for (uint32_t i = 0; i < count; i++)
		check_data(pair, i);
	return count;
}

/* Spoils a key, or holds the batch back, and leaves both QPs in the error state. */
uint32_t fail_and_flush(struct pair *pair)
{
	uint32_t count = prepare_batch(pair), first_failed = 0;
	post_receives(pair, count);
	if (one_in(3)) {
		set_state(pair->sender, IBV_QPS_SQD);
	} else {
		first_failed = between(0, count - 1);
		struct ibv_send_wr *send = &requests[first_failed].send;
		send->send_flags &= ~IBV_SEND_INLINE;
		send->num_sge = 1;
		/* Too long to come back inside a CQE, where no key is checked. */
		send->sg_list[0] = (struct ibv_sge){ (uintptr_t)pair->device->arena, 128, ~pair->device->mr->lkey };
		if (is_atomic(send->opcode)) {
			send->sg_list[0] = (struct ibv_sge){ (uintptr_t)pair->device->arena, 8, pair->device->mr->lkey };
			send->wr.atomic.rkey = ~send->wr.atomic.rkey;
		}
	}
	post_sends(pair, count);
	set_state(pair->sender, IBV_QPS_ERR);
	set_state(pair->receiver, IBV_QPS_ERR);
	look();
	drain(pair, true);
	for (uint32_t i = first_failed; i < count; i++)
		require(requests[i].sent && (pair->srq || requests[i].received == requests[i].takes_receive));
	return count;
}
