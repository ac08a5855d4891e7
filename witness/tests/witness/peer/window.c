/* Binds and invalidates a memory window. Whichever request comes next has to be fenced. */
#include "peer.h"

static void expect(const struct pair *pair, enum ibv_wc_opcode opcode)
{
	struct ibv_wc wc;
	look();
	require(ibv_poll_cq(pair->send_cq, 1, &wc) == 1);
	require(wc.status == IBV_WC_SUCCESS && wc.opcode == opcode);
	look();
}

static void post(const struct pair *pair, struct ibv_send_wr request, enum ibv_wc_opcode opcode)
{
	struct ibv_send_wr *bad;
	request.send_flags = IBV_SEND_SIGNALED | (one_in(4) ? IBV_SEND_FENCE : 0);
	require(ibv_post_send(pair->sender, &request, &bad) == 0);
	expect(pair, opcode);
}

void use_window(const struct pair *pair)
{
	const struct device *device = pair->device;
	/* libmlx5 leaves old bytes in the unused fields of these WQEs, so the ring must not wrap. */
	if (!device->limits.max_mw || pair->type != IBV_QPT_RC || pair->cap.max_send_wr < 2)
		return;
	struct ibv_mw *window = ibv_alloc_mw(device->pd, one_in(3) ? IBV_MW_TYPE_1 : IBV_MW_TYPE_2);
	require(window);
	note("window of type %d", window->type);
	struct ibv_mw_bind_info place = { .mr = device->mr, .length = between(1, SLOT_SIZE) };
	place.addr = (uintptr_t)device->arena->remote[between(0, MAX_DEPTH - 1)];
	place.mw_access_flags = any() & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC);

	if (window->type == IBV_MW_TYPE_1) {
		struct ibv_mw_bind bind = { .send_flags = IBV_SEND_SIGNALED, .bind_info = place };
		require(ibv_bind_mw(pair->sender, window, &bind) == 0);
		expect(pair, IBV_WC_BIND_MW);
	} else {
		uint32_t rkey = ibv_inc_rkey(window->rkey);
		post(pair, (struct ibv_send_wr){ .opcode = IBV_WR_BIND_MW, .bind_mw = { window, rkey, place } },
		     IBV_WC_BIND_MW);
		if (one_in(2))
			post(pair, (struct ibv_send_wr){ .opcode = IBV_WR_LOCAL_INV, .invalidate_rkey = rkey },
			     IBV_WC_LOCAL_INV);
	}
	require(ibv_dealloc_mw(window) == 0);
}
