/* The rows on an EFA: sends of SRD through ibv_wr_*, as libfabric posts them. */

#include "queues.h"

static inline void build_batches(int size, bool inlined)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(qps[0]);
	uint32_t peer = qps[0]->qp_num;

	for (int batch = 0; batch < ROUND / size; batch++) {
		ibv_wr_start(qp);
		for (int i = 0; i < size; i++) {
			qp->wr_id = i;
			qp->wr_flags = IBV_SEND_SIGNALED;
			ibv_wr_send(qp);
			if (inlined)
				ibv_wr_set_inline_data(qp, (void *)entries[i].addr, SRD_INLINE_BYTES);
			else
				ibv_wr_set_sge(qp, entries[i].lkey, entries[i].addr, MESSAGE_BYTES);
			ibv_wr_set_ud_addr(qp, address, peer, QKEY);
		}
		REQUIRE(!ibv_wr_complete(qp));
	}
}

static void post_sends(void)
{
	build_batches(1, false);
}

static void post_inline(void)
{
	build_batches(1, true);
}

static void post_batches(void)
{
	build_batches(BATCH, false);
}

static void fill_with_sends(void)
{
	post_batches();
	complete_round(true);
}

const struct row srd_rows[] = {
	{ "write", 1, NULL, post_sends, retire_sends, SRD },
	{ "inline", 1, NULL, post_inline, retire_sends, SRD },
	{ "batch", 1, NULL, post_batches, retire_sends, SRD },
	{ "receive", 1, NULL, post_receives, retire_receives, SRD },
	{ "poll-1", 1, fill_with_sends, poll_singly, NULL, SRD },
	{ "poll-16", 1, fill_with_sends, poll_batches, NULL, SRD },
	{ "empty", 1, NULL, poll_empty, NULL, SRD },
	{ 0 },
};
