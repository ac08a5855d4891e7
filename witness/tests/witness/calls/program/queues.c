/* Completion queues, their channels, and shared receive queues. */
#include "calls.h"

#include <fcntl.h>

static void report_cq(struct ibv_cq *cq)
{
	if (made(cq))
		FIELD(*cq, cqe), field("destroy", ibv_destroy_cq(cq));
}

static void cq_creation(void)
{
	EACH(size, -1, 0, 1, 2, 3, 4, 255, 256, 1000, device.max_cqe + 1, INT32_MAX)
		EACH(vector, 0, -1, context->num_comp_vectors - 1, context->num_comp_vectors) {
			probe("create_cq cqe=%lld vector=#%lld", size, vector_index);
			report_cq(ibv_create_cq(context, size, NULL, NULL, vector));
		}
	for (int bit = 0; bit < 14; bit++) {
		probe("create_cq_ex wc_flags=%#x", 1 << bit);
		report_cq(ibv_cq_ex_to_cq(ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){ .cqe = 5, .wc_flags = 1 << bit })));
	}
	EACH(mask, 0, IBV_CQ_INIT_ATTR_MASK_FLAGS, IBV_CQ_INIT_ATTR_MASK_PD, 1 << 5)
		EACH(flags, 0, IBV_CREATE_CQ_ATTR_SINGLE_THREADED, IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN, 1 << 5)
			EACH(size, 0, 5) {
				struct ibv_cq_init_attr_ex attr = { .cqe = size, .comp_mask = mask, .flags = flags, .parent_domain = pd };
				probe("create_cq_ex cqe=%lld comp_mask=%#llx flags=%#llx", size, mask, flags);
				report_cq(ibv_cq_ex_to_cq(ibv_create_cq_ex(context, &attr)));
			}
}

/* A QP on `cq` that has sent `count` empty messages to itself, whose completions wait there. */
static struct ibv_qp *with_completions(struct ibv_cq *cq, int count, unsigned flags)
{
	struct ibv_qp_init_attr_ex request = qp_request(IBV_QPT_RC, new_cq());
	request.recv_cq = cq;
	struct ibv_qp *qp = new_qp(request, 0);
	MUST(bring_to(qp, IBV_QPS_RTS, qp->qp_num));
	/* A receive completes before its send does, but rxe acknowledges first; so a write follows. */
	for (int i = 0; i <= count; i++) {
		struct ibv_send_wr send = { .opcode = i < count ? IBV_WR_SEND : IBV_WR_RDMA_WRITE,
					    .send_flags = IBV_SEND_SIGNALED | flags,
					    .wr.rdma = { (uintptr_t)buffer, mr->rkey } }, *bad;
		MUST(!post_receive(qp, piece(0, 8)) && !ibv_post_send(qp, &send, &bad));
		MUST(!next_completion(qp->send_cq).status);
	}
	return qp;
}

static void destroy_with_its_send_cq(struct ibv_qp *qp)
{
	struct ibv_cq *cq = qp->send_cq;
	MUST(!ibv_destroy_qp(qp) && !ibv_destroy_cq(cq));
}

static void cq_changes(void)
{
	EACH(held, 0, 5)
		EACH(size, -1, 0, 1, 4, 5, 255, 256, device.max_cqe + 1) {
			struct ibv_wc completions[8];
			struct ibv_cq *cq = new_cq();
			struct ibv_qp *qp = with_completions(cq, held, 0);
			/* libmlx5 would overrun the smaller ring. */
			if (size < 0 || size >= held || is_rxe) {
				probe("resize_cq held=%lld cqe=%lld", held, size);
				returned(ibv_resize_cq(cq, size));
				FIELD(*cq, cqe), field("none", ibv_poll_cq(cq, 0, completions));
				field("polled", ibv_poll_cq(cq, 8, completions));
				field("destroy_in_use", ibv_destroy_cq(cq));
			}
			destroy_with_its_send_cq(qp);
			MUST(!ibv_destroy_cq(cq));
		}
	struct ibv_cq *cq = new_cq();
	EACH(mask, 0, IBV_CQ_ATTR_MODERATE, 2, 3)
		EACH(count, 0, 1, UINT16_MAX)
			EACH(period, 0, 4095, 4096) {
				probe("modify_cq attr_mask=%lld count=%lld period=%lld", mask, count, period);
				returned(ibv_modify_cq(cq, &(struct ibv_modify_cq_attr){ mask, { count, period } }));
			}
	MUST(!ibv_destroy_cq(cq));
}

static void channels(void)
{
	EACH(solicited_only, 0, 1, 2) {
		struct ibv_comp_channel *channel = ibv_create_comp_channel(context);
		struct ibv_cq *cq = ibv_create_cq(context, 8, &port, channel, 0), *woken;
		void *cq_context;
		probe("req_notify_cq solicited_only=%lld", solicited_only);
		returned(ibv_req_notify_cq(cq, solicited_only));
		struct ibv_qp *qp = with_completions(cq, 1, IBV_SEND_SOLICITED);
		MUST(!ibv_get_cq_event(channel, &woken, &cq_context));
		field("own_cq", woken == cq && cq_context == &port);
		ibv_ack_cq_events(cq, 1);
		FIELD(*cq, comp_events_completed), FIELD(*channel, refcnt);
		field("destroy_in_use", ibv_destroy_comp_channel(channel));
		field("fd_flags", fcntl(channel->fd, F_GETFD));

		MUST(!fcntl(channel->fd, F_SETFL, O_NONBLOCK));
		probe("get_cq_event solicited_only=%lld waiting=0", solicited_only);
		returned_or_errno(ibv_get_cq_event(channel, &woken, &cq_context));
		destroy_with_its_send_cq(qp);
		MUST(!ibv_destroy_cq(cq) && !ibv_destroy_comp_channel(channel));
	}
}

static void report_srq(struct ibv_srq *srq)
{
	struct ibv_srq_attr now = {};
	field("query", ibv_query_srq(srq, &now));
	field("queried.max_wr", now.max_wr), field("queried.max_sge", now.max_sge);
	field("queried.srq_limit", now.srq_limit);
}

static void srq_creation(void)
{
	EACH(depth, 0, 1, 2, 3, 4, 100, 1024, device.max_srq_wr + 1, UINT32_MAX)
		EACH(entries, 0, 1, 2, 3, 4, device.max_srq_sge, device.max_srq_sge + 1, 1000) {
			struct ibv_srq_init_attr attr = { .attr = { depth, entries, PICK(0, 0, 0, 1) } };
			probe("create_srq max_wr=%lld max_sge=%lld srq_limit=%u", depth, entries, attr.attr.srq_limit);
			struct ibv_srq *srq = ibv_create_srq(pd, &attr);
			if (!made(srq))
				continue;
			FIELD(attr.attr, max_wr), FIELD(attr.attr, max_sge);
			report_srq(srq);
			struct ibv_recv_wr empty = {}, *bad;
			int taken = 0, status;
			while (!(status = ibv_post_srq_recv(srq, &empty, &bad)))
				taken++;
			field("taken", taken), field("when_full", status);
			MUST(!ibv_destroy_srq(srq));
		}
	EACH(mask, IBV_SRQ_INIT_ATTR_PD, IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_TYPE)
		EACH(type, IBV_SRQT_BASIC, 7) {
			struct ibv_srq_init_attr_ex attr = { .attr = { 5, 1 }, .comp_mask = mask, .srq_type = type, .pd = pd };
			probe("create_srq_ex comp_mask=%#llx type=%lld", mask, type);
			struct ibv_srq *srq = ibv_create_srq_ex(context, &attr);
			if (made(srq))
				FIELD(attr.attr, max_wr), field("destroy", ibv_destroy_srq(srq));
		}
}

static void srq_changes(void)
{
	EACH(mask, 0, IBV_SRQ_MAX_WR, IBV_SRQ_LIMIT, IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT, 4)
		EACH(depth, 0, 4, 100, device.max_srq_wr + 1)
			EACH(limit, 0, 4, 1000) {
				struct ibv_srq *srq = new_srq();
				struct ibv_srq_attr attr = { depth, 1, limit };
				struct ibv_recv_wr empty = {}, *bad;
				/* With fewer than the limit, an event would come at some time and clear it. */
				for (int i = 0; i < 6; i++)
					MUST(!ibv_post_srq_recv(srq, &empty, &bad));
				probe("modify_srq mask=%lld max_wr=%lld srq_limit=%lld", mask, depth, limit);
				returned(ibv_modify_srq(srq, &attr, mask));
				FIELD(attr, max_wr);
				report_srq(srq);
				MUST(!ibv_destroy_srq(srq));
			}
}

void probe_queues(void)
{
	cq_creation();
	cq_changes();
	channels();
	srq_creation();
	srq_changes();
}
