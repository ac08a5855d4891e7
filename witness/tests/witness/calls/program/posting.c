/* What a post answers at once: in every state, past each limit, and on a full queue. */
#include "calls.h"

enum { NOBODY = 0xabcde, MANY = 64 };
enum way { POST_RECV, POST_SEND, WR_COMPLETE, BIND_MW };

static const char *const way_names[] = { "post_recv", "post_send", "wr_complete", "bind_mw" };
static struct ibv_ah *ah;

static int post_in_pieces(struct ibv_qp *qp, struct ibv_send_wr *request)
{
	struct ibv_qp_ex *extended = ibv_qp_to_qp_ex(qp);
	ibv_wr_start(extended);
	extended->wr_id = request->wr_id, extended->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_send(extended);
	if (qp->qp_type == IBV_QPT_UD)
		ibv_wr_set_ud_addr(extended, ah, NOBODY, QKEY);
	if (request->send_flags & IBV_SEND_INLINE)
		ibv_wr_set_inline_data(extended, buffer, request->sg_list->length);
	else
		ibv_wr_set_sge_list(extended, request->num_sge, request->sg_list);
	return ibv_wr_complete(extended);
}

/* Posts one request with `count` entries, or else with `inlined` bytes. */
static int post(struct ibv_qp *qp, enum way way, int count, uint32_t inlined)
{
	struct ibv_sge entries[MANY];
	for (int i = 0; i < MANY; i++)
		entries[i] = piece(i, inlined ?: 1);
	struct ibv_recv_wr receive = { .wr_id = 1, .sg_list = entries, .num_sge = count }, *bad_receive = NULL;
	struct ibv_send_wr send = { .wr_id = 2, .sg_list = entries, .num_sge = count, .opcode = IBV_WR_SEND,
				    .send_flags = IBV_SEND_SIGNALED | (inlined ? IBV_SEND_INLINE : 0),
				    .wr.ud = { ah, NOBODY, QKEY } }, *bad_send = NULL;
	int status = way == POST_RECV ? ibv_post_recv(qp, &receive, &bad_receive) :
		     way == POST_SEND ? ibv_post_send(qp, &send, &bad_send) : post_in_pieces(qp, &send);
	if (status && way != WR_COMPLETE)
		field("bad_wr", bad_receive == &receive || bad_send == &send);
	return status;
}

static void bind_window(struct ibv_qp *qp, struct ibv_mr *region, unsigned access, uint64_t length)
{
	struct ibv_mw *window = ibv_alloc_mw(pd, IBV_MW_TYPE_1);
	struct ibv_mw_bind bind = { 3, IBV_SEND_SIGNALED, { region, (uintptr_t)buffer, length, access } };
	MUST(window);
	uint32_t before = window->rkey;
	int status = ibv_bind_mw(qp, window, &bind);
	returned(status);
	field("new_key", window->rkey != before);
	if (!status && qp->state == IBV_QPS_RTS)
		report_completion("send", next_completion(qp->send_cq), qp, qp);
	MUST(!ibv_dealloc_mw(window));
}

/* A QP whose sends reach nobody, or null if the library or the device has no such QP. */
static struct ibv_qp *lone_qp(struct ibv_qp_init_attr_ex request, enum way way, int state)
{
	struct ibv_qp *qp = new_qp(request, way == WR_COMPLETE ? IBV_QP_EX_WITH_SEND : 0);
	if (!qp || bring_to(qp, state, NOBODY))
		return qp;
	MUST(!ibv_destroy_qp(qp));
	return NULL;
}

static void in_state(struct ibv_cq *cq, int type, enum way way, int state)
{
	if (way == BIND_MW && (!device.max_mw || type == IBV_QPT_UD))
		return;
	struct ibv_qp *qp = lone_qp(qp_request(type, cq), way, state);
	if (!qp)
		return;
	probe("%s type=%d state=%d", way_names[way], type, state);
	if (way == BIND_MW)
		bind_window(qp, mr, IBV_ACCESS_REMOTE_READ, PAGE);
	/* Whether rxe flushes a late request depends on the kernel. */
	else if (returned(post(qp, way, 1, 0)) && state == IBV_QPS_ERR && !is_rxe)
		report_completion("flushed", next_completion(cq), qp, qp);
	MUST(!ibv_destroy_qp(qp));
}

static void past_the_limits(struct ibv_cq *cq, int type, enum way way)
{
	struct ibv_qp_init_attr granted;
	struct ibv_qp *qp = lone_qp(qp_request(type, cq), way, IBV_QPS_RTS);
	if (!qp)
		return;
	MUST(!ibv_query_qp(qp, &(struct ibv_qp_attr){}, IBV_QP_CAP, &granted));
	EACH(extra, 0, 1) {
		int count = extra + (way == POST_RECV ? granted.cap.max_recv_sge : granted.cap.max_send_sge);
		probe("%s type=%d entries=granted+%lld", way_names[way], type, extra);
		returned(post(qp, way, count, 0));
		if (way == POST_RECV)
			continue;
		probe("%s type=%d inline=granted+%lld", way_names[way], type, extra);
		returned(post(qp, way, 1, granted.cap.max_inline_data + extra));
	}
	MUST(!ibv_destroy_qp(qp));
}

/* Nothing completes: no message comes, and nobody acknowledges. */
static void until_full(struct ibv_cq *cq, enum way way, uint32_t depth, struct ibv_srq *srq)
{
	struct ibv_qp_init_attr_ex request = qp_request(IBV_QPT_RC, cq);
	request.cap.max_send_wr = request.cap.max_recv_wr = depth;
	request.srq = srq;
	struct ibv_qp *qp = lone_qp(request, way, IBV_QPS_RTS);
	if (!qp)
		return;
	int taken = 0, status;
	probe("%s until=full depth=%u srq=%d", way_names[way], depth, !!srq);
	while (!(status = post(qp, way, 1, 0)))
		taken++;
	returned(status);
	field("taken", taken);
	MUST(!ibv_destroy_qp(qp));
}

/* Each write is seen to arrive, but none is polled. */
static void without_polling(unsigned flags)
{
	enum { WRITES = 40 };
	struct ibv_cq *cq = new_cq();
	struct ibv_qp *qp = new_qp(qp_request(IBV_QPT_RC, cq), 0);
	volatile uint8_t *arrived = buffer + PAGE;
	MUST(bring_to(qp, IBV_QPS_RTS, qp->qp_num));
	int taken = 0, status = 0;
	probe("post_send until=full polled=0 flags=%#x", flags);
	for (*arrived = 0; taken < WRITES; taken++) {
		struct ibv_sge data = piece(0, 1);
		struct ibv_send_wr write = { .sg_list = &data, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE, .send_flags = flags,
					     .wr.rdma = { (uintptr_t)arrived, mr->rkey } }, *bad;
		buffer[0] = taken + 1;
		/* rxe frees a slot when the acknowledgement comes, which is a little later. */
		for (int tries = is_rxe ? 2000 : 1; tries-- && (status = ibv_post_send(qp, &write, &bad));)
			usleep(1000);
		if (status)
			break;
		while (*arrived != taken + 1)
			usleep(100);
	}
	returned(status);
	field("taken", taken);
	MUST(!ibv_destroy_qp(qp) && !ibv_destroy_cq(cq));
}

static void windows(struct ibv_cq *cq)
{
	struct ibv_mr *null = ibv_alloc_null_mr(pd);
	EACH(access, 0, IBV_ACCESS_REMOTE_WRITE, IBV_ACCESS_REMOTE_READ | IBV_ACCESS_ZERO_BASED)
		EACH(length, 0, PAGE, BUFFER + 1, (1LL << 31) + 1)
			for (int to_null = 0; to_null <= !!null; to_null++) {
				struct ibv_qp *qp = lone_qp(qp_request(IBV_QPT_RC, cq), BIND_MW, IBV_QPS_RTS);
				probe("bind_mw access=%#llx length=%lld null_mr=%d", access, length, to_null);
				bind_window(qp, to_null ? null : mr, access, length);
				MUST(!ibv_destroy_qp(qp));
			}
	MUST(!null || !ibv_dereg_mr(null));
}

/* rxe leaves a destroyed QP's completions in the CQ, so each probe has its own. */
#define ON_A_NEW_CQ(function, ...)                 \
	do {                                       \
		struct ibv_cq *cq = new_cq();      \
		function(cq, ##__VA_ARGS__);       \
		MUST(!ibv_destroy_cq(cq));         \
	} while (0)

void probe_posting(void)
{
	struct ibv_srq *srq = new_srq();
	MUST(ah = ibv_create_ah(pd, &path_to_self));
	EACH(type, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD)
		EACH(way, POST_RECV, POST_SEND, WR_COMPLETE, BIND_MW) {
			for (int state = IBV_QPS_RESET; state <= IBV_QPS_ERR; state++)
				ON_A_NEW_CQ(in_state, type, way, state);
			if (way != BIND_MW)
				ON_A_NEW_CQ(past_the_limits, type, way);
		}
	EACH(way, POST_RECV, POST_SEND, WR_COMPLETE)
		EACH(depth, 1, 5, 16)
			ON_A_NEW_CQ(until_full, way, depth, NULL);
	ON_A_NEW_CQ(until_full, POST_RECV, 5, srq);
	EACH(flags, 0, IBV_SEND_SIGNALED)
		without_polling(flags);
	if (device.max_mw)
		ON_A_NEW_CQ(windows);

	EACH(count, 3, 4, MANY) {
		struct ibv_sge entries[MANY] = { [0 ... MANY - 1] = piece(0, 1) };
		struct ibv_recv_wr request = { .sg_list = entries, .num_sge = count }, *bad;
		probe("post_srq_recv entries=%lld", count);
		returned(ibv_post_srq_recv(srq, &request, &bad));
	}
	MUST(!ibv_destroy_ah(ah) && !ibv_destroy_srq(srq));
}
