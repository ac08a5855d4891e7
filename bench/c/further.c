/* The other ways in which C programs post and poll. */

#include "queues.h"

static inline void build_batches(int size, bool inlined)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(qps[0]);

	for (int batch = 0; batch < ROUND / size; batch++) {
		ibv_wr_start(qp);
		for (int i = 0; i < size; i++) {
			qp->wr_id = i;
			qp->wr_flags = IBV_SEND_SIGNALED;
			ibv_wr_rdma_write(qp, REMOTE_KEY, REMOTE_ADDRESS);
			if (inlined)
				ibv_wr_set_inline_data(qp, (void *)entries[i].addr, INLINE_BYTES);
			else
				ibv_wr_set_sge(qp, entries[i].lkey, entries[i].addr, MESSAGE_BYTES);
		}
		REQUIRE(!ibv_wr_complete(qp));
	}
}

static void build_writes(void)
{
	build_batches(1, false);
}

static void build_inline(void)
{
	build_batches(1, true);
}

static void build_long_batches(void)
{
	build_batches(BATCH, false);
}

static void post_each(struct ibv_send_wr request)
{
	struct ibv_send_wr *bad;
	struct ibv_qp *qp = qps[0];

	request.sg_list = entries;
	request.send_flags = IBV_SEND_SIGNALED;
	for (; request.wr_id < ROUND; request.wr_id++)
		REQUIRE(!ibv_post_send(qp, &request, &bad));
}

static void post_datagrams(void)
{
	post_each((struct ibv_send_wr){
		.opcode = IBV_WR_SEND,
		.num_sge = 1,
		.wr.ud = { address, qps[0]->qp_num, QKEY },
	});
}

static void post_gathered(void)
{
	post_each((struct ibv_send_wr){
		.opcode = IBV_WR_RDMA_WRITE,
		.num_sge = 2,
		.wr.rdma = { REMOTE_ADDRESS, REMOTE_KEY },
	});
}

static void post_atomics(void)
{
	post_each((struct ibv_send_wr){
		.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
		.num_sge = 1,
		.wr.atomic = { .remote_addr = REMOTE_ADDRESS, .compare_add = 1, .rkey = REMOTE_KEY },
	});
}

static void fill_cq_with_receives(void)
{
	post_receives();
	complete_round(false);
}

static void poll_extended(void)
{
	struct ibv_poll_cq_attr none = {};
	struct ibv_cq_ex *queue = extended_cq;
	uint64_t cookies = 0;

	for (int i = 0; i < ROUND / POLL_BATCH; i++) {
		for (int j = 0; j < POLL_BATCH; j++) {
			REQUIRE(!(j ? ibv_next_poll(queue) : ibv_start_poll(queue, &none)));
			REQUIRE(queue->status == IBV_WC_SUCCESS);
			cookies += queue->wr_id;
		}
		ibv_end_poll(queue);
	}
	__asm__ volatile("" : : "r"(cookies));
}

const struct row further_rows[] = {
	{ "wr-write", 1, NULL, build_writes, retire_sends, EXTENDED },
	{ "wr-inline", 1, NULL, build_inline, retire_sends, EXTENDED },
	{ "wr-batch", 1, NULL, build_long_batches, retire_sends, EXTENDED },
	{ "datagram", 1, NULL, post_datagrams, retire_sends, DATAGRAM },
	{ "gather", 1, NULL, post_gathered, retire_sends, GATHERING },
	{ "atomic", 1, NULL, post_atomics, retire_sends, PLAIN },
	{ "poll-receives", 1, fill_cq_with_receives, poll_batches, NULL, PLAIN },
	{ "start-poll", 1, fill_cq, poll_extended, NULL, EXTENDED },
	{ 0 },
};
