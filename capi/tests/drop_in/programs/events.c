/* Completion channels and asynchronous events. The stock library passes these too. */
#include "common.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <unistd.h>

static atomic_bool acknowledged;

static void *acknowledge_late(void *cq)
{
	usleep(50000);
	acknowledged = true;
	ibv_ack_cq_events(cq, 1);
	return NULL;
}

static void set_blocking(int fd, bool blocking)
{
	CHECK(!fcntl(fd, F_SETFL, blocking ? 0 : O_NONBLOCK));
}

static void *wait_for_cq_event(void *channel)
{
	struct ibv_cq *cq;
	void *cq_context;
	ibv_get_cq_event(channel, &cq, &cq_context);
	return NULL;
}

static void *wait_for_async_event(void *context)
{
	struct ibv_async_event event;
	ibv_get_async_event(context, &event);
	return NULL;
}

/* That is how many programs stop their event threads. */
static void cancel(void *(*wait)(void *), void *source)
{
	pthread_t thread;
	void *result;
	CHECK(!pthread_create(&thread, NULL, wait, source));
	usleep(10000);
	CHECK(!pthread_cancel(thread) && !pthread_join(thread, &result));
	CHECK(result == PTHREAD_CANCELED);
}

void test_events(void)
{
	struct rig rig = open_rig();
	struct ibv_comp_channel *channel = ibv_create_comp_channel(rig.context);
	CHECK(channel && !(fcntl(channel->fd, F_GETFL) & O_NONBLOCK));
	CHECK(!(fcntl(rig.context->async_fd, F_GETFL) & O_NONBLOCK));
	struct ibv_cq *sent = create_cq(&rig), *woken;
	struct ibv_cq *received = ibv_create_cq(rig.context, DEPTH, &rig, channel, 0);
	CHECK(received && channel->refcnt == 1);

	struct ibv_srq_init_attr srq = { .attr = { .max_wr = DEPTH, .max_sge = 1 } };
	struct ibv_qp_init_attr_ex qp = qp_attributes(&rig, IBV_QPT_RC, sent, received);
	CHECK(qp.srq = ibv_create_srq(rig.pd, &srq));
	struct pair pair = connect_pair(&rig, qp);
	for (int i = 0; i < 4; i++)
		post_receive(pair.to, i, piece(&rig, 64, 8));
	CHECK(!ibv_modify_srq(qp.srq, &(struct ibv_srq_attr){ .srq_limit = 3 }, IBV_SRQ_LIMIT));

	void *cq_context;
	struct ibv_async_event event;
	set_blocking(channel->fd, false);
	set_blocking(rig.context->async_fd, false);
	CHECK(ibv_get_cq_event(channel, &woken, &cq_context) == -1 && errno == EAGAIN);
	CHECK(ibv_get_async_event(rig.context, &event) == -1 && errno == EAGAIN);
	set_blocking(channel->fd, true);
	set_blocking(rig.context->async_fd, true);
	cancel(wait_for_cq_event, channel);
	cancel(wait_for_async_event, rig.context);

	for (int i = 0; i < 3; i++) {
		if (i > 0)
			ibv_ack_cq_events(received, 1);
		CHECK(!ibv_req_notify_cq(received, 0));
		post(pair.from, (struct ibv_send_wr){ .opcode = IBV_WR_SEND }, piece(&rig, 0, 8));
		CHECK(!ibv_get_cq_event(channel, &woken, &cq_context));
		CHECK(woken == received && cq_context == &rig);
		expect(received, i, IBV_WC_RECV);
		expect(sent, 0, IBV_WC_SEND);
	}
	for (bool limit = false; !limit; ibv_ack_async_event(&event)) {
		CHECK(!ibv_get_async_event(rig.context, &event));
		limit = event.event_type == IBV_EVENT_SRQ_LIMIT_REACHED;
		CHECK(limit ? event.element.srq == qp.srq : event.event_type == IBV_EVENT_COMM_EST);
	}
	destroy_pair(pair);
	CHECK(!ibv_destroy_srq(qp.srq) && !ibv_destroy_cq(sent));

	/* The last completion event is still to be acknowledged. */
	pthread_t thread;
	CHECK(ibv_destroy_comp_channel(channel) == EBUSY);
	CHECK(!pthread_create(&thread, NULL, acknowledge_late, received));
	CHECK(!ibv_destroy_cq(received) && acknowledged);
	CHECK(!pthread_join(thread, NULL));
	CHECK(!channel->refcnt && !ibv_destroy_comp_channel(channel));
	close_rig(&rig);
}
